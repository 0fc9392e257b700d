import pytest

from gpu_backstop.core.fleet.model import InstanceState
from gpu_backstop.core.removal.escalation import is_leftover, next_action
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.progress import removal_record_for
from gpu_backstop.core.removal.steps import Act, BlockedBy, RemovalAction, Wait
from tests.lambdas.core.builders import at, changed, claim, degraded, instance, machine, policy, removal, watch

DOWN, DEGRADED = machine(), degraded()
PLAIN, PLAIN_DEGRADED = changed(machine(pool=""), claim=None), changed(DEGRADED, claim=None)
AUTO = changed(DOWN, instance=instance(managed=True, tags={"eks:eks-cluster-name": "prod"}))
TERMINATE = Act(RemovalAction.TERMINATE)


def step(seen, minute=45, ours=None, **settings):
    rules = policy(remove=["down", "degraded"], **settings)
    return next_action(seen, watch((0, seen), until=0), ours, rules, at(minute))


def deleted(seen, minute, terminate_at):
    return changed(seen, claim=claim(deleted=minute, terminate_at=terminate_at))


def test_a_karpenter_node_goes_by_its_nodeclaim():
    assert step(DOWN) == Act(RemovalAction.DELETE_CLAIM, at(55))


def test_its_instance_is_terminated_ten_minutes_later_and_not_at_nine():
    ours = removal(RemovalAction.DELETE_CLAIM)
    assert step(deleted(DOWN, 45, 45), 54, ours) == Wait(BlockedBy.UNDER_WAY, at(55))
    assert step(deleted(DOWN, 45, 45), 55, ours) == TERMINATE


def test_karpenters_own_deletion_counts_as_the_first_action():
    assert step(deleted(DOWN, 36, 36)) == Wait(BlockedBy.UNDER_WAY, at(46))
    assert step(deleted(DOWN, 35, 35)) == TERMINATE
    assert step(deleted(DOWN, 35, None)) == TERMINATE


@pytest.mark.parametrize("terminate_at", [None, 24 * 60])
def test_a_deletion_whose_drain_has_no_bound_gets_one(terminate_at):
    assert step(deleted(DOWN, 40, terminate_at)) == Act(RemovalAction.DELETE_CLAIM, at(50))


def test_a_timestamp_without_a_deletion_is_no_action():
    assert step(deleted(DOWN, None, 0)) == Act(RemovalAction.DELETE_CLAIM, at(55))


def test_a_deletion_that_the_api_refused_is_tried_again_and_then_passed_over():
    refused = removal(RemovalAction.DELETE_CLAIM, done=False)
    assert step(DOWN, 50, refused) == Act(RemovalAction.DELETE_CLAIM, at(55))
    assert step(DOWN, 60, refused) == TERMINATE


def test_a_node_with_no_nodeclaim_is_terminated_and_again_if_it_runs_on():
    assert step(PLAIN) == TERMINATE
    assert step(PLAIN, 54, removal(RemovalAction.TERMINATE)) == Wait(BlockedBy.UNDER_WAY, at(55))
    assert step(PLAIN, 55, removal(RemovalAction.TERMINATE)) == TERMINATE
    assert step(PLAIN, 46, removal(RemovalAction.TERMINATE, done=False)) == TERMINATE


def test_auto_mode_is_never_terminated_and_no_termination_is_promised():
    assert step(AUTO) == Act(RemovalAction.DELETE_CLAIM)
    assert step(deleted(AUTO, 40, 40)) == Wait(BlockedBy.UNDER_WAY)
    assert step(deleted(AUTO, 30, 30)) == Wait(BlockedBy.AUTO_MODE)
    assert step(changed(AUTO, claim=None)) == Wait(BlockedBy.AUTO_MODE)


