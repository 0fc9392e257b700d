from dataclasses import replace

import pytest

from gpu_backstop.core.failures.failure import Ending, Failure, WouldRemove
from gpu_backstop.core.policy import Finding
from gpu_backstop_cli.report.period import ALL_TIME
from gpu_backstop_cli.report.scorecard import Scorecard
from tests.lambdas.core.builders import at, minutes


def failure(began, until):
    return Failure("i-1", "n", "p", "t", Finding.DOWN, at(began), at(until), minutes(until - began), Ending.GONE, 1, "")


@pytest.mark.parametrize(("first_ends", "needs_settle"), [(150, True), (50, False)])
def test_failures_before_the_dry_run_are_not_kept_and_still_count_as_overlapping(first_ends, needs_settle):
    removal = WouldRemove(at(145), minutes(45), was_overdue=True, was_dead=False, usd_after=1)
    recovered = replace(failure(100, 160), outcome=Ending.RECOVERED, would_remove=removal)
    failures = [failure(0, first_ends), *(failure(minute, minute + 1) for minute in range(1, 90)), recovered]
    scorecard = Scorecard(ALL_TIME)
    list(scorecard.noting(failures, are_entries_in_order=True))
    [pool] = scorecard.as_json()["pools"]
    assert (len(scorecard.spans), "settle" in pool["would_have_kept"][0]) == (2, needs_settle)
