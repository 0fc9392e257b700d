"""Each expected figure follows from the rules on paper. An instance stops one minute after its deletion."""

from random import Random

import pytest

from benchmarks.replay.backstop import CLUSTER, Backstop
from benchmarks.replay.contest import Guard, Score, score
from benchmarks.replay.pool import live_through
from benchmarks.replay.rivals import CountAlarm, Expiry, Person, Repair
from benchmarks.replay.trace import DAY, Fault
from gpu_backstop.core.policy import Policy

POLICY = Policy(cluster=CLUSTER)


def outcome(faults, guard=Guard.NOTHING, *, repair=False, size=4, policy=POLICY):
    return score([faults], size, repair=repair, guard=guard, policy=policy)


def down_together(count, minutes=600):
    return [Fault(0, minutes, server) for server in range(count)]


@pytest.mark.parametrize(
    ("repair", "guard", "minutes", "removed", "mails"),
    [
        (False, Guard.NOTHING, 2 * DAY, 0, 0),
        (False, Guard.PERSON, DAY + 1, 1, 0),
        (False, Guard.COUNT_ALARM, 46, 1, 1),
        (False, Guard.BACKSTOP, 46, 1, 2),
        *((True, guard, 31, 1, 0) for guard in Guard),
    ],
)
def test_one_node_down_for_two_days(repair, guard, minutes, removed, mails):
    assert outcome([Fault(0, 2 * DAY, 0)], guard, repair=repair) == Score(minutes, minutes, removed, 0, mails)


@pytest.mark.parametrize(("size", "down", "each"), [(4, 1, 31), (4, 2, 600), (16, 4, 31), (16, 5, 600)])
def test_repair_stops_above_a_fifth_of_the_pool_rounded_up(size, down, each):
    assert outcome(down_together(down), repair=True, size=size).billed_minutes == down * each


def test_repair_resumes_when_a_recovery_unblocks_it():
    assert outcome([Fault(0, 600, 0), Fault(10, 100, 1)], repair=True) == Score(101 + 90, 101, 1, 0, 0)


def test_the_backstop_removes_what_repair_is_blocked_on_and_gives_the_all_clear():
    pool = live_through(down_together(3), 5, [Repair(), Backstop(POLICY)])
    assert [(bill.minutes, bill.removed_by) for bill in pool.bills] == [(46, "gpu-backstop")] * 3
    assert pool.mails == [45, 60]


def test_expiry_ends_a_bill_that_nothing_else_does():
    # The instance in place 0 is a day old at minute 0. It is renewed on day 29 and again on day 59.
    assert outcome([Fault(40 * DAY, 200 * DAY, 0)]).billed_minutes == 19 * DAY + 1


@pytest.mark.parametrize(("minutes", "removed", "early"), [(30, 0, 0), (31, 1, 1), (45, 1, 1), (46, 1, 0)])
def test_a_removal_is_early_if_the_fault_would_have_lasted_45_minutes_at_most(minutes, removed, early):
    result = outcome([Fault(0, minutes, 0)], repair=True)
    assert (result.removed, result.removed_early) == (removed, early)


def test_a_node_that_recovers_after_the_alarm_and_before_the_round_costs_no_mail():
    assert outcome([Fault(0, 44, 0)], Guard.BACKSTOP) == Score(44, 44, 0, 0, 0)


def test_short_faults_that_overlap_trip_the_count_alarm_but_not_the_backstop():
    relay = [Fault(0, 25, 0), Fault(20, 44, 1), Fault(43, 60, 2)]
    assert outcome(relay, Guard.COUNT_ALARM) == Score(25 + 24 + 3, 25, 1, 1, 1)
    assert outcome(relay, Guard.BACKSTOP) == Score(25 + 24 + 17, 25, 0, 0, 0)


def test_the_count_alarm_repeats_while_any_node_is_down():
    assert live_through([Fault(0, 600, 0), Fault(46, 600, 1)], 4, [CountAlarm()]).mails == [45, 60]


def test_settle_takes_a_short_fault_along_with_an_overdue_one():
    faults = [Fault(0, 600, 0), Fault(40, 55, 1)]
    assert outcome(faults, Guard.BACKSTOP) == Score(46 + 6, 46, 2, 1, 2)
    patient = Policy(cluster=CLUSTER, settle="45m")
    assert outcome(faults, Guard.BACKSTOP, policy=patient) == Score(46 + 15, 46, 1, 0, 2)


def test_only_the_backstop_adds_up_a_flapping_node():
    flaps = [Fault(0, 25, 0), Fault(30, 55, 0)]
    assert outcome(flaps, Guard.COUNT_ALARM, repair=True) == Score(50, 25, 0, 0, 0)
    assert outcome(flaps, Guard.BACKSTOP, repair=True) == Score(25 + 21, 25, 1, 1, 2)


def test_overlapping_faults_of_one_server_bill_once_and_one_of_no_length_not_at_all():
    faults = [Fault(0, 100, 0), Fault(20, 30, 0), Fault(100, 150, 0), Fault(500, 500, 0)]
    assert outcome(faults) == Score(150, 150, 0, 0, 0)


def test_a_replacement_is_rid_of_the_old_fault_and_meets_the_later_ones():
    assert outcome([Fault(0, 600, 0), Fault(100, 110, 0)], repair=True).billed_minutes == 31 + 10


def test_the_backstop_tells_of_a_blackout_after_ten_minutes():
    assert live_through(down_together(5), 5, [Backstop(POLICY)]).mails == [10, 45, 60]


class Insomniac:
    def act(self, pool, now):
        return [now + 1] if now < 2500 else []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("repair", [[], [Repair()]])
@pytest.mark.parametrize("guard", [Person, CountAlarm, lambda: Backstop(POLICY)])
def test_skipping_idle_minutes_changes_nothing(guard, repair, seed):
    chance = Random(seed)
    starts = [burst + chance.randrange(80) for burst in (0, 400, 900) for _ in range(7)]
    faults = [Fault(start, start + chance.choice([3, 20, 44, 90, 1500]), chance.randrange(5)) for start in starts]
    skipping = live_through(faults, 5, [Expiry(), *repair, guard()])
    plodding = live_through(faults, 5, [Expiry(), *repair, guard(), Insomniac()])
    assert skipping.bills
    assert (skipping.bills, skipping.mails) == (plodding.bills, plodding.mails)
