"""Where a failed node stands: spared, removable or overdue, and when that changes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from gpu_backstop.core.fleet.model import Machine
from gpu_backstop.core.fleet.ownership import is_member
from gpu_backstop.core.health.exemptions import Exemption, SpareReason
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.policy import Action, Finding, Policy

NEVER = datetime.max.replace(tzinfo=UTC)


def exemptions(record: MachineRecord, policy: Policy, now: datetime) -> Iterator[Exemption]:
    """Every reason why this failed node is not removable."""
    return (exemption for exemption in _past_and_present(record, policy) if exemption.is_active(now))


def spare_reasons(record: MachineRecord, policy: Policy, now: datetime) -> set[SpareReason]:
    return {exemption.reason for exemption in exemptions(record, policy, now)}


def is_removable(record: MachineRecord, policy: Policy, now: datetime) -> bool:
    return record.fault is not None and not spare_reasons(record, policy, now)


def is_overdue(record: MachineRecord, policy: Policy, now: datetime) -> bool:
    return is_removable(record, policy, now) and record.failed_for(now) >= record.rule(policy).alert_after


def exempt_until(record: MachineRecord, policy: Policy) -> datetime | None:
    """When the last of its exemptions ends or ended, which may be `NEVER`. None if it has had none."""
    ends = (exemption.until or NEVER for exemption in _past_and_present(record, policy))
    return max(filter(None, (record.exempt_until, *ends)), default=None)


def overdue_at(record: MachineRecord, policy: Policy) -> datetime:
    """When it became overdue or, if nothing changes, becomes so. That may be `NEVER`."""
    if record.clock is None:
        return NEVER
    reached = record.clock.reaches(record.rule(policy).alert_after)
    return max(reached, exempt_until(record, policy) or reached)


def with_ended_exemption(
    record: MachineRecord, before: MachineRecord | None, policy: Policy, now: datetime
) -> MachineRecord:
    """An exemption that is taken away leaves no trace of when it ended, so the record keeps that."""
    if not (before and before.fault and before.finding is record.finding and (was := exempt_until(before, policy))):
        return record
    ended, shown = min(was, now), exempt_until(record, policy)
    return replace(record, exempt_until=ended) if shown is None or shown < ended else record


def longest_failure(records: Iterable[MachineRecord], policy: Policy, now: datetime) -> timedelta:
    """What the alarm watches. It has one threshold, so each clock is shifted by how far its rule's deadline differs."""
    removable = (record for record in records if is_removable(record, policy, now))
    return max([timedelta(), *(r.failed_for(now) + policy.alert_after - r.rule(policy).alert_after for r in removable)])


def needs_quarantine(machine: Machine, record: MachineRecord, policy: Policy, now: datetime) -> bool:
    """A quarantined node that someone uncordons needs it again: only `readmit` lifts a quarantine."""
    if record.finding is not Finding.DEGRADED or machine.node is None or machine.node.deleting:
        return False
    if machine.instance and not is_member(machine.instance.tags, policy.cluster):
        return False
    if record.rule(policy).action is Action.NOTIFY:
        return False
    if not (record.quarantined or (record.fault and record.fault.needs_repair)):
        return False
    no_obstacle = {SpareReason.FINDING, SpareReason.UNKNOWN_FAULT, SpareReason.BOOTING}
    spared = spare_reasons(record, policy, now) - no_obstacle
    return not spared and not (record.quarantined and machine.node.cordoned)


def _past_and_present(record: MachineRecord, policy: Policy) -> Iterator[Exemption]:
    identity, rule = record.identity, record.rule(policy)
    if not identity.kind.is_in_our_ec2:
        yield Exemption(SpareReason.NOT_EC2)
    elif identity.instance_id is None:
        yield Exemption(SpareReason.UNIDENTIFIED)
    yield from (Exemption(SpareReason.HELD, hold.until, hold) for hold in record.holds)
    yield from dict.fromkeys(record.exemptions.values())
    if identity.started:
        yield Exemption(SpareReason.BOOTING, identity.started + rule.boot_grace)
    if record.fault is None or record.finding not in rule.remove:
        yield Exemption(SpareReason.FINDING)
    elif record.finding is Finding.DEGRADED and not record.fault.needs_repair:
        yield Exemption(SpareReason.UNKNOWN_FAULT)
    elif record.judged_by is not None and not set(policy.exclude) <= set(record.judged_by):
        yield Exemption(SpareReason.LABELS_UNKNOWN)
