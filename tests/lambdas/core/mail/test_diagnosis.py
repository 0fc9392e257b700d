"""Why Karpenter has not repaired a node."""

import pytest

from gpu_backstop.core.fleet.model import Event, RepairEvents
from gpu_backstop.core.mail.diagnosis import Diagnosis
from tests.lambdas.core.builders import (
    at,
    changed,
    claim,
    condition,
    degraded,
    deleted,
    gpu_fault,
    instance,
    instance_id,
    machine,
    plain,
    repair_blocked,
    scan,
    watch,
)

WELL = [machine(number, "True") for number in (4, 5)]
SOUND = {"KernelReady": condition("True"), "MemoryPressure": condition("False")}


def test_karpenters_timer_is_blamed_when_ours_has_outrun_it():
    snapshot, _ = scan([machine(1, since=40)], 45)
    flapper = watch((0, machine()), (40, machine(since=40)), until=45)
    assert "Its timer restarts" in Diagnosis(snapshot, RepairEvents(), at(45)).why_unrepaired(flapper)


def why(machines, now=45, blocked_at=None):
    snapshot, records = scan(machines, now)
    return Diagnosis(snapshot, repair_blocked(blocked_at), at(now)).why_unrepaired(records[instance_id(1)])


@pytest.mark.parametrize(
    ("size", "unhealthy", "blocked"),
    [(1, 1, False), (5, 1, False), (5, 2, True), (6, 2, False), (10, 3, True), (11, 3, False)],
)
def test_karpenter_is_blocked_above_20_percent_rounded_up(size, unhealthy, blocked):
    pool = [machine(number, "Unknown" if number <= unhealthy else "True") for number in range(1, size + 1)]
    assert why(pool).startswith("Karpenter is blocked") is blocked
    assert ("Guess:" in why(pool)) is not blocked


@pytest.mark.parametrize(
    ("machines", "blocked_at", "expected"),
    [
        ([machine(1), degraded(2)], None, "over 20% of the pool is unhealthy (2 of 2, limit 1)"),
        ([machine(1)], {"gpu-1": at(40)}, "was blocked by its 20% limit"),
        ([machine(1)], {"gpu-1": at(10)}, "repair was due at 02:44"),
        ([machine(1, created=at(41), since=41)], {"gpu-1": at(40)}, "not due until"),
        ([machine(1, created=None)], {"gpu-1": at(40)}, "was blocked by its 20% limit"),
        ([machine(1, since=40)], None, "not due until 03:24. It waits"),
        ([machine(1, since=None)], None, "not due until 03:29"),
        ([machine(1, conditions=gpu_fault())], None, "repair was due at 02:24"),
        ([changed(machine(1), claim=None), machine(2, "True", gpus=(8, 0))], None, "its NodeRepair gate is off"),
        ([machine(1), machine(2, "True", gpus=(8, 0), conditions=SOUND)], None, "its NodeRepair gate is off"),
        ([machine(1, annotations={"karpenter.sh/do-not-repair": "true"})], None, "marked do-not-repair"),
        ([changed(machine(1), instance=instance(managed=True))], None, "Auto Mode's controller"),
        ([changed(machine(1), claim=claim(1, 30, 90))], None, "Guess: pods or volumes hold up the drain"),
        ([degraded(1)], None, "repair was due at 02:24"),
        ([machine(1, "True", gpus=(8, 0))], None, "no repair policy"),
        ([deleted(1, 30)], None, "began at 02:44, and Karpenter has not finished. Guess: Karpenter is down"),
        ([changed(machine(1), claim=claim(1, 30))], None, "Guess: pods or volumes hold up the drain"),
        ([changed(machine(1), node=None, instance=instance(tags={"karpenter.sh/nodepool": "a"}))], None, "have a Node"),
        (
            [changed(machine(1), claim=claim(conditions={"Rebooting": condition("True", 38)}))],
            None,
            "began a reboot at 02:52",
        ),
        ([plain(1, labels={"eks.amazonaws.com/nodegroup": "a"})], None, "does not manage node groups"),
    ],
)
def test_why_karpenter_has_not_repaired_a_node(machines, blocked_at, expected):
    assert expected in why(machines, blocked_at=blocked_at)


@pytest.mark.parametrize(
    ("conditions", "said"),
    [
        (
            {"Drained": condition("Unknown", 45, "Draining")},
            "It waits for pods to leave (NodeClaim Drained=Unknown, Draining).",
        ),
        (
            {"Drained": condition("True", 46), "VolumesDetached": condition("Unknown", 46, "AwaitingVolumeDetachment")},
            "It waits for volumes to detach (NodeClaim VolumesDetached=Unknown, AwaitingVolumeDetachment).",
        ),
        (
            {"InstanceTerminating": condition("True", 46)},
            "for the termination (NodeClaim InstanceTerminating=True).",
        ),
        ({}, "Guess: Karpenter is down, or EC2 refuses."),
    ],
)
def test_a_deletion_that_has_not_finished_is_explained_by_the_nodeclaim_if_it_can_be(conditions, said):
    snapshot, records = scan([changed(machine(), claim=claim(1, 45, 45, conditions=conditions)), *WELL], 60)
    assert Diagnosis(snapshot, RepairEvents(), at(60)).why_unrepaired(records[instance_id(1)]).endswith(said)


@pytest.mark.parametrize(
    ("subject", "minute", "message", "is_quoted"),
    [
        (
            ("NodePool", "gpu"),
            44,
            "No allowed disruptions for disruption reason Unhealthy due to blocking budget",
            True,
        ),
        (("NodePool", "gpu"), 44, "No allowed disruptions for disruption reason Drifted due to blocking budget", False),
        (("Node", "gpu-1"), 44, "no replacement can be scheduled", True),
        (("Node", "gpu-1"), 20, "from before the repair was due", False),
    ],
)
def test_karpenters_own_objection_takes_the_place_of_a_guess(subject, minute, message, is_quoted):
    snapshot, records = scan([machine(), *WELL], 45)
    events = RepairEvents(disruption_blocked={subject: Event(at(minute), message)})
    said = Diagnosis(snapshot, events, at(45)).why_unrepaired(records[instance_id(1)])
    assert (message in said, "Guess" in said) == (is_quoted, not is_quoted)


def test_a_repair_that_is_under_way_is_named():
    repairing = claim(conditions={"DisruptionReason": condition("True", 30, "Unhealthy")})
    snapshot, records = scan([changed(machine(), claim=repairing), *WELL], 45)
    assert "repair is under way" in Diagnosis(snapshot, RepairEvents(), at(45)).why_unrepaired(records[instance_id(1)])


@pytest.mark.parametrize("others", [WELL, [machine(2)]], ids=["due", "blocked"])
@pytest.mark.parametrize(("pool", "minute", "is_quoted"), [("gpu", 31, True), ("gpu", 10, False), ("gpu-b", 44, False)])
def test_a_recent_lack_of_capacity_in_its_pool_is_quoted_with_what_it_means(others, pool, minute, is_quoted):
    snapshot, records = scan([machine(), *others], 45)
    events = RepairEvents(no_capacity={pool: Event(at(minute), "NodeClaim gpu-x7k2p event: no p5 in us-east-1a")})
    said = Diagnosis(snapshot, events, at(45)).why_unrepaired(records[instance_id(1)])
    quote = '"no p5 in us-east-1a" (InsufficientCapacityError event at 02:45).'
    assert said.endswith(f"{quote} Our removal of a node may leave the pool short.") is is_quoted
    assert not (is_quoted and "Guess" in said)
