"""The real handlers remove through a real API server, and lose no race against it."""

import pytest

from gpu_backstop.core.fleet.model import TERMINATION_TIMESTAMP
from gpu_backstop.core.times import write_time
from gpu_backstop_drill.clock import moment_of
from gpu_backstop_drill.cluster.store import merged
from gpu_backstop_drill.fleet.manifests import FINALIZER, condition
from testing.kube_apiserver.admin import NODES
from tests.lambdas.apiserver.worlds import FIRST_ROUND, SECOND_ROUND

pytestmark = pytest.mark.xdist_group("apiserver")

PLAIN = [{"name": "gpu", "nodes": 1, "kind": "plain"}]
READ_NODE, STAMP, DELETE_CLAIM = r"GET .*/nodes/gpu-1$", r"PATCH .*/nodeclaims/", r"DELETE .*/nodeclaims/"
DELETE_NODE = r"DELETE .*/nodes/"


def annotations(manifest):
    return manifest["metadata"].get("annotations", {})


def stand_in_for(world, name):
    """Another machine registers under the same name."""
    old = world.node(name)
    world.admin.discard(f"{NODES}/{name}")
    spec = {"providerID": "aws:///us-east-1a/i-0fffffffffffffff1"}
    conditions = [condition("Ready", "True", world.clock.now())]
    metadata = {"ownerReferences": None, "finalizers": None, "managedFields": None}
    world.admin.create(merged(old, {"metadata": metadata, "spec": spec, "status": {"conditions": conditions}}))


def test_a_failed_nodes_claim_is_stamped_and_deleted_and_nothing_else_is_touched(deploy):
    world = deploy()
    world.fail("gpu-1")
    others = [world.node("gpu-1"), world.node("gpu-2"), world.claim("gpu-2")]
    world.advance_to(FIRST_ROUND - 1)
    assert not world.is_deleting("gpu-1")
    world.advance_to(FIRST_ROUND)
    assert world.is_deleting("gpu-1")
    assert annotations(world.claim("gpu-1")) == {TERMINATION_TIMESTAMP: write_time(moment_of(FIRST_ROUND - 2 / 60))}
    assert [world.node("gpu-1"), world.node("gpu-2"), world.claim("gpu-2")] == others


def test_finalizers_are_never_stripped_and_what_only_they_hold_keeps_no_incident_open(deploy):
    world = deploy()
    world.fail("gpu-1")
    world.advance_to(SECOND_ROUND + 10)
    assert (world.state("gpu-1"), world.mails[-1].kind) == ("terminated", "clear")
    for held in (world.node("gpu-1"), world.claim("gpu-1")):
        assert held["metadata"]["finalizers"] == [FINALIZER]
        assert held["metadata"]["deletionTimestamp"]


def test_a_plain_instance_is_terminated_and_its_leftover_node_deleted(deploy):
    world = deploy(pools=PLAIN)
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND)
    assert (world.state("gpu-1"), world.node("gpu-1") is not None) == ("shutting-down", True)
    world.advance_to(SECOND_ROUND)
    assert (world.node("gpu-1"), world.mails[-1].kind) == (None, "clear")


# A round reads the Node by name for the receipt, then afresh, then once more after the NodeClaim's patch.
@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("request_", "skip"),
    [(READ_NODE, 0), (READ_NODE, 1), (STAMP, 0), (READ_NODE, 2)],
    ids=["after-the-listing", "after-the-receipt", "after-the-fresh-read", "between-patch-and-delete"],
)
def test_a_node_that_recovers_midway_keeps_its_claim_unstamped(deploy, wire, request_, skip):
    world = deploy()
    world.fail("gpu-1")
    wire.before(request_, lambda: world.recover("gpu-1"), skip=skip)
    world.advance_to(FIRST_ROUND)
    assert not wire.statuses(DELETE_CLAIM)
    assert not world.is_deleting("gpu-1")
    assert TERMINATION_TIMESTAMP not in annotations(world.claim("gpu-1"))
    world.advance_to(SECOND_ROUND)
    assert (world.state("gpu-1"), world.mails[-1].kind) == ("running", "clear")


