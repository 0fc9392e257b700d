"""What we keep, Karpenter must not take. Our own steps can unblock its repair, so such nodes are marked first."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from gpu_backstop.core.fleet.marks import has_marks, marked_at
from gpu_backstop.core.fleet.model import Machine, Purpose
from gpu_backstop.core.health.exemptions import SpareReason
from gpu_backstop.core.health.holds import HoldSource
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.removal.brakes import Breaker, CountedAction, admit, is_guarded
from gpu_backstop.core.removal.eligibility import spare_reasons
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.core.removal.progress import continuing

# A round marks on evidence that the probe sees only once the round has stored it.
_ROUND_TAKES = timedelta(minutes=3)


def can_be_marked(machine: Machine) -> bool:
    return machine.claim is not None and machine.claim.deleting_since is None and machine.may_be_running


def has_timed_hold(record: MachineRecord, plan: Plan) -> bool:
    holds = (hold for hold in record.holds if hold.source in (HoldSource.ANNOTATION, HoldSource.TAG))
    return record.fault is not None and any(hold.is_active(plan.at) for hold in holds)


def is_kept(record: MachineRecord, plan: Plan) -> bool:
    """By a person, or by one of our rules. A node whose finding is not in `remove` is left to Karpenter."""
    if record.fault is None:
        return False
    if reasons := spare_reasons(record, plan.policy, plan.at):
        by_a_rule = reasons & {SpareReason.ZONAL_SHIFT, SpareReason.UNKNOWN_FAULT}
        return SpareReason.HELD in reasons or (bool(by_a_rule) and SpareReason.FINDING not in reasons)
    time = plan.removal_time(record)
    return time.is_kept(plan.at) or (time.due <= plan.at and plan.is_worth_rebooting(record, plan.at))


def to_be_marked(plan: Plan) -> list[MachineRecord]:
    pools = {step.identity.pool for step in plan.steps}
    return [
        record
        for record in plan.records.values()
        if has_timed_hold(record, plan) or (record.identity.pool in pools and is_kept(record, plan))
    ]


def is_to_be_unmarked(machine: Machine, plan: Plan) -> bool:
    """A node that is due keeps its marks until our own step, so that it goes no sooner than a mail has said."""
    if not has_marks(machine) or machine.has_ended:
        return False
    record, since = plan.records.get(machine.key), marked_at(machine)
    is_fresh = since is not None and abs(plan.at - since) < _ROUND_TAKES
    return not (is_fresh or (record and (is_kept(record, plan) or plan.is_due(record))))


def behind_the_breaker(due: Iterable[MachineRecord], breaker: Breaker, in_scope: int, plan: Plan) -> Iterator[str]:
    """Those that it will stop, if they take their turns in this order."""
    policy = plan.policy.breaker
    for record in due:
        is_waiting = plan.removal_time(record).is_kept(plan.at)
        if is_guarded(record, policy) and not (is_waiting or continuing(plan.removals.get(record.key), record)):
            breaker = admit(breaker, record.key, CountedAction(Purpose.REMOVAL, plan.at), in_scope, policy)
            if not breaker.has_admitted(record.key, Purpose.REMOVAL, policy, plan.at):
                yield record.key
