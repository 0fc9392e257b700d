import pytest

from gpu_backstop.core.fleet.model import InstanceState
from gpu_backstop.core.ledger_state import LedgerState
from tests.lambdas.core.builders import at, changed, instance, machine, policy, probed, scan

WELL = machine(7, "True")


def after(*fleets):
    """A probe each minute from minute 0."""
    state = LedgerState()
    for minute, fleet in enumerate(fleets):
        state = probed(state, fleet, minute)
    return state


def silent(numbers, since=0):
    return [machine(number, since=since) for number in numbers]


def removed(numbers):
    return [changed(machine(number), instance=instance(number, InstanceState.SHUTTING_DOWN)) for number in numbers]


def test_removing_silent_nodes_does_not_end_a_blackout():
    state = after([*silent(range(1, 7)), WELL], [*removed(range(1, 5)), *silent((5, 6)), WELL], [*silent((6,)), WELL])
    assert {(dark.silent, dark.running, dark.since) for dark in state.probe.blackouts} == {(1, 2, at(0))}


@pytest.mark.parametrize("then", [[WELL], [*silent((6,)), machine(5, "True"), WELL]], ids=["none left", "one answers"])
def test_it_ends_when_no_silent_node_is_left_or_more_nodes_answer(then):
    assert after([*silent(range(1, 7)), WELL], [*silent((5, 6)), WELL], then).probe.blackouts == ()


@pytest.mark.parametrize(("before", "marked"), [(10, 6), (11, 5)])
def test_a_node_that_was_silent_long_before_it_did_not_go_with_it(before, marked):
    first = [*silent((1,)), *(machine(number, "True") for number in range(2, 7))]
    state = after(*[first] * before, [*silent((1,)), *silent(range(2, 7), before)])
    assert sum(record.clock.in_blackout for record in state.failed) == marked


def test_a_node_stays_marked_after_the_blackout_until_it_answers():
    others = [machine(number, "True") for number in range(2, 7)]
    assert after(silent(range(1, 7)), [*silent((1,)), *others]).failed[0].clock.in_blackout
    [again] = after(silent(range(1, 7)), [machine(1, "True"), *others], [*silent((1,), 2), *others]).failed
    assert not again.clock.in_blackout


def test_nodes_with_no_pool_or_zone_are_no_place_of_their_own():
    def plain(number, ready):
        return machine(number, ready, pool="", zone="")

    stopped = changed(plain(6, "Unknown"), instance=instance(6, InstanceState.STOPPED))
    fleet = [*(plain(n, "Unknown") for n in range(1, 6)), stopped, *(plain(n, "True") for n in range(7, 30))]
    assert after(fleet).probe.blackouts == ()


def test_stopped_instances_make_no_blackout_while_ec2_cannot_be_read():
    stopped = [changed(machine(n), instance=instance(n, InstanceState.STOPPED)) for n in range(1, 7)]
    state = after(stopped)
    snapshot, _ = scan([changed(one, instance=None) for one in stopped], 1, records=state.records, ec2_error="down")
    assert state.after_scan(snapshot, policy(), at(1)).probe.blackouts == ()
