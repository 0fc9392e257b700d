"""A cap: our limit on a pool's launches, and whether the pool still has it."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

from gpu_backstop.core.fleet.pools import Limit, Pool, Quantity
from gpu_backstop.core.rules import Candidates

FIRST_TRIAL_AFTER = timedelta(hours=1)
WRITE_TAKES = timedelta(minutes=2)  # at most, with its retries
_MOST_DOUBLINGS = 3
_GONE_AFTER = timedelta(hours=1)  # one answer that lacks a pool proves nothing


class CapState(StrEnum):
    CAPPED = "capped"
    TRIAL = "trial"  # it may launch one node, or a group as many as it lacks
    LIFTED = "lifted"
    REVERTED = "reverted"  # someone else changed the limit, and it is theirs again


@dataclass(frozen=True, slots=True)
class Cap:
    """Each change is written to the ledger before it is made, so the pool shows either it or the one it `replaces`."""

    pool: str
    target: str  # the NodePool's or the group's own name
    limit: Limit
    before: Quantity | None
    value: Quantity | None
    state: CapState
    since: datetime  # when it was first capped
    at: datetime  # when this state began
    incident: str
    rules: Candidates = None
    trials: int = 0
    tried_at: datetime | None = None  # when the latest began
    reason: str = ""  # why it was lifted
    missing_since: datetime | None = None  # since when no read has found the pool
    done: bool = False
    replaces: "Cap | None" = None

    @property
    def is_active(self) -> bool:
        return self.state in (CapState.CAPPED, CapState.TRIAL) or not self.done

    @property
    def next_trial_at(self) -> datetime:
        return self.at + FIRST_TRIAL_AFTER * (1 << min(self.trials, _MOST_DOUBLINGS))

    @property
    def mark(self) -> str:
        """It keeps the old value on the pool, in characters that any tag may have."""
        if self.limit is Limit.LAUNCH:
            return "Launch was not suspended"
        return f"{self.limit.path} was {self.before.written if self.before else 'not set'}"

    def changed_to(self, state: CapState, value: Quantity | None, now: datetime) -> "Cap":
        return replace(self, state=state, value=value, at=now, done=False, replaces=self)

    def lifted(self, reason: str, now: datetime) -> "Cap":
        return replace(self.changed_to(CapState.LIFTED, self.before, now), reason=reason)

    def confirmed(self) -> "Cap":
        return replace(self, done=True, replaces=None)


def as_found(cap: Cap | None, pool: Pool | None, now: datetime) -> Cap | None:
    """The cap as the pool shows it, after a crash or someone else's change. `pool` is None if it was not found.

    Only a lift is left unfinished. Any other change that did not happen is decided anew.
    """
    if cap is None or not cap.is_active:
        return cap
    if pool is None:
        missing_since = cap.missing_since or now
        is_gone = now - missing_since >= _GONE_AFTER
        return (
            cap.lifted("the pool no longer exists", now).confirmed()
            if is_gone
            else replace(cap, missing_since=missing_since)
        )
    cap = replace(cap, missing_since=None)
    if not cap.done and cap.state is CapState.LIFTED:
        return cap if cap.replaces and _shows(pool, cap.replaces) else cap.confirmed()
    found = cap.confirmed() if cap.done or _shows(pool, cap) else cap.replaces
    if found is None or not found.is_active or _shows(pool, found):
        return found
    return found.changed_to(CapState.REVERTED, pool.value, now).confirmed()


def may_yet_happen(cap: Cap | None, now: datetime) -> bool:
    """A request whose answer never came can still take effect."""
    return cap is not None and not cap.done and now - cap.at < WRITE_TAKES


def _shows(pool: Pool, cap: Cap) -> bool:
    """One suspension looks like another, but for its time."""
    if (pool.limit, pool.value, pool.mark) != (cap.limit, cap.value, cap.mark):
        return False
    is_suspended = pool.limit is Limit.LAUNCH and pool.value is not None
    return not is_suspended or (pool.suspended_at is not None and abs(pool.suspended_at - cap.at) <= WRITE_TAKES)
