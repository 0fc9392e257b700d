"""Removal is a ladder, one rung a round. This decides the next rung for one machine."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from gpu_backstop.core.fleet.model import CORDONED_FOR, InstanceState, Machine, NodeClaim, NodeKind
from gpu_backstop.core.fleet.ownership import carries_any, member_tags, owner_tags
from gpu_backstop.core.health.records import Identity, MachineRecord
from gpu_backstop.core.policy import Finding, Policy
from gpu_backstop.core.removal.incidents import Incident

# How long a rung gets to stop the instance before the next one is taken.
ESCALATE_AFTER = timedelta(minutes=10)


class RemovalAction(StrEnum):
    CORDON = "cordon"
    DELETE_CLAIM = "delete-nodeclaim"
    TERMINATE = "terminate"


class BlockedBy(StrEnum):
    """Why no rung was taken."""

    UNDER_WAY = "under-way"
    DRAINING = "draining"
    QUEUED = "queued"
    CHANGED = "changed"  # on a fresh read it was no longer due
    DRY_RUN = "dry-run"
    PAUSED = "paused"
    BREAKER = "breaker"
    PROTECTED = "protected"
    AUTO_MODE = "auto-mode"
    UNTAGGED = "untagged"
    EC2_UNREADABLE = "ec2-unreadable"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Step:
    """A rung to take, or taken; with a halt, one that was not."""

    rung: RemovalAction | None = None
    halt: BlockedBy | None = None
    detail: str = ""
    then: datetime | None = None  # the instance is terminated if it still runs at this time


@dataclass(frozen=True, slots=True)
class ReceiptSummary:
    """What collecting a machine's receipt turned up."""

    workloads: tuple[str, ...] = ()  # one entry for each pod
    clues: tuple[str, ...] = ()
    receipt: str | None = None  # its key in the bucket
    receipt_error: str | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    step: Step
    traces: ReceiptSummary = ReceiptSummary()


@dataclass(frozen=True, slots=True)
class Removal:
    """Our progress on one machine. It is written before each rung, so a retry repeats that rung and no other."""

    identity: Identity
    incident: str
    failed_since: datetime  # as if its failed time had been one spell
    started: datetime
    drain_until: datetime
    rung: RemovalAction
    round: datetime  # the mark of the round that took it
    at: datetime
    done: bool = False
    cordoned: bool = False
    was_down: bool = False  # when it started
    ended: datetime | None = None  # when the instance left `running`
    traces: ReceiptSummary = ReceiptSummary()

    def continues(self, record: MachineRecord) -> bool:
        """Whether `record` still shows the failure that this removal began on."""
        # A Ready node turns `unjoined` as its Node goes. A `down` one stays `down`, unless it recovered first.
        lost_its_node = record.finding is Finding.UNJOINED and not self.was_down
        return record.clock is not None and (record.clock.since <= self.started or lost_its_node)


def drain_deadline(record: MachineRecord, removal: Removal | None, policy: Policy, now: datetime) -> datetime:
    """Until when the node's pods may hold up its removal."""
    if not (record.finding and record.finding.may_be_working):
        return min(removal.drain_until, now) if removal else now
    # The grace starts with a rung that worked: until then nothing has told the pods to leave.
    is_draining = removal is not None and (removal.done or removal.rung is RemovalAction.TERMINATE)
    return removal.drain_until if removal and is_draining else now + policy.drain_grace


def next_step(machine: Machine, record: MachineRecord, removal: Removal | None, policy: Policy, now: datetime) -> Step:
    """For a machine that is due to go. `removal` is one that `continues` it."""
    if machine.instance and not carries_any(machine.instance.tags, member_tags(policy.cluster)):
        return Step(halt=BlockedBy.UNTAGGED)
    deadline = drain_deadline(record, removal, policy, now)
    if machine.claim:
        return _through_karpenter(machine, machine.claim, record, removal, deadline, policy, now)
    last_rung = _terminate(machine, record, removal, policy, now)
    if now >= deadline or last_rung.halt:  # a node that we could not terminate is not cordoned either
        return last_rung
    return (
        Step(halt=BlockedBy.DRAINING, then=deadline)
        if removal and removal.done
        else Step(RemovalAction.CORDON, then=deadline)
    )


def removal_record_for(
    rung: RemovalAction,
    machine: Machine,
    record: MachineRecord,
    removal: Removal | None,
    incident: Incident,
    policy: Policy,
    now: datetime,
) -> Removal:
    """What is written down before `rung` is taken. `removal` is one that `continues` the machine."""
    node = machine.node
    is_our_cordon = node is not None and (not node.cordoned or node.annotations.get(CORDONED_FOR) == "removal")
    return Removal(
        identity=record.identity,
        incident=incident.id or "",
        failed_since=removal.failed_since if removal else now - record.failed_for(now),
        started=removal.started if removal else now,
        drain_until=drain_deadline(record, removal, policy, now),
        rung=rung,
        round=incident.due_at or now,
        at=now,
        cordoned=(rung is RemovalAction.CORDON and is_our_cordon) or bool(removal and removal.cordoned),
        was_down=removal.was_down if removal else record.finding is Finding.DOWN,
    )


def _through_karpenter(
    machine: Machine,
    claim: NodeClaim,
    record: MachineRecord,
    removal: Removal | None,
    deadline: datetime,
    policy: Policy,
    now: datetime,
) -> Step:
    bounded = claim.deleting_since is not None and claim.terminate_at is not None and claim.terminate_at <= deadline
    # The patience runs from the first rung: Karpenter's own, or ours. For a `down` node, even if the API refused it.
    first_rungs = [deadline]
    if claim.deleting_since and not (record.finding and record.finding.may_be_working):
        first_rungs.append(claim.deleting_since)
    elif claim.deleting_since and claim.terminate_at:
        first_rungs.append(max(claim.deleting_since, claim.terminate_at))
    then = min(first_rungs) + ESCALATE_AFTER
    if now >= then:
        last_resort = _terminate(machine, record, removal, policy, now)
        if bounded or last_resort.rung or last_resort.halt is BlockedBy.UNDER_WAY:
            return last_resort
    promised = None if record.identity.kind is NodeKind.AUTO_MODE else then
    return Step(halt=BlockedBy.UNDER_WAY, then=promised) if bounded else Step(RemovalAction.DELETE_CLAIM, then=promised)


def _terminate(machine: Machine, record: MachineRecord, removal: Removal | None, policy: Policy, now: datetime) -> Step:
    if record.identity.kind is NodeKind.AUTO_MODE:
        return Step(halt=BlockedBy.AUTO_MODE)
    if machine.instance is None:
        return Step(halt=BlockedBy.EC2_UNREADABLE)
    if not carries_any(machine.instance.tags, owner_tags(policy.cluster)):
        return Step(halt=BlockedBy.UNTAGGED)
    if removal and removal.rung is RemovalAction.TERMINATE and removal.done and now < removal.at + ESCALATE_AFTER:
        return Step(halt=BlockedBy.UNDER_WAY, then=removal.at + ESCALATE_AFTER)
    return Step(RemovalAction.TERMINATE)


def is_leftover(machine: Machine) -> bool:
    """A Node object with no machine behind it. While it is only shutting down its pods may still hold their volumes."""
    node = machine.node
    return (
        machine.state is InstanceState.GONE
        and node is not None
        and node.legible
        and not node.is_ready
        and not node.deleting
    )
