"""A dry run supposes that each step works, so that its later decisions are those of the live stack."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice

from gpu_backstop.core.health.blackouts import Blackout, failed_with
from gpu_backstop.core.health.clocks import Doubt
from gpu_backstop.core.health.records import Identity, MachineRecord
from gpu_backstop.core.health.signs_of_life import Signs, Verdict
from gpu_backstop.core.policy import BreakerPolicy, Policy
from gpu_backstop.core.removal.brakes import Breaker, CountedAction, admit
from gpu_backstop.core.removal.eligibility import is_removable
from gpu_backstop.core.removal.progress import Reboot
from gpu_backstop.core.removal.steps import RemovalAction
from gpu_backstop.core.removal.timing import is_shown_dead

_MOST_OUTSIDE = 1_000  # they share the probe's item of the ledger


@dataclass(frozen=True, slots=True)
class DryRunStep:
    """The latest that a node would have had."""

    identity: Identity
    incident: str
    round: datetime  # when the round that came to it was due
    at: datetime
    action: RemovalAction
    failed_for: timedelta  # by then, under any finding: what it bills afterwards would have been saved
    alert_after: timedelta  # of its rule
    was_overdue: bool
    was_dead: bool  # then or at a later round, so `remove-dead` would have removed it too
    counted: CountedAction | None = None  # by the breaker, which a dry run must not trip

    @property
    def done(self) -> bool:
        return True

    @property
    def reboot(self) -> Reboot | None:
        is_reboot = self.action is RemovalAction.REBOOT
        return Reboot(self.identity, self.round, self.at, done=True) if is_reboot else None

    def removes(self, record: MachineRecord) -> bool:
        """Once a node has recovered, it stands for the one that would have replaced it."""
        is_of_this_failure = record.any_finding is not None and record.any_finding.first_failed <= self.at
        return is_of_this_failure and self.action is not RemovalAction.REBOOT


def would_be_gone(
    records: Mapping[str, MachineRecord], steps: Mapping[str, DryRunStep], policy: Policy, now: datetime
) -> dict[str, MachineRecord]:
    """One that is spared since then, as by a hold, is told of like any other that is spared."""
    removed = (records[key] for key, step in steps.items() if key in records and step.removes(records[key]))
    return {r.key: r for r in removed if r.fault is None or is_removable(r, policy, now)}


def newly_dead(steps: Mapping[str, DryRunStep], gone: Iterable[MachineRecord], signs: Signs) -> list[DryRunStep]:
    dead = (r for r in gone if is_shown_dead(r, signs[r.key].verdict if r.key in signs else Verdict.UNKNOWN))
    return [replace(step, was_dead=True) for record in dead if not (step := steps[record.key]).was_dead]


def after_steps(
    breaker: Breaker, steps: Iterable[DryRunStep], since: datetime, in_scope: int, policy: BreakerPolicy
) -> Breaker:
    """In an incident that opened at `since`. An older trip is taken to have been reset."""
    counted = [(one.identity.key, one.counted) for one in steps if one.counted and since - one.at < policy.window]
    for key, action in sorted(counted, key=lambda pair: pair[1].at):
        breaker = admit(breaker, key, action, in_scope, policy)
    return breaker


def outside_blackouts(
    records: Mapping[str, MachineRecord],
    before: Mapping[str, MachineRecord],
    known: Collection[str],
    left: Sequence[Blackout],
) -> frozenset[str]:
    """The nodes that failed in a blackout, but in none of those that would be `left` by the dry run's steps."""

    def is_new(key: str) -> bool:
        return key not in before or not any(Doubt.BLACKOUT in clock.doubts for clock in before[key].clocks.values())

    outside = (key for key, record in records.items() if record.in_blackout and not failed_with(left, record))
    return frozenset(islice((key for key in outside if key in known or is_new(key)), _MOST_OUTSIDE))


def as_it_supposes(
    records: Mapping[str, MachineRecord], gone: Collection[str], outside: Collection[str]
) -> dict[str, MachineRecord]:
    """The stored records keep every doubt, for when `dry_run` is turned off."""

    def supposed(record: MachineRecord) -> MachineRecord:
        if record.clock is None or record.key not in outside:
            return record
        return record.with_clock(record.clock.without(Doubt.BLACKOUT))

    return {key: supposed(record) for key, record in records.items() if key not in gone}
