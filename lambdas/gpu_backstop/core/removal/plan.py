"""What one round should do: which nodes go, and whether the incident is over."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpu_backstop.core.health.mass_failures import blackouts
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.policy import Finding, Policy
from gpu_backstop.core.removal.eligibility import SpareReason, is_overdue, is_removable, spare_reasons
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.steps import Removal

# In an incident this old a new failure is unlikely to share a cause with the one that opened it.
_OLD_INCIDENT = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class Plan:
    due: tuple[MachineRecord, ...]
    too_young: tuple[MachineRecord, ...]  # removable and `down`, but not for `settle` yet
    settle: timedelta
    clean: bool


def settle_time(snapshot: Snapshot, age: timedelta, policy: Policy) -> timedelta:
    """How long a node must have been `down` to go along with the overdue ones."""
    if age >= _OLD_INCIDENT or blackouts(snapshot):
        return max(policy.settle, policy.alert_after - policy.repeat_every)
    return policy.settle


def is_due(record: MachineRecord, removal: Removal | None, settle: timedelta, policy: Policy, now: datetime) -> bool:
    if record.clock is None:
        return False
    if removal and removal.continues(record):
        spared_for = spare_reasons(record, policy, now)
        lost_its_node = record.finding is Finding.UNJOINED and spared_for == {SpareReason.FINDING}
        return not spared_for or lost_its_node
    if is_overdue(record, policy, now):
        return True
    return _is_removable_and_down(record, policy, now) and record.clock.unbroken(now) >= settle


def plan_round(
    snapshot: Snapshot,
    records: Mapping[str, MachineRecord],
    removals: Mapping[str, Removal],
    incident: Incident,
    policy: Policy,
    now: datetime,
) -> Plan:
    settle = settle_time(snapshot, now - (incident.opened_at or now), policy)
    due, too_young = [], []
    for key, record in records.items():
        if is_due(record, removals.get(key), settle, policy, now):
            due.append(record)
        elif _is_removable_and_down(record, policy, now):
            too_young.append(record)
    # A round that is run again after a crash still owes the mail about what it did.
    untold = any(removal.round == incident.due_at for removal in removals.values())
    return Plan(tuple(due), tuple(too_young), settle, clean=not (due or too_young or untold or snapshot.ec2_error))


def newly_ended(removals: Mapping[str, Removal], snapshot: Snapshot, now: datetime) -> dict[str, Removal]:
    """The removals whose instance EC2 now shows to have left `running`, with the time."""
    ended = {}
    for key, removal in removals.items():
        machine = snapshot.machines.get(key)
        if machine and machine.instance and not machine.may_be_running and not removal.ended:
            ended[key] = replace(removal, ended=min(max(machine.instance.stopped or now, removal.started), now))
    return ended


def _is_removable_and_down(record: MachineRecord, policy: Policy, now: datetime) -> bool:
    return record.finding is Finding.DOWN and is_removable(record, policy, now)
