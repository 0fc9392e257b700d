"""Where a failure begins and ends in a machine's records, and how it ended."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpu_backstop.core.costs.pricing import PriceBook
from gpu_backstop.core.failures.failure import Ending, Failure, TakenStep
from gpu_backstop.core.fleet.model import Machine
from gpu_backstop.core.health.clocks import Clock, ScanTimes
from gpu_backstop.core.health.records import Identity, MachineRecord
from gpu_backstop.core.policy import Finding, Policy
from gpu_backstop.core.removal.eligibility import is_removable
from gpu_backstop.core.removal.progress import Notified, Reboot, ReceiptSummary, Removal
from gpu_backstop.core.removal.steps import RemovalAction

_MOST_INCIDENTS = 20


def with_incident(
    record: MachineRecord, before: MachineRecord | None, incident: str | None, policy: Policy, times: ScanTimes
) -> MachineRecord:
    """A failure belongs to each incident during which its node was removable."""
    earlier = before.incidents if before and _goes_on(before, record, times) else ()
    incidents = _adding(earlier, incident if incident and is_removable(record, policy, times.now) else None)
    return record if incidents == record.incidents else replace(record, incidents=incidents)


@dataclass(frozen=True)
class Tracker:
    """Turns records into failures, given the prices and what the backstop has done to each machine."""

    prices: PriceBook
    incident: str | None
    removals: Mapping[str, Removal]
    reboots: Mapping[str, Reboot]
    notified: Mapping[str, Notified]

    def going_on(self, record: MachineRecord, now: datetime) -> Failure | None:
        """A node that is well again, and has not been so for `recovery` yet, is still in its failure."""
        if not (clock := _billed_clock(record)):
            return None
        until = now if clock.failing else clock.since
        return None if self._is_only_a_boot(record, until) else self._failure(record, clock, until, now)

    def ended(
        self, before: MachineRecord, after: MachineRecord | None, machine: Machine | None, times: ScanTimes
    ) -> Failure | None:
        """The failure that `before` showed, if this scan is the first to find it over."""
        if not (clock := _billed_clock(before)) or (after and _goes_on(before, after, times)):
            return None
        is_gone = machine is None or not machine.may_be_running or not (machine.node or machine.instance)
        removal = self._removal(before.key, clock)
        stopped = _stop_time(machine, removal, times) if is_gone else times.previous
        until = max(clock.since, min(stopped, times.now)) if clock.failing else clock.since
        if self._is_only_a_boot(before, until) and not (is_gone and clock.failing):
            return None
        failure = self._failure(before, clock, until, times.previous)
        if is_gone and removal and removal.rung is not RemovalAction.CORDON:
            return replace(failure, outcome=Ending.REMOVED)
        if is_gone and clock.failing:
            return replace(failure, outcome=Ending.REPAIRED if _was_repaired(before, machine, failure) else Ending.GONE)
        if clock.failing and after and after.fault:
            return replace(failure, outcome=Ending.UNSEEN)
        was_rebooted = any(step.action == RemovalAction.REBOOT for step in failure.steps)
        return replace(failure, outcome=Ending.REBOOTED if was_rebooted else Ending.RECOVERED)

    def of_removal(self, removal: Removal, ended: datetime) -> Failure:
        """For an instance whose end no probe recorded: the probe was dead, or of a release that kept no account."""
        span, finding = (removal.failed_since, ended), removal.finding
        return replace(
            self._priced(removal.identity, finding, *span, ended - removal.failed_since),
            outcome=Ending.GONE if removal.rung is RemovalAction.CORDON else Ending.REMOVED,
            incidents=(removal.incident,),
            receipt=removal.traces.receipt,
            steps=_steps(removal),
        )

    def _failure(self, record: MachineRecord, clock: Clock, until: datetime, seen: datetime) -> Failure:
        began = clock.first_failed
        finding = max(record.clocks, key=lambda finding: record.clocks[finding].elapsed(until))
        removal, reboot = self._removal(record.key, clock), self.reboots.get(record.key)
        reboot = reboot if reboot and reboot.done and reboot.at >= began else None
        notified = self.notified.get(record.key)
        summaries: list[ReceiptSummary] = [removal.traces] if removal else []
        summaries += [one.summary for one in (reboot, notified) if one and one.at >= began]
        current = self.incident if is_removable(record, self.prices.policy, seen) else None
        return replace(
            self._priced(record.identity, finding, began, until, clock.elapsed(until)),
            incidents=_adding(record.incidents, removal.incident if removal else None, current),
            receipt=next((summary.receipt for summary in summaries if summary.receipt), None),
            evidence=record.fault.evidence if record.fault and record.finding is finding else "",
            never_worked=record.has_never_worked,
            steps=(
                *([TakenStep(reboot.at, RemovalAction.REBOOT)] if reboot else ()),
                *(_steps(removal) if removal else ()),
            ),
        )

    def _priced(
        self, identity: Identity, finding: Finding, began: datetime, until: datetime, failed_for: timedelta
    ) -> Failure:
        rate = self.prices.rate(identity)
        return Failure(
            machine=identity.key,
            node=identity.name,
            pool=identity.pool,
            instance_type=identity.instance_type,
            finding=finding,
            began=began,
            until=until,
            failed_for=failed_for,
            outcome=None,
            usd=rate.usd_for(failed_for),
            basis=rate.basis,
            reserved=identity.reserved,
        )

    def _removal(self, key: str, clock: Clock) -> Removal | None:
        removal = self.removals.get(key)
        return removal if removal and removal.at >= clock.first_failed else None

    def _is_only_a_boot(self, record: MachineRecord, until: datetime) -> bool:
        """Every new instance has no Node at first, and is then NotReady."""
        started = record.identity.started
        is_young = started is not None and until - started < record.rule(self.prices.policy).boot_grace
        return record.never_well and (is_young or record.is_set_aside)


def _adding(incidents: tuple[str, ...], *more: str | None) -> tuple[str, ...]:
    return tuple(sorted({*incidents, *filter(None, more)})[-_MOST_INCIDENTS:])


def _billed_clock(record: MachineRecord) -> Clock | None:
    """A stopped instance bills no compute."""
    return None if record.stopped else record.any_finding


def _goes_on(before: MachineRecord, after: MachineRecord, times: ScanTimes) -> bool:
    """Not if its clock has started afresh, as after a long gap."""
    earlier, later = _billed_clock(before), _billed_clock(after)
    if earlier is None or later is None:
        return False
    return later.first_failed <= earlier.since or (earlier.failing and later.first_failed < times.previous)


def _stop_time(machine: Machine | None, removal: Removal | None, times: ScanTimes) -> datetime:
    """EC2's word if it still has one, or else the latest that we know of."""
    if machine and machine.instance and machine.instance.stopped:
        return machine.instance.stopped
    if removal is None:
        return times.previous
    was_terminated = removal.rung is RemovalAction.TERMINATE and removal.done
    return removal.at if was_terminated else max(times.previous, removal.ended or removal.at)


def _was_repaired(record: MachineRecord, machine: Machine | None, failure: Failure) -> bool:
    """Karpenter also deletes the Node of an instance that someone else terminates, but only afterwards."""
    deleted = record.deleted_at or (machine.deleting_since if machine else None)
    return record.identity.kind.has_claim and deleted is not None and failure.began < deleted <= failure.until


def _steps(removal: Removal) -> tuple[TakenStep, ...]:
    latest = TakenStep(removal.at, removal.rung)
    return (TakenStep(removal.started, "begin-removal"), latest) if removal.started < removal.at else (latest,)
