"""The marks on a real API server: set and removed by the adapter, and removed by the commands that we print."""

import json
import os
import re
import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from textwrap import dedent

import pytest

from gpu_backstop.adapters.kube_http import Conflict
from gpu_backstop.core.fleet.marks import DO_NOT_DISRUPT, DO_NOT_REPAIR, KEEP, has_marks, is_marked, marked_at
from gpu_backstop.core.fleet.model import TERMINATION_TIMESTAMP, Machine
from gpu_backstop_cli.connect.deployment import open_deployment
from gpu_backstop_cli.options import Target
from testing.kube_apiserver.admin import NODES, path_of
from tests.lambdas.apiserver.worlds import FIRST_ROUND
from tests.paths import ROOT

pytestmark = pytest.mark.xdist_group("apiserver")

SOON = "2030-01-01T00:00:00Z"


@pytest.fixture
def world(deploy):
    world = deploy(pools=[{"name": "gpu", "nodes": 4}])
    world.advance_to(0)
    return world


@pytest.fixture
def cluster(world):
    """The adapter, as the cluster's administrator."""
    return open_deployment(Target("prod", "us-east-1", None, None, None)).backstop.cluster


@pytest.fixture
def read(world, cluster):
    def machine(name="gpu-1"):
        return Machine(name, cluster.node(name), cluster.claim(world.fleet.machines[name].claim_name))

    return machine


@pytest.fixture
def mark(world, cluster, read):
    return lambda name="gpu-1": cluster.mark(read(name).node, read(name).claim, world.clock.now())


@pytest.fixture
def shell(world, real):
    (world.folder / "kubeconfig").write_text(json.dumps(real.endpoint.kubeconfig("prod")))

    def run(script):
        environment = {"PATH": f"{real.programs}:{os.defpath}", "HOME": str(world.folder)}
        environment["KUBECONFIG"] = str(world.folder / "kubeconfig")
        result = subprocess.run(
            ["sh", "-ec", script], cwd=world.folder, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr

    return run


def annotate(world, name, annotations):
    world.admin.patch(f"{NODES}/{name}", {"metadata": {"annotations": annotations}})


def repair(world, name="gpu-1"):
    """The status of the patch that Karpenter's repair begins with."""
    change = {"metadata": {"annotations": {TERMINATION_TIMESTAMP: SOON}}}
    return world.admin.request("PATCH", world.claim_path(name), change).status


def patched(wire):
    return [one.target.split("/")[-2] for one in wire.exchanges if one.method == "PATCH"]


def documented(heading):
    """The first block of commands under that heading."""
    section = (ROOT / "docs/upgrade.md").read_text().partition(f"\n## {heading}\n")[2]
    return dedent(re.search(r"(?:^    .*\n)+", section, re.MULTILINE)[0])


def test_marks_go_on_once_stop_a_repair_and_come_off_in_reverse_leaving_the_users_own(world, cluster, read, mark, wire):
    annotate(world, "gpu-1", {DO_NOT_DISRUPT: "true"})
    before = read()
    mark()
    mark()
    assert (is_marked(read()), marked_at(read()), repair(world)) == (True, world.clock.now(), 422)
    for _ in range(2):
        cluster.unmark(read().node, read().claim)
    assert (read().node.annotations, read().claim.labels) == (before.node.annotations, before.claim.labels)
    assert (patched(wire), repair(world)) == (["nodes", "nodeclaims", "nodeclaims", "nodes"], 200)


def test_a_claim_with_no_node_is_marked_and_a_label_that_its_node_inherits_goes_too(world, cluster, read):
    cluster.mark(None, read().claim, world.clock.now())
    assert (repair(world), read().node.annotations) == (422, {})
    world.admin.patch(f"{NODES}/gpu-1", {"metadata": {"labels": {KEEP: read().claim.labels[KEEP]}}})
    cluster.unmark(read().node, read().claim)
    assert KEEP not in {**read().node.labels, **read().claim.labels}


def test_an_annotation_that_a_user_sets_after_the_read_is_neither_claimed_nor_removed(world, cluster, read, mark):
    stale = read()
    annotate(world, "gpu-1", {DO_NOT_REPAIR: "true"})
    with pytest.raises(Conflict):
        cluster.mark(stale.node, stale.claim, world.clock.now())
    assert not has_marks(read())

    mark("gpu-2")
    stale = read("gpu-2")
    annotate(world, "gpu-2", {DO_NOT_REPAIR: "mine"})
    with pytest.raises(Conflict):
        cluster.unmark(stale.node, stale.claim)
    cluster.unmark(read("gpu-2").node, read("gpu-2").claim)
    assert read("gpu-2").node.annotations == {DO_NOT_REPAIR: "mine"}


def test_another_claim_of_the_same_name_is_not_labelled(world, cluster, read):
    stale, manifest = read(), world.claim("gpu-1")
    world.admin.discard(world.claim_path("gpu-1"))
    world.admin.create({**manifest, "metadata": {"name": stale.claim.name}})
    with pytest.raises(Conflict):
        cluster.mark(None, stale.claim, world.clock.now())
    assert not has_marks(read())


def test_our_removal_drops_the_label_in_the_patch_that_sets_the_timestamp(world, cluster, read, mark, wire):
    mark()
    stamped = cluster.set_termination_time(read().claim, SOON)
    assert (KEEP in stamped.labels, stamped.annotations) == (False, {TERMINATION_TIMESTAMP: SOON})
    assert patched(wire) == ["nodes", "nodeclaims", "nodeclaims"]
    mark()
    unstamped = cluster.set_termination_time(read().claim, None)
    assert (KEEP in unstamped.labels, unstamped.annotations) == (True, {})


def test_a_round_removes_a_node_whose_claim_is_labelled(world, cluster, read):
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND - 1)
    assert not world.is_deleting("gpu-1")
    cluster.mark(None, read().claim, world.clock.now())
    world.advance_to(FIRST_ROUND)
    assert (world.is_deleting("gpu-1"), KEEP in read().claim.labels) == (True, False)


