import pytest

from gpu_backstop.core.fleet.marks import KEEP, annotations_to_mark
from gpu_backstop.core.health.repair import is_repair_blocked
from gpu_backstop.core.health.signs_of_life import SignsOfLife, Verdict
from gpu_backstop.core.removal.brakes import Breaker
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.keeping import behind_the_breaker, is_to_be_unmarked, to_be_marked
from gpu_backstop.core.removal.steps import RemovalAction
from tests.lambdas.core.builders import (
    at,
    changed,
    degraded,
    instance,
    instance_id,
    ledger,
    machine,
    policy,
    removal,
)

WELL = [machine(number, "True") for number in range(100, 110)]
STEP = removal(RemovalAction.DELETE_CLAIM)
TIMED = {"gpu-backstop/hold-until": "2026-12-09T03:14:00Z"}  # minute 60
WORKING = {instance_id(2): SignsOfLife(Verdict.WORKING, "", was_busy=True)}


def plan(machines, now=45, signs=None, removals=(), **settings):
    rules, incident = policy(**settings), Incident(opened_at=at(45), due_at=at(45)) if now >= 45 else Incident()
    return ledger([*machines, *WELL], now, rules, removals=removals, incident=incident)[1].plan(rules, at(now), signs)


def marked(seen, minute=45):
    annotations = seen.node.annotations | annotations_to_mark(seen.node, at(minute))
    return changed(seen, node=changed(seen.node, annotations=annotations))


def test_a_timed_hold_is_marked_at_once_but_only_on_a_failed_node():
    assert len(to_be_marked(plan([machine(2, annotations=TIMED)], 1))) == 1
    assert to_be_marked(plan([machine(2, "True", annotations=TIMED)], 1)) == []


@pytest.mark.parametrize(
    ("seen", "given"),
    [
        (machine(2), {"signs": WORKING}),
        (machine(2, since=44), {"signs": WORKING}),
        (machine(2), {"warn_after": "20m"}),
        (machine(2), {"action": "reboot"}),
        (machine(2), {"action": "remove-dead"}),
        (machine(2, labels={"keep": "me"}), {"exclude": "keep"}),
        (machine(2, annotations={"karpenter.sh/do-not-repair": "true"}), {}),
        (degraded(2, reason="DCGMHealthCode71"), {"remove": ["down", "degraded"]}),
    ],
)
def test_any_other_kept_node_is_marked_once_we_take_a_step_in_its_pool(seen, given):
    elsewhere = changed(STEP, identity=changed(STEP.identity, pool="other"))
    assert [record.key for record in to_be_marked(plan([seen], removals=[STEP], **given))] == [seen.key]
    assert to_be_marked(plan([seen], removals=[elsewhere], **given)) == []


@pytest.mark.parametrize("seen", [machine(2), machine(2, since=44), degraded(2)], ids=["due", "young", "not in remove"])
def test_a_node_that_we_do_not_keep_is_left_to_karpenter(seen):
    assert to_be_marked(plan([seen], removals=[STEP])) == []


def test_our_own_marks_are_no_hold():
    assert len(plan([marked(machine(2))]).due) == 1
    theirs = machine(2, annotations={"karpenter.sh/do-not-repair": "true"})
    assert plan([marked(theirs)]).due == ()


@pytest.mark.parametrize(
    ("seen", "now", "is_unmarked"),
    [
        (marked(machine(2, "True")), 48, True),
        (marked(machine(2, "True")), 47, False),
        (marked(machine(2, "True"), 900), 47, True),
        (machine(2, "True", annotations={KEEP: "unreadable"}), 47, True),
        (machine(2, "True"), 48, False),
        (marked(machine(2, since=40, annotations=TIMED)), 59, False),
        (marked(machine(2, since=40, annotations=TIMED)), 60, True),
        (marked(machine(2, annotations=TIMED)), 60, False),  # it is due, and ours to remove
    ],
)
def test_marks_come_off_when_the_keeping_ends(seen, now, is_unmarked):
    assert is_to_be_unmarked(seen, plan([seen], now)) is is_unmarked


def test_those_that_the_breaker_will_stop_are_known_before_the_first_step():
    reserved = [changed(machine(number), instance=instance(number, reserved=True)) for number in range(1, 5)]
    made = plan([*reserved, machine(5)], signs=WORKING, breaker={"max_nodes": 2})
    assert list(behind_the_breaker(made.due, Breaker(), 15, made)) == [instance_id(4)]


@pytest.mark.parametrize(("failed", "is_blocked"), [(3, False), (4, True)])
def test_karpenters_limit_is_a_fifth_of_the_pool_rounded_up(failed, is_blocked):
    snapshot, _ = ledger([*map(machine, range(failed)), *WELL], 45)
    assert is_repair_blocked("gpu", snapshot, at(45)) is is_blocked