def test_auto_modes_day_long_drain_is_cut_short():
    assert step(deleted(AUTO, 10, 24 * 60)).action is RemovalAction.DELETE_CLAIM


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"kubernetes.io/cluster/other": "owned"},
        {"kubernetes.io/cluster/prod": "shared"},
        {"eks:cluster-name": "prod2"},
        {"kubernetes.io/cluster/prod": "owned", "aws:eks:cluster-name": "staging"},
        {"eks:cluster-name": "prod", "eks:eks-cluster-name": "staging"},
    ],
)
@pytest.mark.parametrize("seen", [DOWN, PLAIN, PLAIN_DEGRADED])
def test_nothing_is_done_to_an_instance_that_is_not_tagged_as_ours(seen, tags):
    assert step(changed(seen, instance=instance(tags=tags))).reason is BlockedBy.UNTAGGED


@pytest.mark.parametrize(
    ("key", "allowed"), [("eks:cluster-name", True), ("aws:eks:cluster-name", True), ("eks:eks-cluster-name", False)]
)
def test_the_code_terminates_by_the_tags_that_iam_does(key, allowed):
    assert (step(changed(PLAIN, instance=instance(tags={key: "prod"}))) == TERMINATE) is allowed


@pytest.mark.parametrize("seen", [DOWN, PLAIN, AUTO, DEGRADED, deleted(DOWN, 30, 30)])
def test_no_step_is_taken_without_the_instance(seen):
    assert step(changed(seen, instance=None)) == Wait(BlockedBy.EC2_UNREADABLE)


def test_a_node_whose_nodeclaim_cannot_be_listed_is_not_taken_to_have_none():
    assert step(changed(DOWN, claim=None, claim_unknown=True)) == Wait(BlockedBy.NODECLAIMS_UNREADABLE)


def test_a_ready_node_drains_first_and_the_ten_minutes_count_from_then():
    ours = removal(RemovalAction.DELETE_CLAIM, drain_until=55)
    assert step(DEGRADED) == Act(RemovalAction.DELETE_CLAIM, at(65))
    assert step(deleted(DEGRADED, 45, 55), 64, ours) == Wait(BlockedBy.UNDER_WAY, at(65))
    assert step(deleted(DEGRADED, 45, 55), 65, ours) == TERMINATE


def test_a_ready_node_in_a_long_graceful_drain_still_gets_its_grace():
    assert step(deleted(DEGRADED, 0, None)) == Act(RemovalAction.DELETE_CLAIM, at(65))
    assert step(deleted(DEGRADED, 0, 24 * 60)) == Act(RemovalAction.DELETE_CLAIM, at(65))
    assert step(deleted(DEGRADED, 10, 10)) == TERMINATE


def test_a_ready_node_with_no_nodeclaim_is_cordoned_and_terminated_after_the_grace():
    ours = removal(RemovalAction.CORDON, drain_until=55)
    assert step(PLAIN_DEGRADED) == Act(RemovalAction.CORDON, at(55))
    assert step(PLAIN_DEGRADED, 54, ours) == Wait(BlockedBy.DRAINING, at(55))
    assert step(PLAIN_DEGRADED, 55, ours) == TERMINATE
    assert step(PLAIN_DEGRADED, drain_grace="0m") == TERMINATE


@pytest.mark.parametrize(
    ("seen", "state", "expected"),
    [
        (DOWN, InstanceState.GONE, True),
        (DOWN, InstanceState.SHUTTING_DOWN, False),
        (DOWN, InstanceState.STOPPED, False),
        (machine(ready="True"), InstanceState.GONE, False),
        (machine(deleting=True), InstanceState.GONE, True),
        (machine(ready=None, legible=False), InstanceState.GONE, False),
        (changed(DOWN, node=None), InstanceState.GONE, False),
    ],
)
def test_a_node_object_is_left_over_only_once_its_instance_is_gone(seen, state, expected):
    assert is_leftover(changed(seen, instance=instance(state=state))) is expected


def intent(rung, seen, minute, ours=None):
    incident = Incident(opened_at=at(45), due_at=at(minute))
    return removal_record_for(rung, seen, watch((0, seen), until=0), ours, incident, policy(), at(minute + 1))


