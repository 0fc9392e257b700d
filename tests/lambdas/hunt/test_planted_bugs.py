"""The hunt can fail: the soak's own histories find each planted bug."""

import json
from pathlib import Path

import pytest

from testing.hunt.histories import play
from testing.hunt.planted_bugs import BUGS, find

SEEDS = json.loads(Path(__file__).with_name("planted-bug-seeds.json").read_text())
STALE = (
    "Find the seeds anew: python -m benchmarks.soak --planted-bugs --seeds tests/lambdas/hunt/planted-bug-seeds.json"
)


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name):
    assert name in SEEDS, STALE
    assert find(name, [SEEDS[name]]), STALE
    play(SEEDS[name])  # the same history breaks no promise without the bug
