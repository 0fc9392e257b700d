"""The RBAC that `gpu-backstop rbac` prints is enough for a real API server, and none of it is spare."""

import pytest

from gpu_backstop.core.fleet.marks import KEEP
from gpu_backstop.core.health.holds import HOLD_UNTIL
from gpu_backstop.core.policy import Policy
from gpu_backstop_config.rbac_manifest import rbac_objects
from testing.kube_apiserver.admin import CLAIMS, NODES
from testing.kube_apiserver.admin import POOLS as NODE_POOLS
from testing.kube_apiserver.server import grants_in
from tests.lambdas.apiserver.worlds import FIRST_ROUND, SECOND_ROUND, churn, without

pytestmark = pytest.mark.xdist_group("apiserver")

POOLS = [{"name": "gpu", "nodes": 1}, {"name": "own", "nodes": 2, "kind": "plain"}]
QUARANTINE, DRAIN = {"quarantine": True}, {"remove": ["down", "degraded", "no-gpu"], "churn": "cap"}


def evidence_on(world, name):
    receipts = [receipt for receipt in world.receipts() if receipt["identity"]["name"] == name]
    return {f"{part} kept": any(receipt[part] for receipt in receipts) for part in ("nodeclaim", "events", "pods")}


def complain_about(world, name):
    subject = {"kind": "Node", "name": name}
    metadata = {"namespace": "default", "name": f"{name}.1"}
    world.admin.create({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": subject})


def the_probes_work(world):
    world.degrade("gpu-1")
    complain_about(world, "gpu-1")
    world.advance_to(0)
    return {"cordoned": "unschedulable" in world.node("gpu-1")["spec"], **evidence_on(world, "gpu-1")}


def the_work_on_marks(world):
    world.advance_to(0)
    world.fail("gpu-1")
    world.admin.patch(f"{NODES}/gpu-1", {"metadata": {"annotations": {HOLD_UNTIL: "2999-01-01T00:00:00Z"}}})
    world.advance(1)
    return {"held node marked": KEEP in world.claim("gpu-1")["metadata"]["labels"]}


def the_work_on_slices(world):
    """The probe finds it `no-gpu`, and a round that could not tell would not remove it."""
    world.admin.patch(
        f"{NODES}/gpu-1/status", {"status": {part: {"nvidia.com/gpu": "0"} for part in ("capacity", "allocatable")}}
    )
    world.advance_to(FIRST_ROUND)
    return {"dead plugin removed": world.is_deleting("gpu-1")}


def the_work_on_churn(world):
    churn(world, "gpu")
    world.advance(5)
    is_capped = "limits" in world.admin.find(f"{NODE_POOLS}/gpu")["spec"]
    return {"capped": is_capped, "undo printed": any("Undo that" in mail.body for mail in world.mails)}


def the_rounds_work(world, until):
    world.fail("gpu-1", "own-1")
    world.degrade("own-2")
    complain_about(world, "gpu-1")
    world.advance_to(until)
    return {
        "claim deleted": world.is_deleting("gpu-1"),
        "terminated": world.state("own-1") != "running",
        "cordoned": "unschedulable" in world.node("own-2")["spec"],
        "leftover deleted": world.node("own-1") is None,
        **evidence_on(world, "gpu-1"),
    }


# What is lost without each right.
NEEDS = {
    ("probe", "list", "nodes"): "cordoned",
    ("probe", "list", "nodeclaims"): "cordoned",
    ("probe", "get", "nodes"): "cordoned",
    ("probe", "patch", "nodes"): "cordoned",
    ("probe", "patch", "nodeclaims"): "held node marked",
    ("probe", "get", "nodeclaims"): "nodeclaim kept",
    ("probe", "list", "events"): "events kept",
    ("probe", "list", "pods"): "pods kept",
    ("probe", "list", "resourceslices"): "dead plugin removed",
    ("round", "list", "resourceslices"): "dead plugin removed",
    ("probe", "get", "nodepools"): "undo printed",
    ("round", "get", "nodepools"): "capped",
    ("round", "patch", "nodepools"): "capped",
    ("round", "list", "nodes"): "terminated",
    ("round", "list", "nodeclaims"): "claim deleted",
    ("round", "get", "nodes"): "terminated",
    ("round", "patch", "nodes"): "cordoned",
    ("round", "delete", "nodes"): "leftover deleted",
    ("round", "get", "nodeclaims"): "claim deleted",
    ("round", "patch", "nodeclaims"): "claim deleted",
    ("round", "delete", "nodeclaims"): "claim deleted",
    ("round", "list", "events"): "events kept",
    ("round", "list", "pods"): "pods kept",
}


def test_every_right_that_any_setting_grants_has_its_need_listed():
    assert grants_in(rbac_objects(Policy(cluster="prod", **QUARANTINE, **DRAIN))) == NEEDS.keys()


def test_the_printed_rbac_is_enough_for_the_probe(deploy, wire):
    work = the_probes_work(deploy(pools=POOLS, settings=QUARANTINE))
    assert (work, set(wire.statuses(""))) == (dict.fromkeys(work, True), {200})


def test_the_printed_rbac_is_enough_for_the_round(deploy, wire):
    work = the_rounds_work(deploy(pools=POOLS, settings=DRAIN), until=SECOND_ROUND)
    assert (work, set(wire.statuses(""))) == (dict.fromkeys(work, True), {200})


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("settings", "done"), [({}, "undo printed"), (DRAIN, "capped")])
def test_the_printed_rbac_is_enough_for_churn(deploy, wire, settings, done):
    work = the_work_on_churn(deploy(pools=POOLS, settings=settings))
    assert (work[done], set(wire.statuses(""))) == (True, {200})


def test_the_printed_rbac_is_enough_for_marks(deploy, wire):
    work = the_work_on_marks(deploy(pools=POOLS))
    assert (work, set(wire.statuses(""))) == ({"held node marked": True}, {200, 422})  # the trial of the policy


def test_the_printed_rbac_is_enough_for_resourceslices(deploy, wire):
    work = the_work_on_slices(deploy(pools=POOLS, settings=DRAIN))
    assert (work, set(wire.statuses(""))) == ({"dead plugin removed": True}, {200})


@pytest.mark.slow
@pytest.mark.parametrize("right", NEEDS, ids="-".join)
def test_something_is_lost_without_each_right(deploy, real, wire, right):
    actor, lost = right[0], NEEDS[right]
    world = deploy(pools=POOLS, settings=QUARANTINE if actor == "probe" and right[2] != "resourceslices" else DRAIN)
    real.grant(without(world.printed_rbac(), *right))
    until = SECOND_ROUND if lost == "leftover deleted" else FIRST_ROUND
    if right[2] == "nodepools":
        work = the_work_on_churn(world)
    elif lost == "held node marked":
        work = the_work_on_marks(world)
    elif right[2] == "resourceslices":
        work = the_work_on_slices(world)
    else:
        work = the_probes_work(world) if actor == "probe" else the_rounds_work(world, until)
    assert (work[lost], 403 in wire.statuses(f"/{right[2]}")) == (False, True)


def test_by_default_the_probe_can_only_read_and_mark_and_in_a_dry_run_nobody_can_write(deploy, real):
    world = deploy()
    granted = {right[1:] for right in NEEDS if right[0] == "probe" and real.allows(*right)}
    for_marks = {(verb, resource) for verb in ("get", "list", "patch") for resource in ("nodes", "nodeclaims")}
    assert granted == {
        *for_marks,
        *(("list", kind) for kind in ("resourceslices", "pods", "events")),
        ("get", "nodepools"),
    }
    assert not real.allows("round", "patch", "nodepools")
    (world.folder / "backstop.yaml").write_text("dry_run: true\nquarantine: true\n")
    real.grant(world.printed_rbac())
    assert {right[1] for right in NEEDS if real.allows(*right)} == {"get", "list"}


def test_the_self_check_proves_every_write_and_changes_nothing(deploy, wire):
    world = deploy(pools=POOLS, settings=DRAIN)
    world.fail("gpu-1")
    world.advance_to(0)
    before = world.admin.items(NODES), world.admin.items(CLAIMS)
    assert world.invoke("round", {"step": "self-check"}).result == {"failed": []}
    writes = [exchange for exchange in wire.exchanges if exchange.method != "GET"]
    assert [write.status for write in writes] == [*[404] * 5, 422]  # the last tries the admission policy
    # The same requests, aimed at objects that do exist, are still only rehearsed.
    for write in writes[:-1]:
        collection, _, rest = write.target.rpartition("/")
        name = world.admin.items(collection)[0]["metadata"]["name"]
        aimed = f"{collection}/{name}?{rest.partition('?')[2]}"
        body = (
            {**write.body, "preconditions": None} if write.method == "DELETE" else {"metadata": {"labels": {"a": "b"}}}
        )
        world.admin.request(write.method, aimed, body).expect(200)
    assert (world.admin.items(NODES), world.admin.items(CLAIMS), world.state("gpu-1")) == (*before, "running")


def test_the_self_check_names_each_right_that_is_missing(deploy, real):
    world = deploy(pools=POOLS, settings=DRAIN)
    world.advance_to(0)
    for actor, verb, resource in (right for right in NEEDS if right[0] == "round" and right[2] != "resourceslices"):
        real.grant(without(world.printed_rbac(), actor, verb, resource))
        assert world.invoke("round", {"step": "self-check"}).result == {"failed": [f"Kubernetes: {verb} {resource}"]}
