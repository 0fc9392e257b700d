"""The hunt can fail: the soak's own histories find each planted bug."""

import json
from pathlib import Path

import pytest

from testing.hunt.histories import play
from testing.hunt.planted_bugs import BUGS, find

# Where to look first, as `python -m benchmarks.soak --planted-bugs` reports it. A stale seed only costs time.
SEEDS = json.loads(Path(__file__).with_name("planted-bug-seeds.json").read_text())


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name):
    found = find(name, [SEEDS.get(name, 0), *range(3000)])
    assert found
    play(found[0])  # the same history breaks no promise without the bug
