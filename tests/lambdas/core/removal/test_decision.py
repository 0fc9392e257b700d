import pytest

from gpu_backstop.core.fleet.model import InstanceState
from gpu_backstop.core.removal.brakes import Brakes, Breaker, Pause
from gpu_backstop.core.removal.decision import decide
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.steps import Act, Acted, BlockedBy, RemovalAction, Wait, WouldAct
from tests.lambdas.core.builders import at, changed, claim, instance, ledger, machine, policy, removal

DELETE = RemovalAction.DELETE_CLAIM
DOWN = machine()
RESERVED = changed(DOWN, instance=instance(reserved=True))
DELETED = changed(DOWN, claim=claim(deleted=45, terminate_at=45))
GONE = changed(DOWN, instance=instance(state=InstanceState.SHUTTING_DOWN))
OFF = Brakes(None, Breaker())
PAUSED, TRIPPED = changed(OFF, pause=Pause("for ever")), changed(OFF, breaker=Breaker(tripped_at=at(40)))


def step(seen, ours=None, brakes=OFF, minute=45, **settings):
    rules = policy(**settings)
    _, state = ledger([seen], minute, rules, incident=Incident(opened_at=at(45), due_at=at(minute)))
    return decide(seen, state.records.get(seen.key), ours, brakes, state.plan(rules, at(minute)), at(minute))


def test_only_a_dry_run_would_act():
    assert step(DOWN) == Act(DELETE, at(55))
    assert step(DOWN, dry_run=True) == WouldAct(DELETE)


@pytest.mark.parametrize(
    "seen", [machine(ready="True"), machine(since=41), machine(annotations={"gpu-backstop/hold-until": "x"}), GONE]
)
def test_a_node_that_is_not_due_is_left_alone(seen):
    assert step(seen) == Wait(BlockedBy.CHANGED)


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("seen", "brakes", "reason"),
    [
        (changed(DOWN, protected=True), PAUSED, BlockedBy.PROTECTED),
        (RESERVED, changed(TRIPPED, pause=PAUSED.pause), BlockedBy.PAUSED),
        (RESERVED, TRIPPED, BlockedBy.BREAKER),
    ],
)
def test_what_blocks_a_step_blocks_a_dry_run_too(seen, brakes, reason, dry_run):
    assert step(seen, brakes=brakes, dry_run=dry_run) == Wait(reason)


def test_the_breaker_stops_neither_an_unguarded_node_nor_a_removal_that_has_begun_but_the_pause_does():
    ours, deleted = removal(DELETE), changed(DELETED, instance=RESERVED.instance)
    assert step(DOWN, brakes=TRIPPED) == Act(DELETE, at(55))
    assert step(deleted, ours, TRIPPED, 60) == Act(RemovalAction.TERMINATE)
    assert step(deleted, ours, PAUSED, 60) == Wait(BlockedBy.PAUSED)


def test_an_action_whose_answer_was_lost_counts_once_the_machine_shows_it():
    unanswered = removal(DELETE, done=False)
    assert step(DOWN, unanswered) == Act(DELETE, at(55))
    assert step(DELETED, unanswered) == step(GONE, unanswered) == Acted(DELETE, at(55))


def test_a_node_gets_one_action_a_round():
    assert step(changed(DOWN, claim=None), removal(DELETE)) == Acted(DELETE, at(55))