def test_a_later_action_keeps_what_the_first_wrote_down():
    first = intent(RemovalAction.CORDON, PLAIN_DEGRADED, 45)
    assert (first.incident, first.failed_since, first.started, first.drain_until) == (
        "20261209-0259",
        at(0),
        at(46),
        at(56),
    )
    assert (first.round, first.cordoned, first.finding, first.done) == (at(45), True, "degraded", False)
    first = changed(first, done=True, failed_since=at(-5))
    assert intent(RemovalAction.TERMINATE, PLAIN, 60, first) == changed(
        first,
        identity=watch((0, PLAIN), until=0).identity,
        rung=RemovalAction.TERMINATE,
        round=at(60),
        at=at(61),
        done=False,
        was_overdue=True,
    )


def test_a_cordon_is_ours_only_if_we_set_it():
    theirs = changed(PLAIN_DEGRADED, node=changed(PLAIN_DEGRADED.node, cordoned=True))
    assert not intent(RemovalAction.CORDON, theirs, 45).cordoned
    assert not intent(RemovalAction.TERMINATE, PLAIN, 60, intent(RemovalAction.TERMINATE, PLAIN, 45)).cordoned
    assert intent(RemovalAction.TERMINATE, PLAIN, 45).finding == "down"


def test_the_grace_starts_only_with_an_action_that_worked():
    assert step(PLAIN_DEGRADED, 60, removal(RemovalAction.CORDON, drain_until=55, done=False)) == Act(
        RemovalAction.CORDON, at(70)
    )
    assert step(PLAIN_DEGRADED, 61, removal(RemovalAction.TERMINATE, 60, drain_until=55, done=False)) == TERMINATE


def test_a_node_that_we_could_not_terminate_is_not_cordoned():
    assert step(changed(PLAIN_DEGRADED, instance=None)) == Wait(BlockedBy.EC2_UNREADABLE)


WELL, NO_NODE = machine(ready="True"), changed(DOWN, node=None)


@pytest.mark.parametrize(
    ("spells", "continues"),
    [
        ([(0, DOWN), (50, WELL), (51, machine(since=51))], True),
        ([(0, DOWN), (46, WELL), (56, machine(since=56))], False),
        ([(0, DOWN), (50, NO_NODE)], True),
        ([(0, DOWN), (50, WELL), (51, NO_NODE)], False),
        ([(0, DEGRADED), (50, WELL), (51, DEGRADED)], True),
        ([(0, DEGRADED), (50, NO_NODE)], True),
        ([(0, DEGRADED), (50, WELL), (51, NO_NODE)], False),
        ([(0, DEGRADED), (50, NO_NODE), (52, WELL), (54, NO_NODE)], False),
        ([(0, DEGRADED), (50, None), (55, NO_NODE)], False),
        ([(0, DEGRADED), (50, machine(since=50))], False),
    ],
)
def test_a_removal_lasts_through_a_flap_and_ends_when_its_node_recovers(spells, continues):
    rules = policy(remove=["down", "degraded"])
    ours = removal(RemovalAction.CORDON, finding=watch(spells[0], until=0).finding)
    assert ours.continues(watch(*spells, until=60, settings=rules)) is continues


def test_a_removal_continues_a_failure_that_began_at_its_very_start():
    assert removal(RemovalAction.DELETE_CLAIM).continues(watch((45, machine(since=45)), until=45))


def test_our_own_earlier_cordon_is_still_ours():
    ours = changed(PLAIN_DEGRADED.node, cordoned=True, annotations={"gpu-backstop/cordoned-for": "removal"})
    assert intent(RemovalAction.CORDON, changed(PLAIN_DEGRADED, node=ours), 45).cordoned


def test_a_nodeclaim_is_not_deleted_while_a_termination_is_under_way():
    terminated = changed(removal(RemovalAction.TERMINATE, 60), drain_until=at(45))
    assert step(DOWN, 64, terminated) == Wait(BlockedBy.UNDER_WAY, at(70))
