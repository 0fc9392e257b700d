"""The next action for a node that is due: first the gentlest that should stop it, and later termination."""

from datetime import datetime, timedelta

from gpu_backstop.core.fleet.model import Instance, InstanceState, Machine, NodeClaim, NodeKind
from gpu_backstop.core.fleet.ownership import is_member, is_owned, other_cluster
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.progress import Removal, drain_deadline
from gpu_backstop.core.removal.steps import Act, Acted, BlockedBy, RemovalAction, Wait

# How long an action gets to stop the instance before the next one is taken.
ESCALATE_AFTER = timedelta(minutes=10)


def next_action(
    machine: Machine, record: MachineRecord, removal: Removal | None, policy: Policy, now: datetime
) -> Act | Wait:
    """`removal` is one that `continues` the machine."""
    if machine.instance is None:  # a hold or termination protection may be on it
        return Wait(BlockedBy.EC2_UNREADABLE)
    if not is_member(machine.instance.tags, policy.cluster):
        other = other_cluster(machine.instance.tags, policy.cluster)
        return Wait(BlockedBy.UNTAGGED, detail=f"EKS says that it is in {other}" if other else "")
    if machine.claim_unknown:
        return Wait(BlockedBy.NODECLAIMS_UNREADABLE)
    drained_at = drain_deadline(record, removal, policy, now)
    termination = _termination(machine.instance, record, removal, policy, now)
    if machine.claim:
        return _through_karpenter(machine.claim, record, termination, drained_at, now)
    if now >= drained_at or isinstance(termination, Wait):  # a node that we could not terminate is not cordoned either
        return termination
    return Wait(BlockedBy.DRAINING, drained_at) if removal and removal.done else Act(RemovalAction.CORDON, drained_at)


def can_reboot(machine: Machine, policy: Policy) -> bool:
    """IAM goes by the same tags as for a termination. A node whose NodeClaim is deleted goes whatever a reboot does."""
    is_ours = machine.instance is not None and is_owned(machine.instance.tags, policy.cluster)
    return is_ours and not (machine.claim and machine.claim.deleting_since)


def as_acted(removal: Removal) -> Acted:
    if removal.rung is RemovalAction.TERMINATE or removal.identity.kind is NodeKind.AUTO_MODE:
        return Acted(removal.rung)
    karpenters_time = ESCALATE_AFTER if removal.rung is RemovalAction.DELETE_CLAIM else timedelta()
    return Acted(removal.rung, removal.drain_until + karpenters_time)


def is_leftover(machine: Machine) -> bool:
    """A Node object with no machine behind it. While it is only shutting down its pods may still hold their volumes."""
    node = machine.node
    is_gone = machine.state is InstanceState.GONE
    return is_gone and node is not None and node.legible and not node.is_ready


def _through_karpenter(
    claim: NodeClaim, record: MachineRecord, termination: Act | Wait, drained_at: datetime, now: datetime
) -> Act | Wait:
    # Karpenter's time runs from the first deletion, its own or ours. For a `down` node, even if the API refused ours.
    began = drained_at
    if claim.deleting_since and not (record.finding and record.finding.may_be_working):
        began = min(began, claim.deleting_since)
    elif claim.deleting_since and claim.terminate_at:
        began = min(began, max(claim.deleting_since, claim.terminate_at))
    is_deleted = bool(claim.deleting_since and claim.terminate_at and claim.terminate_at <= drained_at)
    can_terminate = isinstance(termination, Act) or termination.reason is BlockedBy.UNDER_WAY
    if now >= began + ESCALATE_AFTER and (is_deleted or can_terminate):
        return termination
    terminate_at = None if record.identity.kind is NodeKind.AUTO_MODE else began + ESCALATE_AFTER
    return Wait(BlockedBy.UNDER_WAY, terminate_at) if is_deleted else Act(RemovalAction.DELETE_CLAIM, terminate_at)


def _termination(
    instance: Instance, record: MachineRecord, removal: Removal | None, policy: Policy, now: datetime
) -> Act | Wait:
    if record.identity.kind is NodeKind.AUTO_MODE:
        return Wait(BlockedBy.AUTO_MODE)
    if not is_owned(instance.tags, policy.cluster):
        return Wait(BlockedBy.UNTAGGED)
    if removal and removal.rung is RemovalAction.TERMINATE and removal.done and now < removal.at + ESCALATE_AFTER:
        return Wait(BlockedBy.UNDER_WAY, removal.at + ESCALATE_AFTER)
    return Act(RemovalAction.TERMINATE)
