import json

import pytest

from gpu_backstop.core.fleet.gpu_counts import installed_gpus, offered_gpus
from gpu_backstop.core.fleet.model import Accelerators, Node
from gpu_backstop_drill.calls import ServerError
from gpu_backstop_drill.cluster.kinds import NODE
from tests.tools.cli.deployed import XID_79, denied, failing, node, ok, report, writes
from tests.tools.cli.readmit.dcgm_reports import dcgm3, dcgm4

WELL = {**XID_79, "status": "True", "reason": "NvidiaGPUIsReady"}
PASSED = ["Pass"] * 8
READMIT = ("readmit", "gpu-1", "--dcgm", "diag.json", "--require", "memory", "pcie")


def save(world, document):
    (world.folder / "diag.json").write_text(json.dumps(document))


def quarantine(world):
    """gpu-1 is in quarantine; its agent has since forgotten the fault, and its diagnostic passed."""
    world.happen(nodes=["gpu-1"], condition=XID_79)
    world.advance()
    world.happen(nodes=["gpu-1"], condition=WELL)
    world.advance()
    save(world, dcgm4(memory=PASSED, pcie=PASSED))
    return world


@pytest.fixture
def ward(world):
    return quarantine(world)


def is_cordoned(world):
    return bool(node(world, "gpu-1")["spec"].get("unschedulable"))


def readmissions(world):
    return [one for one in report(world, "receipts", "gpu-1")["receipts"] if one["decision"]["action"] == "readmit"]


def test_the_receipt_comes_first_and_the_node_stays_readmitted(ward):
    before = len(writes(ward))
    assert "out of quarantine" in ok(ward, *READMIT)
    assert writes(ward)[before:] == ["PutObject", "DeleteItem", "patch nodes"]
    ward.advance(2)
    assert not is_cordoned(ward)
    assert report(ward, "status")["nodes"] == []
    [receipt] = readmissions(ward)
    assert (receipt["version"], receipt["collected_at"]) == (1, "2026-12-09T02:16:00Z")
    assert (receipt["decision"]["by"], receipt["decision"]["forced"]) == (
        "arn:aws:iam::111122223333:user/operator",
        False,
    )
    assert (receipt["dcgm"]["required"], receipt["dcgm"]["tests"]["memory"]) == (["memory", "pcie"], "Pass")
    assert "Xid 79" in receipt["quarantine"]["evidence"]
    assert "memory Pass" in ok(ward, "receipts", "gpu-1")
    assert "not in quarantine" in ward.run(*READMIT).output


def test_weak_evidence_changes_nothing(ward):
    before = writes(ward)
    for document, why in [
        (dcgm4(memory=PASSED, pcie=["Skip"] * 8), "pcie"),
        (dcgm3(memory=PASSED, pcie=["Not Run"] * 8), "pcie"),
        (dcgm4(memory=PASSED, pcie=PASSED, targeted_power=["Fail"] * 8), "targeted_power"),
        (dcgm4(memory=["Pass"], pcie=["Pass"]), "8"),
    ]:
        save(ward, document)
        command = ward.run(*READMIT)
        assert (command.exit_code, why in command.output) == (1, True), command.output
    save(ward, dcgm4(memory=PASSED))
    for plan in (["memory", "pcie"], ["memory,pcie"], ["pcie", "--require", "memory"], [","]):
        assert ward.run(*READMIT[:5], *plan).exit_code == 1
    for flags in (
        [],
        ["--dcgm", "diag.json"],
        ["--force"],
        ["--force", "--reason", " "],
        ["--dcgm", "x", "--require", "a"],
    ):
        assert ward.run("readmit", "gpu-1", *flags).exit_code == 2
    assert ward.run("readmit", "gpu-1", "gpu-2", "--force", "--reason", "why").exit_code == 2
    assert writes(ward) == before


def test_a_fault_on_the_fresh_read_is_overridden_only_by_force_on_record(ward):
    ward.happen(nodes=["gpu-1"], condition=XID_79)
    refused = ward.run(*READMIT)
    assert (refused.exit_code, "it is degraded now" in refused.output, is_cordoned(ward)) == (1, True, True)
    assert "quarantined again" in ok(ward, "readmit", "gpu-1", "--force", "--reason", "vendor says so")
    assert not is_cordoned(ward)
    decision = readmissions(ward)[0]["decision"]
    assert (decision["forced"], decision["reason"], len(decision["objections"])) == (True, "vendor says so", 2)


def test_another_instance_under_the_same_name_is_refused_even_by_force(ward):
    successor = {**node(ward, "gpu-2"), "metadata": {"name": "gpu-1"}}
    successor["spec"] = {"providerID": "aws:///us-east-1a/i-0123456789abcdef0", "unschedulable": True}
    ward.cluster.store.discard(NODE, "gpu-1")
    ward.cluster.store.put(successor)
    command = ward.run("readmit", "gpu-1", "--force", "--reason", "why")
    assert (command.exit_code, "another instance" in command.output, is_cordoned(ward)) == (1, True, True)


def test_a_cordon_that_someone_else_set_is_left(world):
    world.cluster.store.amend(NODE, "gpu-1", {"spec": {"unschedulable": True}})
    assert "not ours to lift" in world.run("readmit", "gpu-1", "--force", "--reason", "why").output
    assert report(quarantine(world), *READMIT)["cordoned"]
    assert is_cordoned(world)


def test_without_a_receipt_or_the_right_to_uncordon_nothing_changes(ward):
    before = writes(ward)
    for hook in (denied("PutObject"), failing("patch nodes", ServerError())):
        with ward.intercept(hook):
            assert ward.run(*READMIT).exit_code == 3
    assert writes(ward) == before


def test_a_second_run_finishes_one_that_died_before_the_uncordon(ward):
    def die(call, proceed):
        if call.operation == "patch nodes" and not call.params["dry_run"]:
            raise ServerError
        return proceed()

    with ward.intercept(die):
        command = ward.run(*READMIT)
    assert (command.exit_code, "may still be cordoned" in command.output) == (3, True)
    ward.advance()
    assert is_cordoned(ward)
    ok(ward, *READMIT)
    ward.advance()
    assert not is_cordoned(ward)


@pytest.mark.parametrize(("change", "readmitted"), [({"label": {"a": "b"}}, True), ({"condition": XID_79}, False)])
def test_a_node_that_changes_meanwhile_is_judged_again(ward, change, readmitted):
    def meanwhile(call, proceed):
        if call.operation == "PutObject":
            ward.happen(nodes=["gpu-1"], **change)
        return proceed()

    with ward.intercept(meanwhile):
        assert ward.run(*READMIT).exit_code == (0 if readmitted else 1)
    ward.happen(nodes=["gpu-1"], condition=WELL)
    ward.advance()
    assert is_cordoned(ward) is not readmitted
    assert bool(report(ward, "status")["nodes"]) is not readmitted


@pytest.mark.parametrize(
    ("labels", "gpus"),
    [
        ({}, 32),
        ({"karpenter.k8s.aws/instance-gpu-count": "8"}, 8),
        ({"node.kubernetes.io/instance-type": "g5.12xlarge"}, 4),
        ({"nvidia.com/gpu.replicas": "4"}, None),
        ({"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"}, None),
    ],
)
def test_shares_of_a_gpu_are_not_counted_as_gpus(labels, gpus):
    node = Node("gpu-1", "uid", labels=labels, accelerators={"nvidia.com/gpu": Accelerators(32, 32)})
    assert (installed_gpus(node) or offered_gpus(node)) == gpus
