"""Karpenter, the kubelets and each kind of event, in worlds where the backstop is never deployed."""

from contextlib import ExitStack

import pytest

from gpu_backstop_config.text import BadInput
from gpu_backstop_drill import story
from gpu_backstop_drill.clock import moment_of
from gpu_backstop_drill.cluster.admission import KEEP, TERMINATION_TIMESTAMP
from gpu_backstop_drill.cluster.kinds import EVENT, NODE, NODE_CLAIM
from gpu_backstop_drill.cluster.store import stamp
from gpu_backstop_drill.fleet.manifests import INITIALIZED, condition_of
from gpu_backstop_drill.observations import fates
from tests.tools.drill.worlds import SILENT, scenario, world_of

XID = {"type": "AcceleratedHardwareReady", "status": "False", "reason": "NvidiaXID79Error"}


@pytest.fixture
def play():
    with ExitStack() as stack:

        def play(*events, until=0, karpenter="legacy", **pool):
            pools = [{"name": "gpu", "nodes": 5, **pool}]
            played = scenario(deployed=999, pools=pools, karpenter=karpenter, events=events)
            world = stack.enter_context(world_of(played))
            world.advance_to(until)
            return world

        yield play


def on(node, at=0, **keys):
    return {"at": at, "nodes": node.split(), **keys}


def fate(world, name="gpu-1"):
    found = fates(world)[name]
    return found.removed_by, found.removed_minute, found.stopped_minute


def node(world, name="gpu-1"):
    return world.cluster.store.find(NODE, name)


def claim(world, name="gpu-1"):
    return world.fleet.claim(world.fleet.machines[name])


def ready(world, name="gpu-1"):
    found = condition_of(node(world, name), "Ready")
    return found["status"], found["lastTransitionTime"]


def since(minute):
    return stamp(moment_of(minute))


@pytest.mark.parametrize(("condition", "minute"), [(SILENT, 30), (XID, 10), ({**SILENT, "since": -25}, 5)])
def test_karpenter_repairs_when_the_toleration_ends(play, condition, minute):
    world = play(on("gpu-1", condition=condition), until=minute + 3)
    assert fate(world) == ("karpenter", minute, minute + 1)
    assert node(world)
    world.advance()
    assert (node(world), claim(world), world.fleet.machines["gpu-1"].state) == (None, None, "terminated")


@pytest.mark.parametrize(
    ("size", "failed", "repaired"), [(1, 1, True), (5, 2, False), (6, 2, True), (10, 2, True), (10, 3, False)]
)
def test_karpenter_is_blocked_above_a_fifth_of_the_pool_rounded_up(play, size, failed, repaired):
    names = " ".join(f"gpu-{number + 1}" for number in range(failed))
    world = play(on(names, condition=SILENT), nodes=size, until=31)
    assert (fate(world)[0] == "karpenter") == repaired
    assert [event["reason"] for event in world.cluster.store.all(EVENT)] == ["NodeRepairBlocked"] * failed * (
        not repaired
    )


def test_a_booting_node_blocks_repair_until_the_retry_after_it_is_ready(play):
    boot = {"at": 25, "launch": {"pool": "gpu", "count": 1, "ready_after": 7}}
    assert fate(play(on("gpu-1", condition=SILENT), boot, nodes=4, until=40)) == ("karpenter", 35, 36)


@pytest.mark.parametrize(
    ("mode", "kind", "repaired"),
    [
        ("no-capacity", "karpenter", False),
        ("repair-off", "karpenter", False),
        ("repair-off", "auto-mode", True),
        ("down", "auto-mode", False),
        ("legacy", "managed-group", False),
    ],
)
def test_who_is_repaired_in_which_mode(play, mode, kind, repaired):
    assert bool(fate(play(on("gpu-1", condition=SILENT), karpenter=mode, kind=kind, until=35))[0]) == repaired


