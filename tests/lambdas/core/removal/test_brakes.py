import math
from fractions import Fraction

import pytest

from gpu_backstop.core.fleet.model import Purpose
from gpu_backstop.core.health.records import Identity
from gpu_backstop.core.policy import BreakerPolicy
from gpu_backstop.core.removal.brakes import (
    Brakes,
    Breaker,
    CountedAction,
    Pause,
    Reset,
    admit,
    breaker_limit,
    is_guarded,
)
from gpu_backstop.core.removal.steps import BlockedBy
from tests.lambdas.core.builders import at, changed, degraded, instance, machine, policy, watch

DEFAULT = BreakerPolicy()


def ask(breaker, key, minute=0, fleet=10, what="removal", rules=DEFAULT):
    breaker = admit(breaker, key, CountedAction(what, at(minute)), fleet, rules)
    return breaker, breaker.has_admitted(key, what, rules, at(minute))


def after(keys, **options):
    breaker = Breaker()
    for key in keys:
        breaker, _ = ask(breaker, key, **options)
    return breaker


@pytest.mark.parametrize("percentage", [1, 7, 10, 50, 100])
def test_with_no_floor_and_no_ceiling_the_limit_is_nvsentinels(percentage):
    rules = BreakerPolicy(percentage=percentage, min_nodes=1, max_nodes=0)
    for fleet in range(1, 301):
        assert breaker_limit(rules, fleet) == math.ceil(Fraction(fleet * percentage, 100))


def test_exactly_the_limit_gets_through_in_fleets_of_1_to_300():
    for fleet in range(1, 301):
        limit = min(max(2, math.ceil(fleet / 2)), 10)
        breaker = after(map(str, range(min(fleet, 12))), fleet=fleet)
        assert len(breaker.actions) == min(limit, fleet)
        assert (breaker.tripped_at is not None) is (fleet >= limit)


@pytest.mark.parametrize("fleet", [1, 2, 3])
def test_one_fault_does_not_trip_a_small_cluster(fleet):
    assert after("a", fleet=fleet).tripped_at is None


def test_the_action_that_reaches_the_limit_happens_and_trips_it():
    assert after("abcd").tripped_at is None
    breaker, admitted = ask(after("abcd"), "e", minute=3)
    assert (admitted, breaker.tripped_at, breaker.limit) == (True, at(3), 5)
    assert ask(breaker, "f", minute=3) == (breaker, False)


def test_a_retry_of_the_action_that_tripped_it_still_gets_through():
    assert ask(after("abcde"), "e", minute=1) == (after("abcde"), True)

    def blocking(acted_on, key):
        record = changed(watch((0, degraded()), until=0), identity=Identity(key))
        return Brakes(None, after(acted_on)).blocking(record, Purpose.REMOVAL, policy(), at(1), started=False)

    assert [blocking("abcde", "e"), blocking("abcde", "f"), blocking("abcd", "f")] == [None, BlockedBy.BREAKER, None]


def test_a_node_counts_once_however_often_it_is_acted_on():
    breaker, admitted = ask(after("abcd", what="quarantine"), "a")
    assert (admitted, breaker.tripped_at, len(breaker.actions)) == (True, None, 4)


def test_tripped_it_does_not_remove_a_node_that_it_only_let_be_quarantined():
    assert not ask(after("abcde", what="quarantine"), "a")[1]


@pytest.mark.parametrize(("minute", "tripped"), [(59, True), (60, False)])
def test_actions_count_for_the_window(minute, tripped):
    assert (ask(after("abcd"), "e", minute)[0].tripped_at is not None) is tripped


def test_time_does_not_reset_it():
    assert not ask(after("abcde"), "f", minute=100_000)[1]
    assert not ask(after("abcde"), "e", minute=60)[1]


def test_a_fleet_that_shrank_below_the_count_trips_it_without_another_action():
    breaker, admitted = ask(after("abcd"), "e", fleet=8)
    assert (admitted, breaker.tripped_at) == (False, at(0))


def test_a_reset_forgets_the_count_and_ends_only_the_trip_that_it_names():
    tripped = after("abcde")
    reset = Reset("2026-12-09T02:14:00Z", "someone", "")
    assert tripped.after(reset) == Breaker()
    assert after("abcde", minute=90).after(reset).tripped_at == at(90)
    assert after("ab").after(reset) == after("ab")


@pytest.mark.parametrize(
    ("seen", "rules", "expected"),
    [
        (machine(), {}, False),
        (degraded(), {}, True),
        (changed(machine(), instance=instance(reserved=True)), {}, True),
        (changed(machine(labels={"karpenter.sh/capacity-type": "reserved"}), instance=None), {}, True),
        (machine(), {"guards": "all"}, True),
        (degraded(), {"enabled": False, "guards": "all"}, False),
    ],
)
def test_it_guards_what_may_be_working_and_what_saves_nothing(seen, rules, expected):
    assert is_guarded(watch((0, seen), until=0), BreakerPolicy(**rules)) is expected


def test_a_pause_ends_at_its_time_and_never_if_that_is_unreadable():
    assert Pause("2026-12-09T03:14:00Z").is_active(at(59))
    assert not Pause("2026-12-09T03:14:00Z").is_active(at(60))
    assert Pause("after lunch").is_active(at(100_000))


def test_it_stands_when_nobody_has_reset_it():
    assert after("abcde").after(None) == after("abcde")


def test_asking_again_does_not_make_an_action_count_for_longer():
    assert ask(after("a"), "a", minute=30) == (after("a"), True)
