"""The hunt can fail: the soak's own histories find each planted bug."""

import json
from functools import cache
from pathlib import Path

import pytest

from testing.hunt.histories import play
from testing.hunt.planted_bugs import BUGS, find

SEEDS = json.loads(Path(__file__).with_name("planted-bug-seeds.json").read_text())
STALE = (
    "Find the seeds anew: python -m benchmarks.soak --planted-bugs --seeds tests/lambdas/hunt/planted-bug-seeds.json"
)

play_once = cache(play)  # many bugs share a history


def case(name):
    """`make test` takes the bugs that the first five histories find, and any that has no seed yet."""
    seed = SEEDS.get(name, 0)
    marks = [pytest.mark.xdist_group(f"history-{seed}"), *([pytest.mark.slow] if seed >= 5 else [])]
    return pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", [*map(case, BUGS)])
def test_a_planted_bug_is_found(name):
    assert name in SEEDS, STALE
    assert find(name, [SEEDS[name]]), STALE
    play_once(SEEDS[name])  # the same history breaks no promise without the bug
