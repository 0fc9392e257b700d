"""Where a failure begins and ends in a machine's records, and how it ended."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TypeVar

from gpu_backstop.core.costs.pricing import PriceBook, is_only_a_boot
from gpu_backstop.core.failures.evidence import Receipts
from gpu_backstop.core.failures.failure import Ending, Failure, TakenStep, WouldRemove
from gpu_backstop.core.fleet.model import Machine
from gpu_backstop.core.health.clocks import Clock, ScanTimes
from gpu_backstop.core.health.records import Identity, MachineRecord
from gpu_backstop.core.policy import Finding, Policy
from gpu_backstop.core.removal.dry_run import DryRunStep
from gpu_backstop.core.removal.eligibility import is_removable
from gpu_backstop.core.removal.progress import Removal
from gpu_backstop.core.removal.steps import RemovalAction

Records = Mapping[str, MachineRecord]
_Value = TypeVar("_Value")

_MOST_INCIDENTS = 20
_GIVEN_UP_AFTER = timedelta(minutes=14)  # Karpenter waits 15 for a Node, counted from just before the launch


def with_incident(
    record: MachineRecord, before: MachineRecord | None, incident: str | None, policy: Policy, times: ScanTimes
) -> MachineRecord:
    """A failure belongs to each incident during which its node was removable."""
    earlier = before.incidents if before and _goes_on(_billed_clock(before), _billed_clock(record), times) else ()
    incidents = _adding(earlier, incident if incident and is_removable(record, policy, times.now) else None)
    return record if incidents == record.incidents else replace(record, incidents=incidents)


@dataclass(frozen=True, slots=True)
class Loops:
    """The pools that are in a relaunch loop, before and after a scan."""

    before: frozenset[str]
    now: frozenset[str]


@dataclass(frozen=True)
class Tracker:
    """Turns records into failures, given the prices and what the backstop has done to each machine."""

    prices: PriceBook
    incident: str | None
    receipts: Receipts
    dry_run_steps: Mapping[str, DryRunStep]

    def going_on(self, record: MachineRecord, now: datetime) -> Iterator[Failure]:
        """A node that is well again, and has not been so for `recovery` yet, is still in its failure."""
        if clock := _billed_clock(record):
            until = now if clock.failing else clock.since
            if not is_only_a_boot(record, self.prices.policy, until):
                yield self._failure(record, clock, until, now)
        if clock := _suspect_clock(record):
            yield self._suspicion(record, clock, now if clock.failing else clock.since)

    def ended(
        self, before: Records, after: Records, machines: Mapping[str, Machine], times: ScanTimes, loops: Loops
    ) -> list[Failure]:
        """The failures that this scan is the first to find over."""
        policy = self.prices.policy
        found: list[Failure | None] = []
        for key, record in before.items():
            later, pool = after.get(key), record.identity.pool
            if record.loss and pool in loops.now - loops.before and _went_early(record, record.loss.at, policy):
                found.append(self._of_loss(record, record.loss.at))
            found.append(self._ended(record, later, machines.get(key), times, is_in_a_loop=pool in loops.now))
            found.append(self._suspicion_ended(record, later, machines.get(key), times))
        return list(filter(None, found))

    def _ended(
        self,
        before: MachineRecord,
        after: MachineRecord | None,
        machine: Machine | None,
        times: ScanTimes,
        *,
        is_in_a_loop: bool,
    ) -> Failure | None:
        if not (clock := _billed_clock(before)) or (after and _goes_on(clock, _billed_clock(after), times)):
            return None
        is_gone, removal, policy = _is_gone(machine), self._removal(before.key, clock), self.prices.policy
        until = _last_failed(clock, machine, removal, times)
        if is_only_a_boot(before, policy, until):
            is_excused = _went_early(before, until, policy) and Finding.DEGRADED not in before.clocks
            if not (is_gone and clock.failing) or (is_excused and not is_in_a_loop):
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

    def _suspicion_ended(
        self, before: MachineRecord, after: MachineRecord | None, machine: Machine | None, times: ScanTimes
    ) -> Failure | None:
        if not (clock := _suspect_clock(before)) or (after and _goes_on(clock, _suspect_clock(after), times)):
            return None
        failure = self._suspicion(before, clock, _last_failed(clock, machine, None, times))
        if not clock.failing:
            is_worse = before.any_finding is not None and before.any_finding.since >= clock.since
            return replace(failure, outcome=Ending.WORSENED if is_worse else Ending.RECOVERED)
        if _is_gone(machine):
            return replace(failure, outcome=Ending.REPAIRED if _was_repaired(before, machine, failure) else Ending.GONE)
        return replace(failure, outcome=Ending.UNSEEN if after and after.fault else Ending.RECOVERED)

    def _suspicion(self, record: MachineRecord, clock: Clock, until: datetime) -> Failure:
        failure = self._priced(record.identity, Finding.SUSPECT, clock.first_failed, until, clock.elapsed(until))
        return replace(failure, evidence=record.fault.evidence if record.fault and clock.failing else "")

    def _of_loss(self, record: MachineRecord, at: datetime) -> Failure:
        """For the first instances of a loop, which passed for a scale-in when they went."""
        identity, began = record.identity, min(record.identity.started or at, at)
        failure = self._priced(identity, Finding.DOWN if identity.node_uid else Finding.UNJOINED, began, at, at - began)
        return replace(failure, outcome=Ending.GONE, never_worked=True)

    def of_removal(self, removal: Removal, ended: datetime) -> Failure:
        """For an instance whose end no probe recorded: the probe was dead, or of a release that kept no account."""
        span, finding = (removal.failed_since, ended), removal.finding
        return replace(
            self._priced(removal.identity, finding, *span, ended - removal.failed_since),
            outcome=Ending.GONE if removal.rung is RemovalAction.CORDON else Ending.REMOVED,
            incidents=(removal.incident,),
            receipt=removal.traces.receipt,
            steps=_steps(removal),
            xids=removal.traces.xids,
            failed_checks=removal.traces.failed_checks,
        )

    def _failure(self, record: MachineRecord, clock: Clock, until: datetime, seen: datetime) -> Failure:
        began = clock.first_failed
        finding = max(_certain_findings(record), key=lambda finding: record.clocks[finding].elapsed(until))
        removal, reboot = self._removal(record.key, clock), self.receipts.reboots.get(record.key)
        reboot = reboot if reboot and reboot.done and reboot.at >= began else None
        summaries, stored = self.receipts.of(record), self.receipts.stored_for(record)
        current = self.incident if is_removable(record, self.prices.policy, seen) else None
        return replace(
            self._priced(record.identity, finding, began, until, clock.elapsed(until)),
            incidents=_adding(record.incidents, removal.incident if removal else None, current),
            receipt=stored.receipt if stored else None,
            evidence=record.fault.evidence if record.fault and record.finding is finding else "",
            never_worked=record.has_never_worked,
            would_remove=self._would_remove(record, clock.elapsed(until)),
            xids=_all_of(summary.xids for summary in summaries),
            failed_checks=_all_of(summary.failed_checks for summary in summaries),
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
            zone=identity.zone or None,
            ami=identity.ami or None,
            reservation=identity.reservation or None,
        )

    def _would_remove(self, record: MachineRecord, failed_for: timedelta) -> WouldRemove | None:
        if (step := self.dry_run_steps.get(record.key)) is None or not step.removes(record):
            return None
        usd = self.prices.rate(record.identity).usd_for(max(failed_for - step.failed_for, timedelta()))
        return WouldRemove(step.at, step.alert_after, step.was_overdue, step.was_dead, usd)

    def _removal(self, key: str, clock: Clock) -> Removal | None:
        removal = self.receipts.removals.get(key)
        return removal if removal and removal.at >= clock.first_failed else None


def _all_of(readings: Iterable[tuple[_Value, ...] | None]) -> tuple[_Value, ...] | None:
    known = [reading for reading in readings if reading is not None]
    return tuple(dict.fromkeys(value for reading in known for value in reading)) if known else None


def _adding(incidents: tuple[str, ...], *more: str | None) -> tuple[str, ...]:
    return tuple(sorted({*incidents, *filter(None, more)})[-_MOST_INCIDENTS:])


def _billed_clock(record: MachineRecord) -> Clock | None:
    """A stopped instance bills no compute. Earlier releases ran this clock for a node that was only `suspect` too."""
    return None if record.stopped or not _certain_findings(record) else record.any_finding


def _suspect_clock(record: MachineRecord) -> Clock | None:
    return None if record.stopped else record.only_suspect


def _certain_findings(record: MachineRecord) -> list[Finding]:
    return [finding for finding in record.clocks if finding is not Finding.SUSPECT]


def _went_early(record: MachineRecord, at: datetime, policy: Policy) -> bool:
    """Before anyone would give up on its boot. Unless its pool loops, it was only no longer needed."""
    started = record.identity.started
    return started is not None and at - started < min(_GIVEN_UP_AFTER, record.rule(policy).boot_grace)


def _goes_on(earlier: Clock | None, later: Clock | None, times: ScanTimes) -> bool:
    """Not if its clock has started afresh, as after a long gap."""
    if earlier is None or later is None:
        return False
    return later.first_failed <= earlier.since or (earlier.failing and later.first_failed < times.previous)


def _is_gone(machine: Machine | None) -> bool:
    return machine is None or not machine.may_be_running or not (machine.node or machine.instance)


def _last_failed(clock: Clock, machine: Machine | None, removal: Removal | None, times: ScanTimes) -> datetime:
    stopped = _stop_time(machine, removal, times) if _is_gone(machine) else times.previous
    return max(clock.since, min(stopped, times.now)) if clock.failing else clock.since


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
