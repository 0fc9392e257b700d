"""A node in doubt goes no sooner than `repeat_every` after a mail has given its time."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpu_backstop.core.health.blackouts import Blackout, failed_with
from gpu_backstop.core.health.clocks import Clock, Doubt, ScanTimes
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.eligibility import NEVER, overdue_at

BLIND_FOR = timedelta(minutes=5)  # what cut us off from the cluster for longer may have cut off its kubelets too


@dataclass(frozen=True, slots=True)
class Warned:
    """A mail has given a node's removal time."""

    at: datetime
    in_dry_run: bool = False  # it said "would", which warns nobody of a real removal

    def answers(self, doubt_since: datetime, policy: Policy) -> bool:
        return self.at >= doubt_since and (policy.dry_run or not self.in_dry_run)


def with_doubts(
    record: MachineRecord, before: MachineRecord | None, blackouts: Iterable[Blackout], times: ScanTimes, policy: Policy
) -> MachineRecord:
    """After a scan. A round and the probe that follows it must date a doubt alike, or the round's warning is lost."""
    if times.had_gap_over(BLIND_FOR):
        since = times.previous + BLIND_FOR
        record = replace(record, clocks={key: _doubted(one, Doubt.GAP, since) for key, one in record.clocks.items()})
    if (clock := record.clock) is None:
        return record
    if Doubt.BLACKOUT not in clock.doubts and (began := failed_with(blackouts, record)):
        clock = _doubted(clock, Doubt.BLACKOUT, max(began, times.previous))  # a kubelet's clock may be slow
    if overdue_at(record, policy) == NEVER:
        was_so = Doubt.EXEMPTION in clock.doubts and before is not None and overdue_at(before, policy) == NEVER
        clock = clock if was_so else _doubted(clock, Doubt.EXEMPTION, times.now)
    # One warning serves all the flaps that follow it, or a node that flaps would never go.
    if clock.unbroken(times.now) > max(policy.repeat_every, record.rule(policy).settle):
        clock = clock.without(Doubt.RELAPSE)
    elif clock.banked and Doubt.RELAPSE not in clock.doubts:
        clock = _doubted(clock, Doubt.RELAPSE, clock.since)
    return record if clock == record.clock else record.with_clock(clock)


def _doubted(clock: Clock, doubt: Doubt, since: datetime) -> Clock:
    return replace(clock, doubts={**clock.doubts, doubt: since})
