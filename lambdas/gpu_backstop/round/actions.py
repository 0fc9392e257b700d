"""The only code that removes anything. Each action works on objects exactly as they were just read, or not at all."""

from datetime import datetime, timedelta

from gpu_backstop.adapters.kube_http import ClusterError, Conflict
from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.core.alerts.outages import ReadFailureCause
from gpu_backstop.core.fleet.model import OUT_OF_SERVICE_TAINT, TERMINATION_TIMESTAMP, Machine, NodeClaim, Purpose
from gpu_backstop.core.health.holds import holds_on_instance, holds_on_node
from gpu_backstop.core.removal.escalation import is_leftover
from gpu_backstop.core.removal.steps import RemovalAction
from gpu_backstop.core.times import write_time

# Up to 1.12 Karpenter gives pods the time left as their grace. A grace of 0 drops a pod at once, while on a node that
# is only cut off it still runs. Less than 0 becomes 1.
_AGO = timedelta(seconds=2)


def perform(backstop: Backstop, action: RemovalAction, machine: Machine, name: str, drain_until: datetime) -> None:
    """Raises Conflict if the machine has changed since it was read. Only a reboot does harm if it is repeated."""
    if action is RemovalAction.TERMINATE:
        _require_same_node(backstop, machine, name)
        backstop.instances.terminate(machine.key)
    elif action is RemovalAction.REBOOT:
        _require_same_node(backstop, machine, name)
        backstop.instances.reboot(machine.key)
    elif action is RemovalAction.DELETE_CLAIM and machine.claim:
        _delete_claim(backstop, machine, machine.claim, name, drain_until)
    elif action is RemovalAction.CORDON and machine.node and not machine.node.cordoned:
        backstop.cluster.cordon(machine.node, Purpose.REMOVAL)


def clear_leftover(backstop: Backstop, machine: Machine) -> bool:
    """Free the pods and volumes on the Node of an instance that is gone, and delete it. True if it has the taint.

    A finalizer may keep the Node for as long as its owner is down. Until then only the taint lets its pods go.
    """
    node = backstop.cluster.node(machine.node.name) if machine.node else None
    if node is None or node.key != machine.key or not is_leftover(Machine(machine.key, node, None, machine.instance)):
        return False
    holds = [
        *holds_on_node(node, backstop.policy.exclude),
        *holds_on_instance(machine.instance.tags if machine.instance else {}),
    ]
    if any(hold.is_active(backstop.now()) for hold in holds):
        return False
    if OUT_OF_SERVICE_TAINT not in node.taints:
        try:
            node = backstop.cluster.mark_out_of_service(node)
        except ClusterError as error:  # such as a right that has not been granted since an upgrade
            logger.warning("not marked out of service", machine=machine.key, why=str(error))
    if not node.deleting:
        backstop.cluster.delete_node(node)
    return OUT_OF_SERVICE_TAINT in node.taints


def unstamp(backstop: Backstop, claim: NodeClaim, drain_until: datetime) -> None:
    """Left on a node that lives on, our timestamp would make some later, ordinary deletion skip its drain."""
    if claim.deleting_since is None and claim.terminate_at and claim.terminate_at <= drain_until:
        backstop.cluster.set_termination_time(claim, None)


def _delete_claim(backstop: Backstop, machine: Machine, claim: NodeClaim, name: str, drain_until: datetime) -> None:
    """As Karpenter's own repair does it. Without the timestamp, one protected pod holds up the drain for ever."""
    ours = write_time(drain_until - _AGO if drain_until <= backstop.now() else drain_until)
    try:
        stamped = claim if _bears(claim, ours) else backstop.cluster.set_termination_time(claim, ours)
        if stamped.deleting_since is None:
            _require_same_node(backstop, machine, name)
            backstop.cluster.delete_claim(stamped)
    except ClusterError:
        # The answer may have been lost after the deletion took effect.
        after = backstop.cluster.claim(claim.name)
        if after and after.uid == claim.uid:
            if after.deleting_since and _bears(after, ours):
                return
            unstamp(backstop, after, drain_until)
        raise


def _bears(claim: NodeClaim, timestamp: str) -> bool:
    return claim.annotations.get(TERMINATION_TIMESTAMP) == timestamp


def _require_same_node(backstop: Backstop, machine: Machine, name: str) -> None:
    """It is the Node that recovers, and neither EC2 nor a NodeClaim can be given a precondition on it."""
    read = {node.name: node for node in machine.nodes}
    for one in dict.fromkeys((*read, name)):
        current, earlier = backstop.cluster.node(one), read.get(one)
        if earlier is None:  # it had no Node by this name: one may have it now, if that is another instance's
            is_unchanged = current is None or current.instance_id not in (machine.key, None)
        else:
            is_unchanged = current is not None and (current.uid, current.version) == (earlier.uid, earlier.version)
        if not is_unchanged:
            raise Conflict(ReadFailureCause.API_ERROR, "the Node changed after it was read")