def test_a_dry_run_shows_whether_the_policy_is_in_force_and_changes_nothing(world, real, cluster, read, mark):
    unmarked = read()
    mark("gpu-2")
    before = read(), read("gpu-2")
    assert [cluster.refuses_repair(one.claim) for one in before] == [True, True]
    real.grant([one for one in world.printed_rbac() if one["kind"] != "ValidatingAdmissionPolicyBinding"])
    assert [cluster.refuses_repair(one.claim) for one in before] == [False, False]
    assert (cluster.is_policy_in_force(), read(), read("gpu-2")) == (False, unmarked, before[1])


def test_someone_elses_policy_is_not_taken_for_ours(world, real, cluster, read):
    real.grant(())
    policy, binding = deepcopy(world.printed_rbac()[-2:])
    policy["metadata"]["name"] = binding["metadata"]["name"] = binding["spec"]["policyName"] = "gpu-backstop-keep-not"
    real.grant([policy, binding])
    try:
        assert not cluster.refuses_repair(read().claim)
    finally:
        real.grant(())


def test_the_policy_is_tried_only_on_a_claim_that_is_not_being_deleted(world, cluster):
    answers = []
    for name in sorted(world.fleet.machines, key=world.claim_path):
        world.admin.request("DELETE", world.claim_path(name)).expect(200)
        answers.append(cluster.is_policy_in_force())
    assert answers == [True, True, True, None]


def by_doctor(world):
    checks = json.loads(world.run("doctor", "--context", "prod", "--json").output)["checks"]
    return "\n".join(next(check["fix"] for check in checks if check["name"] == "marks")[1:])


@pytest.mark.parametrize(
    "commands", [lambda world: documented("Take the marks off"), by_doctor], ids=["docs", "doctor"]
)
def test_the_printed_commands_take_off_our_marks_and_no_others(world, read, mark, shell, commands):
    theirs = {
        "gpu-1": {},
        "gpu-2": {DO_NOT_REPAIR: "true"},
        "gpu-3": {DO_NOT_DISRUPT: "until Monday", DO_NOT_REPAIR: ""},
        "gpu-4": {DO_NOT_DISRUPT: "true", DO_NOT_REPAIR: "true"},
    }
    for name in ("gpu-2", "gpu-4"):
        annotate(world, name, theirs[name])
    for name in ("gpu-1", "gpu-2", "gpu-3"):
        mark(name)
    annotate(world, "gpu-3", theirs["gpu-3"])
    for _ in range(2):  # the second time there is nothing to do
        shell(commands(world))
    assert {name: read(name).node.annotations for name in theirs} == theirs
    assert not any(has_marks(read(name)) for name in theirs)


@pytest.mark.parametrize("settings", ["dry_run: false", "dry_run: true"])
def test_the_uninstall_commands_leave_nothing_of_the_manifest(world, real, shell, settings):
    paths = [path_of(manifest) for manifest in world.printed_rbac()]
    (world.folder / "backstop.yaml").write_text(settings)
    (world.folder / ".venv").symlink_to(Path(sys.executable).parents[1])
    try:
        shell(documented("Uninstall").removeprefix("npx cdk destroy\n"))
    finally:
        left = [path for path in paths if real.admin.find(path)]
        real.await_grants(())
    assert left == []
