"""The hunt can fail: the soak's own histories find each of these bugs, planted in the product."""

from datetime import timedelta

import pytest

from gpu_backstop import brake_check
from gpu_backstop.core.health import records
from gpu_backstop.core.removal import escalation
from gpu_backstop.core.removal.brakes import Brakes
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.round import remover
from gpu_backstop.scan import FreshRead
from testing.hunt.histories import play
from testing.hunt.oracle import Broken


def stale_read(backstop, scan, record):
    return FreshRead(scan.snapshot.machines[record.key], record, None)


BUGS = {
    "holds are ignored": (records, "holds_of", lambda *_: ()),
    "the pause is ignored": (Brakes, "is_paused", lambda *_: False),
    "the cluster's tag is not checked": (escalation, "is_member", lambda *_: True),
    "the breaker guards nothing": (brake_check, "is_guarded", lambda *_: False),
    "there is no fresh read": (remover, "reread", stale_read),
    "the second step comes early": (escalation, "ESCALATE_AFTER", timedelta(minutes=2)),
    "the second step never comes": (escalation, "ESCALATE_AFTER", timedelta(days=1)),
    "the incident never closes": (Plan, "is_over", False),
    "the incident closes at once": (Plan, "is_over", True),
    "rounds drift": (Incident, "next_round_at", lambda _, policy, now: now + policy.repeat_every * 1.2),
}


@pytest.mark.parametrize(("owner", "name", "bug"), BUGS.values(), ids=BUGS)
def test_a_planted_bug_is_found(monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(Broken):
        all(map(play, range(1000)))
