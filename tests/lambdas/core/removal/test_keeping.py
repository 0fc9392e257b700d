import pytest

from gpu_backstop.core.fleet.marks import KEEP, annotations_to_mark
from gpu_backstop.core.health.repair import is_repair_blocked
from gpu_backstop.core.health.signs_of_life import SignsOfLife, Verdict
from gpu_backstop.core.removal.brakes import Breaker
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.keeping import is_to_be_unmarked, let_through, to_be_marked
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
    probed,
    removal,
)

WELL = [machine(number, "True") for number in range(100, 110)]
STEP = removal(RemovalAction.DELETE_CLAIM)
TIMED = {"gpu-backstop/hold-until": "2026-12-09T03:14:00Z"}  # minute 60
WORKING = {instance_id(2): SignsOfLife(Verdict.WORKING, "", was_busy=True)}


def plan(machines, now=45, signs=None, removals=(), **settings):
    rules, incident = policy(**settings), Incident(opened_at=at(45), due_at=at(45)) if now >= 45 else Incident()
    return ledger([*machines, *WELL], now, rules, removals=removals, incident=incident)[1].plan(rules, at(now), signs)


def wanted(seen, now=45, going=(), **given):
    made = plan([seen], now, **given)
    return bool(to_be_marked(made, dict.fromkeys(made.records, seen), going))


def marked(seen, minute=45):
    annotations = seen.node.annotations | annotations_to_mark(seen.node, at(minute))
    return changed(seen, node=changed(seen.node, annotations=annotations))


def test_a_timed_hold_is_marked_at_once_but_only_on_a_failed_node():
    assert wanted(machine(2, annotations=TIMED), 1)
    assert not wanted(machine(2, "True", annotations=TIMED), 1)
    assert not wanted(machine(2, annotations=TIMED), 1, dry_run=True)


@pytest.mark.parametrize(
    ("seen", "given"),
    [
        (machine(2), {"signs": WORKING}),
        (machine(2, since=44), {}),
        (degraded(2, reason="DCGMError"), {}),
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
    assert wanted(seen, removals=[STEP], **given)
    assert not wanted(seen, removals=[elsewhere], **given)


@pytest.mark.parametrize(
    "seen",
    [degraded(2), changed(machine(2, "False", 40), instance=instance(2, launched=40)), machine(2, "True", gpus=(8, 7))],
    ids=["needs repair", "booting", "has no repair policy"],
)
def test_a_node_that_we_do_not_keep_is_left_to_karpenter(seen):
    assert not wanted(seen, removals=[STEP])


def test_a_node_that_is_about_to_go_is_not_marked():
    assert not wanted(machine(2), going=[instance_id(2)], removals=[STEP])


def test_marks_outlast_the_incident_until_the_node_is_well():
    seen, rules = marked(degraded(2, reason="DCGMError")), policy()
    state = ledger([seen], 45, removals=[STEP], incident=Incident(opened_at=at(45)))[1]
    state = probed(changed(state, incident=Incident(), removals={}), [seen], 46)
    assert not is_to_be_unmarked(seen, state.plan(rules, at(60)))
    assert is_to_be_unmarked(seen, state.plan(policy(dry_run=True), at(60)))
    well = marked(machine(2, "True"))
    assert is_to_be_unmarked(well, probed(state, [well], 47).plan(rules, at(60)))


def test_our_own_marks_are_no_hold():
    assert len(plan([marked(machine(2))]).due) == 1
    theirs = machine(2, annotations={"karpenter.sh/do-not-repair": "true"})
    assert plan([marked(theirs)]).due == ()


@pytest.mark.parametrize(
    ("seen", "now", "is_unmarked"),
    [
        (marked(machine(2, "True")), 48, True),
        (marked(machine(2, "True")), 47, False),
        (changed(marked(machine(2, "True")), claim=None, claim_unknown=True), 48, False),
        (marked(machine(2, "True"), 900), 47, True),
        (machine(2, "True", annotations={KEEP: "unreadable"}), 47, True),
        (machine(2, "True"), 48, False),
        (marked(machine(2, since=40, annotations=TIMED)), 59, False),
        (marked(machine(2, since=40, annotations=TIMED)), 60, True),
        (marked(machine(2, annotations=TIMED)), 60, True),
    ],
)
def test_marks_come_off_when_the_keeping_ends(seen, now, is_unmarked):
    assert is_to_be_unmarked(seen, plan([seen], now)) is is_unmarked


def test_those_that_the_breaker_will_stop_are_known_before_the_first_step():
    reserved = [changed(machine(number), instance=instance(number, reserved=True)) for number in range(1, 5)]
    made = plan([*reserved, machine(5)], breaker={"max_nodes": 2})
    assert list(let_through(made.due, Breaker(), 15, made)) == [instance_id(number) for number in (1, 2, 5)]


@pytest.mark.parametrize(("failed", "is_blocked"), [(3, False), (4, True)])
def test_karpenters_limit_is_a_fifth_of_the_pool_rounded_up(failed, is_blocked):
    snapshot, _ = ledger([*map(machine, range(failed)), *WELL], 45)
    assert is_repair_blocked("gpu", snapshot, at(45)) is is_blocked
