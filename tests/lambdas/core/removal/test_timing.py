"""One node's removal time, after a probe each minute."""

import pytest

from gpu_backstop.core.health.clocks import Doubt
from gpu_backstop.core.health.signs_of_life import SignsOfLife, Verdict
from gpu_backstop.core.ledger_state import LedgerState, ProbeState
from gpu_backstop.core.removal.doubt import Warned
from gpu_backstop.core.removal.eligibility import NEVER
from gpu_backstop.core.removal.progress import Reboot
from gpu_backstop.core.removal.timing import Circumstances, DueFor, KeptFor, removal_time
from tests.lambdas.core.builders import (
    at,
    changed,
    degraded,
    instance,
    instance_id,
    machine,
    minutes,
    policy,
    probed,
)

DOWN, UP = machine(), machine(ready="True")
NEIGHBOURS = [machine(number, "True") for number in (2, 3)]
WORKING = SignsOfLife(Verdict.WORKING, "", was_busy=True)
DEAD = SignsOfLife(Verdict.DEAD, "")
RESERVED = changed(DOWN, instance=instance(reserved=True))
ENDLESS = machine(annotations={"karpenter.sh/do-not-repair": "true"})
HELD_UNTIL_600 = machine(annotations={"gpu-backstop/hold-until": "2026-12-09T12:14:00Z"})


def goes(spells, now, settings=None, neighbours=NEIGHBOURS, **given):
    """The minute, and the reason. `spells` are by the minute at which each begins; None is blindness."""
    rules, state, seen = policy(**settings or {}), LedgerState(ProbeState(last_seen=at(-1))), UP
    for minute in range(now + 1):
        if seen := spells.get(minute, seen):
            state = probed(state, [seen, *neighbours], minute, rules)
    time = removal_time(state.records[instance_id(1)], Circumstances(**given), rules, at(now))
    return None if time.at == NEVER else (time.at - at(0)) / minutes(1), time.reason


def test_a_plainly_dead_node_goes_at_45():
    assert goes({0: DOWN}, 45, is_open=True) == (45, DueFor.OVERDUE)


def test_a_timed_hold_needs_no_warning_whether_it_runs_out_or_is_released():
    assert goes({0: HELD_UNTIL_600}, 50) == (600, DueFor.EXEMPTION_ENDS)
    assert goes({0: HELD_UNTIL_600, 70: DOWN}, 71) == (70, DueFor.EXEMPTION_ENDS)


# Going along


def test_a_node_goes_along_for_an_hour_after_a_step_in_its_pool():
    young = {70: machine(since=70)}
    assert goes(young, 74, is_open=True, last_step=at(15)) == (75, DueFor.GOING_ALONG)
    assert goes(young, 75, is_open=True, last_step=at(15)) == (100, DueFor.LONG_WAIT)
    assert goes(young, 75, is_open=True) == (100, DueFor.LONG_WAIT)
    assert goes(young, 75) == (115, DueFor.OVERDUE)


@pytest.mark.parametrize(
    ("seen", "signs"),
    [
        (machine(cordoned=True), None),
        (RESERVED, None),
        (changed(machine(ready="False", created=at(0)), instance=instance(launched=-1)), None),
        (DOWN, SignsOfLife(Verdict.UNKNOWN, "", was_busy=True)),
    ],
    ids=["cordoned", "reserved", "never Ready", "busy"],
)
def test_some_get_the_long_wait_all_the_same(seen, signs):
    assert goes({0: seen}, 25, is_open=True, last_step=at(25), signs=signs) == (30, DueFor.LONG_WAIT)


def test_so_does_a_node_of_a_blackout():
    given = {"is_open": True, "last_step": at(25), "warned": Warned(at(10))}
    assert goes({0: DOWN}, 25, neighbours=[machine(2)], **given) == (30, DueFor.LONG_WAIT)


def test_the_long_wait_is_never_shorter_than_settle():
    assert goes({0: DOWN}, 1, {"repeat_every": "1h"}, is_open=True) == (5, DueFor.LONG_WAIT)


# Doubt

