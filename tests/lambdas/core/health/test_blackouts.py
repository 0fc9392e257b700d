import pytest

from gpu_backstop.core.fleet.model import InstanceState, Machine
from gpu_backstop.core.health.blackouts import Blackout, find_blackouts, widest
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.scanning import after_scan
from tests.lambdas.core.builders import at, changed, cpu_node, instance, instance_id, machine, policy, probed, scan

WELL = machine(7, "True")
READY = [machine(number, "True") for number in range(100, 120)]
SMALL = {"kubernetes.io/cluster/prod": "owned", "karpenter.sh/nodepool": "small"}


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
    assert sum(record.in_blackout for record in state.failed) == marked


def test_a_node_stays_part_of_it_until_it_has_recovered():
    well = [machine(number, "True") for number in range(1, 7)]

    def after_being_well_for(minutes):
        return after(silent(range(1, 7)), *[well] * minutes, [*silent((1,), minutes + 1), *well[1:]]).failed[0]

    assert after_being_well_for(9).in_blackout
    assert not after_being_well_for(10).in_blackout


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
    assert after_scan(state, snapshot, policy(), at(1)).probe.blackouts == ()


def down(count, **fields):
    return [machine(number, **fields) for number in range(1, 1 + count)]


def dark(machines):
    return widest(list(find_blackouts(*scan(machines, 10), (), at(10))))


def test_a_blackout_takes_80_percent_and_two_nodes():
    assert dark(down(8) + READY[:2]) == [Blackout("the cluster", 8, 10, at(0))]
    assert dark(down(2)) == [Blackout("the cluster", 2, 2, at(0))]
    assert dark(down(7) + READY[:2]) == []
    assert dark(down(1)) == []


def test_nodes_that_report_their_trouble_count():
    assert dark(down(8, ready="False")) == [Blackout("the cluster", 8, 8, at(0))]


@pytest.mark.parametrize("before", ["True", "Unknown"])
def test_nodes_whose_node_has_vanished_count(before):
    pair = [machine(number, before, pool="small") for number in (1, 2)]
    vanished = [changed(one, node=None, instance=changed(one.instance, type="p5.48xlarge", tags=SMALL)) for one in pair]
    state = after(READY, pair + READY, vanished + READY)
    assert [(one.where, one.silent, one.running) for one in state.probe.blackouts] == [("pool small", 2, 2)]
    assert [record.in_blackout for record in state.failed] == [True, True]


def test_nodes_that_have_never_been_ready_count_on_neither_side():
    booting = [changed(machine(n, "False", created=at(0)), instance=instance(n, launched=-1)) for n in range(10, 20)]
    assert dark(booting) == []
    assert dark(booting + down(2)) == [Blackout("the cluster", 2, 2, at(0))]
    assert dark(booting + down(2) + READY[:1]) == []


def test_one_zone_or_one_pool_can_go_dark():
    assert dark(down(5, zone="us-east-1b") + READY) == [Blackout("zone us-east-1b", 5, 5, at(0))]
    assert dark(down(5, pool="small") + READY) == [Blackout("pool small", 5, 5, at(0))]


def test_cpu_nodes_count():
    cpus = [Machine(instance_id(number), cpu_node(number, "Unknown")) for number in (7, 8, 9)]
    assert dark(down(2) + cpus) == [Blackout("the cluster", 5, 5, at(0))]


def test_nodes_whose_instances_are_off_do_not():
    off = [changed(machine(number), instance=instance(number, InstanceState.STOPPED)) for number in (7, 8, 9)]
    assert dark(down(1) + off) == []
    assert dark(down(5) + off) == [Blackout("the cluster", 5, 5, at(0))]


def test_a_stopped_instance_with_no_node_changes_no_count():
    assert dark([*down(5), Machine(instance_id(9), instance=instance(9, InstanceState.STOPPED))]) == [
        Blackout("the cluster", 5, 5, at(0))
    ]


def test_a_dead_node_that_an_instance_has_left_behind_is_not_counted_as_answering():
    twice = [machine(9, "True"), machine(9, name="old", uid="old")]
    assert dark(down(4) + twice) == [Blackout("the cluster", 4, 5, at(0))]


def test_just_under_80_percent_is_no_blackout():
    assert dark(down(79) + READY) == []
