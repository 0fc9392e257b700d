"""What the commands say of the marks that keep Karpenter off a node, and of the admission policy."""

import pytest

from gpu_backstop.core.fleet.marks import DO_NOT_DISRUPT, DO_NOT_REPAIR, KEEP
from gpu_backstop_drill.calls import ServerError
from gpu_backstop_drill.cluster.kinds import ADMISSION, ADMISSION_BINDING, NODE_CLAIM
from gpu_backstop_drill.cluster.store import Refusal, stamp
from tests.tools.cli.deployed import QUICK, deployed, failing, ok, report, writes

DRY_RUN = {"settings": {"dry_run": True}}
GROUP = {"pools": [{"name": "gpu", "nodes": 2, "kind": "managed-group"}]}
MAY_NOT_PATCH = failing("patch nodeclaims", Refusal(403, "Forbidden", "cannot patch nodeclaims"))


def mark(world, name, ours=(DO_NOT_DISRUPT, DO_NOT_REPAIR)):
    record = " ".join([stamp(world.clock.now()), *ours])
    world.happen(nodes=[name], annotate={KEEP: record, DO_NOT_DISRUPT: "true", DO_NOT_REPAIR: "true"})
    world.cluster.store.amend(NODE_CLAIM, world.fleet.machines[name].claim_name, {"metadata": {"labels": {KEEP: "x"}}})


def check(world, name):
    found = next(one for one in report(world, "doctor")["checks"] if one["name"] == name)
    return "\n".join([f"{found['status']} {found['detail']}", *found["fix"]])


def test_doctor_tries_the_policy_and_changes_nothing(world):
    before = writes(world)
    assert check(world, "admission policy") == "pass It refused a dry run of Karpenter's repair."
    world.cluster.store.amend(ADMISSION_BINDING, "gpu-backstop-keep", {"spec": {"validationActions": ["Warn"]}})
    said, fix = check(world, "admission policy").splitlines()
    assert said.startswith("fail gpu-backstop-keep is not in force")
    assert (fix.endswith("| kubectl apply -f -"), writes(world)) == (True, before)


@pytest.mark.parametrize("keys", [GROUP, {}], ids=["no NodeClaim", "no right to patch"])
def test_doctor_reads_a_policy_that_it_cannot_try(keys):
    with deployed(**keys) as world, world.intercept(MAY_NOT_PATCH):
        assert check(world, "admission policy").startswith("pass It is applied. Trying it would need")
        world.cluster.store.amend(ADMISSION_BINDING, "gpu-backstop-keep", {"spec": {"validationActions": ["Audit"]}})
        assert check(world, "admission policy").startswith("fail")
        world.happen(admission_policy=False)
        assert check(world, "admission policy").startswith("fail")


def test_doctor_names_the_kubernetes_version_that_the_policy_needs():
    with deployed(admission_policy=False) as world:
        world.cluster.kinds = [kind for kind in world.cluster.kinds if kind.group != ADMISSION]
        assert "Upgrade the cluster to Kubernetes 1.30" in check(world, "admission policy")


def test_doctor_needs_no_policy_without_karpenter():
    with deployed(admission_policy=False, **GROUP) as world:
        world.cluster.kinds = [kind for kind in world.cluster.kinds if not kind.is_custom]
        assert check(world, "admission policy") == "skip Karpenter is not installed."
        assert check(world, "marks") == "pass No node is marked."


def test_doctor_lists_marks_and_warns_of_those_on_a_node_that_is_well(outage):
    mark(outage, "gpu-1")
    assert check(outage, "marks") == "pass Marked, to keep Karpenter off: gpu-1."
    mark(outage, "gpu-2", ours=[DO_NOT_DISRUPT])
    assert check(outage, "marks").splitlines() == [
        "warn Marked, to keep Karpenter off: gpu-1, gpu-2.",
        "No longer failed: gpu-2. If their marks outlast 5 minutes, run:",
        f"kubectl label nodeclaim {outage.fleet.machines['gpu-2'].claim_name} gpu-backstop/keep-",
        "kubectl annotate node gpu-2 gpu-backstop/keep- karpenter.sh/do-not-disrupt-",
    ]


def test_doctor_lists_a_labelled_claim_that_has_no_node(outage):
    mark(outage, "gpu-1")
    outage.happen(nodes=["gpu-1"], node_object="deleted")
    assert outage.fleet.machines["gpu-1"].instance_id in check(outage, "marks")


def test_marks_that_a_dry_run_cannot_take_off_are_reported():
    with deployed("gpu-1", **DRY_RUN) as world:
        mark(world, "gpu-1")
        assert check(world, "admission policy").startswith("skip")
        assert "No backstop that could take these off" in check(world, "marks")
        assert "Its marks stay" in ok(world, "release", "gpu-1")


@pytest.mark.parametrize(
    ("keys", "ending"),
    [
        ({}, "Spot interruptions, scheduled changes and expiry are not held."),
        ({"admission_policy": False}, "Karpenter before 1.15 can repair it. Run: gpu-backstop doctor"),
        (DRY_RUN, "binds only the backstop: Karpenter may still replace it."),
        (GROUP, "binds only the backstop: EKS may still replace the node."),
    ],
)
def test_hold_says_who_can_still_take_the_node(keys, ending):
    with deployed(**keys) as world:
        assert ok(world, "hold", "gpu-1").endswith(f"{ending}\n")


def test_a_hold_stands_though_the_policy_cannot_be_tried_and_it_is_tried_once(world):
    with world.intercept(failing("patch nodeclaims", ServerError())):
        assert ok(world, "hold", "gpu-1", "gpu-2").count("which could not be tried") == 2
    assert [call.operation for call in world.calls.attempted].count("patch nodeclaims") == 1


def test_our_do_not_repair_is_no_hold_and_the_users_is(outage):
    mark(outage, "gpu-1")
    assert "Held by" not in ok(outage, "hold", "gpu-1")
    said = ok(outage, "release", "gpu-1")
    assert ("No hold remains." in said, "its marks come off within 5 minutes" in said) == (True, True)
    mark(outage, "gpu-1", ours=[DO_NOT_DISRUPT])
    assert f"Held by {DO_NOT_REPAIR}" in ok(outage, "release", "gpu-1")


def outlooks(world, *command):
    return {node["name"]: node["outlook"] for node in report(world, *command)["nodes"]}


def test_status_and_explain_say_which_kept_nodes_karpenter_can_still_take():
    with deployed("gpu-1", "gpu-2", "gpu-3", settings={**QUICK, "exclude": "team=research"}) as world:
        world.happen(nodes=["gpu-1"], hold_until=60)
        world.happen(nodes=["gpu-2"], label={"team": "research"})
        world.advance_to(2)
        for said in (outlooks(world, "status"), outlooks(world, "explain", "--context", "prod")):
            assert "marks it to keep Karpenter off" in said["gpu-1"]
            assert "marks it only once it takes a step in its pool" in said["gpu-2"]
            assert "marks" not in said["gpu-3"]
        world.advance_to(5)
        assert "marks it to keep Karpenter off" in outlooks(world, "status")["gpu-2"]


@pytest.mark.parametrize(("keys", "warns"), [(DRY_RUN, True), (GROUP, False)])
def test_status_promises_no_marks_where_none_are_set(keys, warns):
    with deployed("gpu-1", **keys) as world:
        world.happen(nodes=["gpu-1"], hold_until=60)
        world.advance()
        said = outlooks(world, "status")["gpu-1"]
    assert ("marks it" in said, "These settings mark no node" in said) == (False, warns)