DOUBTS = {
    Doubt.GAP: {0: DOWN, 10: None, 100: DOWN},
    Doubt.EXEMPTION: {0: DOWN, 10: ENDLESS, 100: DOWN},
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_node_in_doubt_goes_a_round_after_a_mail_has_given_its_time(doubt):
    assert goes(DOUBTS[doubt], 130) == (145, doubt)
    assert goes(DOUBTS[doubt], 130, warned=Warned(at(101))) == (116, doubt)


@pytest.mark.parametrize("doubt", DOUBTS)
@pytest.mark.parametrize("warned", [Warned(at(9)), Warned(at(101), in_dry_run=True)], ids=["too old", "a dry run's"])
def test_some_warnings_do_not_count(doubt, warned):
    assert goes(DOUBTS[doubt], 130, warned=warned) == (145, doubt)


def test_a_dry_run_goes_by_its_own_warnings():
    assert goes(DOUBTS[Doubt.GAP], 130, {"dry_run": True}, warned=Warned(at(101), in_dry_run=True))[0] == 116


@pytest.mark.parametrize(("sees_again", "expected"), [(14, (45, DueFor.OVERDUE)), (15, (60, Doubt.GAP))])
def test_only_a_gap_of_over_five_minutes_is_doubt(sees_again, expected):
    assert goes({0: DOWN, 10: None, sees_again: DOWN}, 45) == expected


def test_a_blackouts_notice_at_minute_10_keeps_the_removal_at_45():
    assert goes({0: DOWN}, 45, neighbours=[machine(2)]) == (60, Doubt.BLACKOUT)
    assert goes({0: DOWN}, 45, neighbours=[machine(2)], warned=Warned(at(10))) == (45, DueFor.OVERDUE)


@pytest.mark.parametrize("warned", [None, Warned(at(10))])
def test_a_blip_after_a_recovery_has_to_last_for_settle(warned):
    spells = {0: DOWN, 2: UP, 3: machine(since=3), 45: UP, 52: machine(since=52)}
    assert goes(spells, 54, warned=warned) == (57, Doubt.RELAPSE)


def test_one_warning_serves_all_the_flaps_that_follow():
    flaps = {minute: UP if minute % 4 == 3 else machine(since=minute - minute % 4) for minute in range(80)}
    assert goes(flaps, 77) == (81, Doubt.RELAPSE)
    assert goes(flaps, 77, warned=Warned(at(61)))[0] <= 77


def test_power_that_cannot_be_fetched_is_doubt_unless_spare_working_is_off():
    unread = SignsOfLife(Verdict.UNKNOWN, "", power_unread_since=at(45))
    assert goes({0: DOWN}, 45, signs=unread, warned=Warned(at(10))) == (60, Doubt.POWER)
    assert goes({0: DOWN}, 60, signs=unread, warned=Warned(at(45))) == (60, Doubt.POWER)
    assert goes({0: DOWN}, 45, {"spare_working": "0m"}, signs=unread) == (45, DueFor.OVERDUE)


@pytest.mark.parametrize(("warn_after", "warned"), [("10m", 11), ("30m", 31), ("44m", 44)])
def test_a_heads_up_that_comes_on_time_costs_no_time(warn_after, warned):
    assert goes({0: DOWN}, 45, {"warn_after": warn_after}, warned=Warned(at(warned))) == (45, DueFor.OVERDUE)
    late, reason = goes({0: DOWN}, 45, {"warn_after": warn_after})
    assert (45 < late <= 60, reason) == (True, KeptFor.WARN_AFTER)


# Working, rebooting, and only mailed


def test_a_working_node_is_kept_for_8_hours_once_it_is_overdue():
    assert goes({0: DOWN}, 45, signs=WORKING) == (525, KeptFor.WORKING)
    assert goes({0: HELD_UNTIL_600, 100: DOWN}, 101, signs=WORKING) == (580, KeptFor.WORKING)


def test_on_reserved_capacity_it_is_kept_for_good_unless_spare_working_is_off():
    assert goes({0: RESERVED}, 45, signs=WORKING) == (None, KeptFor.WORKING)
    assert goes({0: RESERVED}, 45, {"spare_working": "0m"}, signs=WORKING) == (45, DueFor.OVERDUE)


def test_a_reboot_gets_20_minutes():
    assert goes({0: DOWN}, 60, reboot=Reboot(None, at(45), at(45))) == (65, KeptFor.REBOOT)


@pytest.mark.parametrize(
    ("seen", "signs", "remove", "minute"),
    [
        (DOWN, DEAD, ["down"], 45),
        (DOWN, None, ["down"], None),
        (DOWN, SignsOfLife(Verdict.IDLE, ""), ["down"], None),
        (degraded(), None, ["down", "degraded"], 45),
        (degraded(), None, ["down"], None),
        (degraded(reason="DCGMHealthCode71"), DEAD, ["down", "degraded"], None),
    ],
)
def test_remove_dead_removes_only_a_dead_host_or_a_known_fault(seen, signs, remove, minute):
    assert goes({0: seen}, 45, {"action": "remove-dead", "remove": remove}, signs=signs)[0] == minute