@pytest.mark.parametrize(
    ("keys", "timestamp", "stopped"),
    [
        ({"label": {"a": "b"}}, None, 1),
        ({"pods": "protected"}, None, None),
        ({"pods": "protected"}, since(10), 11),
        ({"label": {"a": "b"}}, "2026-12-09 02:14", None),
        ({"instance": "protected"}, since(0), None),
        ({"instance": "survives-deletion"}, since(0), None),
    ],
    ids=["plain", "protected pods", "until the timestamp", "malformed timestamp", "protection", "survivor"],
)
def test_what_holds_up_a_deleted_node_claim(play, keys, timestamp, stopped):
    world = play(on("gpu-1", **keys), karpenter="repair-off")
    name = claim(world)["metadata"]["name"]
    world.cluster.store.amend(NODE_CLAIM, name, {"metadata": {"annotations": {TERMINATION_TIMESTAMP: timestamp}}})
    world.cluster.store.delete(NODE_CLAIM, name)
    world.advance_to(20)
    assert fate(world)[2] == stopped


def test_karpenter_finishes_a_deletion_when_it_comes_back(play):
    events = on("gpu-1", condition=SILENT), {"at": 31, "karpenter": "down"}, {"at": 40, "karpenter": "repair-off"}
    assert fate(play(*events, until=45)) == ("karpenter", 30, 40)


def test_an_instance_that_the_scenario_terminates_was_removed_by_nobody(play):
    world = play(on("gpu-1", condition=SILENT), on("gpu-1", at=29, instance="terminated"), until=40)
    assert fate(world) == (None, None, 29)
    assert (node(world), claim(world)) == (None, None)


@pytest.mark.parametrize(("replace", "status"), [("healthy", "True"), ("failing", "False")])
def test_a_replacement_takes_the_next_number_two_minutes_after_a_stop(play, replace, status):
    world = play(on("gpu-2", at=3, instance="terminated"), replace=replace, until=20)
    assert ready(world, "gpu-6") == (status, since(5))
    assert "gpu-7" not in world.fleet.machines


def test_an_event_for_a_replacement_that_never_came_names_its_line(play):
    with pytest.raises(BadInput, match=r"events\[0\].nodes: there is no gpu-6 at minute 1"):
        play(on("gpu-6", at=1, condition=SILENT), replace="healthy", until=2)


def test_only_a_new_status_resets_the_transition_time(play):
    world = play(on("gpu-1", condition=SILENT), on("gpu-1", at=3, condition={**SILENT, "reason": "Other"}), until=4)
    assert ready(world) == ("Unknown", since(0))
    world.happen(nodes="gpu-1", condition={"type": "Ready", "status": False})
    assert ready(world) == ("False", since(4))


def test_a_flap_alternates_and_ends_ready(play):
    world = play(on("gpu-1", flap={"down": 3, "up": 1, "until": 6}))
    statuses = ""
    for minute in range(10):
        world.advance_to(minute)
        statuses += ready(world)[0][0]
    assert statuses == "FFFTFFTTTT"


def test_a_node_that_registers_again_has_a_new_uid_and_its_last_conditions_newly_stamped(play):
    world = play(on("gpu-1", condition=SILENT))
    uid = node(world)["metadata"]["uid"]
    world.happen(nodes="gpu-1", node_object="deleted")
    world.advance_to(40)
    assert (node(world), fate(world)) == (None, (None, None, None))
    world.happen(nodes="gpu-1", node_object="registered")
    assert ready(world) == ("Unknown", since(40))
    assert node(world)["metadata"]["uid"] != uid


def test_a_node_is_initialized_only_once_it_is_ready_with_its_gpus(play):
    launch = {"at": 0, "launch": {"pool": "gpu", "count": 2, "ready_after": 2}}
    world = play(launch, on("gpu-7", gpus=None), until=2)
    assert [INITIALIZED in node(world, name)["metadata"]["labels"] for name in ("gpu-6", "gpu-7")] == [True, False]
    assert condition_of(claim(world, "gpu-7"), "Initialized")["reason"] == "ResourceNotRegistered"
    assert "nvidia.com/gpu" not in node(world, "gpu-7")["status"]["capacity"]


def test_a_reboot_takes_the_initialized_label_away_while_it_lasts(play):
    world = play(on("gpu-1", claim_condition={"type": "Rebooting", "status": "True"}), until=5)
    assert INITIALIZED not in node(world)["metadata"]["labels"]
    world.happen(nodes="gpu-1", claim_condition={"type": "Rebooting", "status": "False"})
    world.advance()
    assert INITIALIZED in node(world)["metadata"]["labels"]