def test_an_instance_whose_node_recovers_after_the_fresh_read_is_not_terminated(deploy, wire):
    world = deploy(pools=PLAIN)
    world.fail("gpu-1")
    wire.before(READ_NODE, lambda: world.recover("gpu-1"), skip=2)
    world.advance_to(FIRST_ROUND)
    assert world.state("gpu-1") == "running"


@pytest.mark.parametrize("request_", [STAMP, DELETE_CLAIM], ids=["patch", "delete"])
def test_a_write_to_a_claim_that_has_changed_is_refused_and_made_again_from_a_fresh_read(deploy, wire, request_):
    world = deploy()
    world.fail("gpu-1")
    wire.before(request_, lambda: world.admin.patch(f"{world.claim_path('gpu-1')}/status", {"status": {"a": "b"}}))
    world.advance_to(FIRST_ROUND)
    assert wire.statuses(request_) == [409, 200]
    assert world.is_deleting("gpu-1")


def test_a_node_that_recovers_and_changes_its_claim_just_before_the_delete_is_spared(deploy, wire):
    def recover():
        world.recover("gpu-1")
        world.admin.patch(f"{world.claim_path('gpu-1')}/status", {"status": {"a": "b"}})

    world = deploy()
    world.fail("gpu-1")
    wire.before(DELETE_CLAIM, recover)
    world.advance_to(FIRST_ROUND)
    assert wire.statuses(DELETE_CLAIM) == [409]
    assert not world.is_deleting("gpu-1")
    assert TERMINATION_TIMESTAMP not in annotations(world.claim("gpu-1"))


@pytest.mark.parametrize("request_", [STAMP, DELETE_CLAIM], ids=["patch", "delete"])
def test_a_new_claim_with_the_old_name_is_left_alone(deploy, wire, request_):
    def replace_claim():
        old = world.claim("gpu-1")
        world.admin.discard(world.claim_path("gpu-1"))
        another = {"providerID": "aws:///us-east-1a/i-0fffffffffffffff1"}
        new.append(world.admin.create(merged(old, {"metadata": {"annotations": None}, "status": another})))

    world, new = deploy(), []
    world.fail("gpu-1")
    wire.before(request_, replace_claim)
    world.advance_to(FIRST_ROUND)
    assert wire.statuses(request_) == [409]
    assert [world.claim("gpu-1")] == new


def test_a_new_node_with_the_old_name_is_not_deleted_as_a_leftover(deploy, wire):
    world = deploy(pools=PLAIN)
    world.fail("gpu-1")
    wire.before(DELETE_NODE, lambda: stand_in_for(world, "gpu-1"))
    world.advance_to(SECOND_ROUND)
    assert wire.statuses(DELETE_NODE) == [409]
    assert world.node("gpu-1")["spec"]["providerID"].endswith("i-0fffffffffffffff1")


def test_a_new_node_with_the_old_name_is_not_cordoned(deploy, wire):
    world = deploy(pools=PLAIN, settings={"quarantine": True})
    world.degrade("gpu-1")
    wire.before(r"PATCH .*/nodes/", lambda: stand_in_for(world, "gpu-1"))
    world.advance_to(2)
    assert wire.statuses(r"PATCH .*/nodes/") == [409]
    assert "unschedulable" not in world.node("gpu-1")["spec"]


def test_the_old_instance_goes_though_a_healthy_node_has_taken_its_name(deploy):
    world = deploy(pools=PLAIN)
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND - 1)
    stand_in_for(world, "gpu-1")
    new = world.node("gpu-1")
    world.advance_to(SECOND_ROUND)
    assert (world.state("gpu-1"), world.node("gpu-1")) == ("terminated", new)


def test_a_receipts_pods_are_asked_for_as_metadata_so_their_environment_never_leaves_the_cluster(deploy, wire):
    world = deploy()
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND)
    [asked] = [one for one in wire.exchanges if one.matches("/pods") and "gpu-1" in one.target]
    assert b"pod-secret" in world.admin.request("GET", asked.target).data
    assert b"pod-secret" not in world.admin.request("GET", asked.target, headers=asked.headers).data
    [receipt] = world.receipts()
    assert ({pod["workload"] for pod in receipt["pods"]}, receipt["missing"].keys()) == (
        {"aws-node", "llm"},
        {"console"},
    )
