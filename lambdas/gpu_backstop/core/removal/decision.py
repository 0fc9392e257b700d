"""One node's next step, and what blocks it. A round asks before the receipt, and again on a fresh read after it."""

from datetime import datetime

from gpu_backstop.core.fleet.model import Machine, Purpose
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.removal.brakes import Brakes
from gpu_backstop.core.removal.escalation import as_acted, can_reboot, next_action
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.core.removal.progress import Removal, continuing
from gpu_backstop.core.removal.steps import Act, Acted, BlockedBy, RemovalAction, Step, Wait, WouldAct


def decide(
    machine: Machine, record: MachineRecord | None, removal: Removal | None, brakes: Brakes, plan: Plan, now: datetime
) -> Step:
    """`record` is None for a machine that has nothing wrong with it."""
    policy = plan.policy
    # A node gets one action a round. One whose answer was lost has been taken if the machine shows its effect.
    attempted = removal if removal and removal.round == plan.incident.due_at else None
    if attempted and (attempted.done or machine.has_ended):
        return as_acted(attempted)
    reboot = plan.reboots.get(machine.key)
    if reboot and reboot.done and reboot.round == plan.incident.due_at:
        return Acted(RemovalAction.REBOOT)

    if record is None or machine.has_ended or not plan.is_due(record, removal, now):
        return Wait(BlockedBy.CHANGED)
    if plan.is_only_mailed(record):
        return Wait(BlockedBy.NOTIFY)

    removal = continuing(removal, record)
    step = next_action(machine, record, removal, policy, now)
    if isinstance(step, Wait):
        return as_acted(attempted) if attempted and step.reason is BlockedBy.UNDER_WAY else step
    if plan.is_worth_rebooting(record, now) and can_reboot(machine, policy):
        step = Act(RemovalAction.REBOOT)

    if wait := _blocked(machine, record, brakes, plan, now, started=removal is not None):
        return wait
    return WouldAct(step.action) if policy.dry_run else step


def _blocked(
    machine: Machine, record: MachineRecord, brakes: Brakes, plan: Plan, now: datetime, *, started: bool
) -> Wait | None:
    if machine.protected:
        return Wait(BlockedBy.PROTECTED)
    if braked_by := brakes.blocking(record, Purpose.REMOVAL, plan.policy, now, started=started):
        return Wait(braked_by)
    delayed_by = next((reason for reason, until in plan.delays(record).items() if now < until), None)
    if delayed_by is BlockedBy.REBOOTING and not plan.reboots[record.key].done:
        return Wait(BlockedBy.REBOOT_UNCONFIRMED)
    return Wait(delayed_by) if delayed_by else None