def test_karpenter_gives_up_on_an_instance_that_has_not_registered_in_fifteen_minutes(play):
    world = play({"at": 0, "launch": {"pool": "gpu", "joins": False}}, karpenter="repair-off", until=20)
    assert fate(world, "gpu-6") == ("karpenter", 15, 16)


def test_a_stopped_instance_goes_silent_and_keeps_its_node(play):
    assert ready(play(on("gpu-1", instance="stopped"), kind="plain", until=10)) == ("Unknown", since(1))


def label_claim(world, value):
    world.cluster.store.patch(NODE_CLAIM, claim(world)["metadata"]["name"], {"metadata": {"labels": {KEEP: value}}})


@pytest.mark.parametrize("kind", ["karpenter", "auto-mode"])
def test_the_label_and_the_policy_stop_a_repair_until_the_minute_after_the_label_goes(play, kind):
    world = play({"at": 0, "admission_policy": True}, on("gpu-1", condition=SILENT), kind=kind)
    label_claim(world, "x")
    world.advance_to(72)
    assert "30  02:44  karpenter  cannot repair gpu-1: the admission policy refuses it" in story.tell(world).plain
    label_claim(world, None)
    world.advance_to(75)
    assert fate(world) == ("karpenter", 73, 74)


@pytest.mark.parametrize(("has_policy", "label"), [(False, "x"), (True, None)])
def test_neither_stops_it_alone_even_with_both_annotations(play, has_policy, label):
    annotations = {"karpenter.sh/do-not-repair": "true", "karpenter.sh/do-not-disrupt": "true"}
    policy = {"at": 0, "admission_policy": True}, {"at": 1, "admission_policy": has_policy}
    world = play(*policy, on("gpu-1", condition=SILENT, annotate=annotations))
    label_claim(world, label)
    world.advance_to(31)
    assert fate(world) == ("karpenter", 30, 31)


@pytest.mark.parametrize(("keys", "removed", "launched"), [({}, 30, 3), ({"limit": 80}, None, 0)])
def test_nodes_that_are_added_for_moving_pods_unblock_repair_and_are_the_only_replacements(
    play, keys, removed, launched
):
    world = play(on("gpu-1 gpu-2 gpu-3", condition=SILENT), nodes=10, pods_move=True, until=45, **keys)
    added = list(world.fleet.machines.values())[10:]
    assert (fate(world)[1], [machine.created for machine in added]) == (removed, [moment_of(5)] * launched)


@pytest.mark.parametrize(
    ("size", "keys", "removed"),
    [
        (10, {}, 7),
        (9, {}, None),
        (10, {"annotate": {"karpenter.sh/do-not-disrupt": "true"}}, None),
        (10, {"annotate": {"karpenter.sh/do-not-repair": "true"}}, 7),
        (11, {"pods": "protected"}, None),
    ],
    ids=["within the budget", "it uses up the budget", "do-not-disrupt", "do-not-repair", "its pods stay"],
)
def test_a_failed_node_is_consolidated_once_it_is_empty(play, size, keys, removed):
    world = play(on("gpu-1", condition=SILENT, **keys), nodes=size, pods_move=True, karpenter="repair-off", until=40)
    assert (fate(world)[1], "consolidated the empty gpu-1" in story.tell(world).plain) == (removed, bool(removed))


def test_pods_stay_through_a_blip(play):
    back = on("gpu-1", at=4, condition={"type": "Ready", "status": "True"})
    assert len(play(on("gpu-1", condition=SILENT), back, pods_move=True, until=20).fleet.machines) == 5


@pytest.mark.parametrize("keys", [{"static": True}, {"kind": "managed-group"}])
def test_pods_move_only_where_karpenter_adds_nodes_for_them(keys):
    with pytest.raises(BadInput, match="pods_move needs a NodePool that is not static"):
        scenario(pools=[{"name": "gpu", "nodes": 1, "pods_move": True, **keys}])
