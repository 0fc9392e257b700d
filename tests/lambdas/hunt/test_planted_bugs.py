"""The hunt can fail: each of these bugs, planted in the product, is found by the oracle."""

from dataclasses import replace
from datetime import timedelta

import pytest

from gpu_backstop import brake_check
from gpu_backstop.core.health import records
from gpu_backstop.core.removal import plan, steps
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.round import remover, run
from gpu_backstop.scan import FreshRead
from testing.hunt.histories import play
from testing.hunt.oracle import Broken


def stale_look(backstop, scan, record):
    return FreshRead(scan.snapshot.machines[record.key], record, None)


def planning(**wrong):
    return lambda *arguments: replace(plan.plan_round(*arguments), **wrong)


BUGS = {
    "holds are ignored": (records, "holds_of", lambda *_: ()),
    "the pause is ignored": (brake_check.BrakeCheck, "is_paused", lambda _: False),
    "the cluster's tag is not checked": (steps, "carries_any", lambda *_: True),
    "the breaker guards nothing": (brake_check, "is_guarded", lambda *_: False),
    "there is no fresh read": (remover, "reread", stale_look),
    "the second rung comes early": (steps, "ESCALATE_AFTER", timedelta(minutes=2)),
    "the second rung never comes": (steps, "ESCALATE_AFTER", timedelta(days=1)),
    "the incident never closes": (run, "plan_round", planning(clean=False)),
    "the incident closes at once": (run, "plan_round", planning(clean=True)),
    "rounds drift": (Incident, "next_round_at", lambda _, policy, now: now + policy.repeat_every * 1.2),
}


@pytest.mark.parametrize(("owner", "name", "bug"), BUGS.values(), ids=BUGS)
def test_a_planted_bug_is_found(monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(Broken):
        all(play(seed, lambdas=True) for seed in range(1000))
