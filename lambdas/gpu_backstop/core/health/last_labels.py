"""A node's rule and its exclusion go by labels, which are lost with the Node object. These stand in for them."""

from collections.abc import Mapping
from datetime import datetime

from gpu_backstop.core.fleet.model import NODEPOOL, Machine, Node
from gpu_backstop.core.health.clocks import ScanTimes
from gpu_backstop.core.health.records import Identity, MachineRecord
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.rules import matching_rule, possible_rules

_MOST_LABEL_BYTES = 32_000  # every probe reads every record


def labels_of(machine: Machine, known: MachineRecord) -> Mapping[str, str] | None:
    if not (machine.node and machine.node.legible):
        return known.labels
    labels = machine.node.labels
    return labels if sum(map(len, (*labels, *labels.values()))) <= _MOST_LABEL_BYTES else None


def rules(machine: Machine, known: MachineRecord, identity: Identity, policy: Policy) -> tuple[str, ...]:
    labels = machine.node.labels if machine.node and machine.node.legible else known.labels
    if labels is not None:
        return (matching_rule(policy, labels),)
    return possible_rules(policy, _labels_it_must_have(machine, identity))


def earlier_rules(
    machine: Machine, known: MachineRecord, identity: Identity, policy: Policy, now: datetime
) -> tuple[str, ...]:
    """A kubelet registers again without the labels that people added. The old Node's rule stands until it recovers."""
    node, names = machine.node, known.earlier_rules
    if node and known.labels is not None and known.identity.node_uid not in ("", node.uid):
        names = known.rules or ()
    elif node and known.labels is None and _has_just_registered_again(node, known, identity, policy, now):
        names = possible_rules(policy, node.labels)  # the old one was healthy, so its labels were not kept
    return tuple(name for name in names if name in policy.by_rule)


def _has_just_registered_again(
    node: Node, known: MachineRecord, identity: Identity, policy: Policy, now: datetime
) -> bool:
    if known.never_well and not known.identity.node_uid:  # it has been seen without a Node since its launch
        return False
    created, started = node.created, identity.started
    return bool(created and started and created - started > policy.boot_grace and now - created < policy.recovery)


def _labels_it_must_have(machine: Machine, identity: Identity) -> dict[str, str]:
    """Its Node gets these from the instance and the NodeClaim. It may have had any others besides."""
    tags = machine.instance.tags if machine.instance else {}
    implied = {
        "node.kubernetes.io/instance-type": identity.instance_type,
        "topology.kubernetes.io/zone": identity.zone,
        NODEPOOL: tags.get(NODEPOOL, ""),
        "eks.amazonaws.com/nodegroup": tags.get("eks:nodegroup-name", ""),
    }
    return {
        **{key: value for key, value in implied.items() if value},
        **(machine.claim.labels if machine.claim else {}),
    }


def judged_by(before: MachineRecord | None, times: ScanTimes, policy: Policy) -> tuple[str, ...]:
    """Had one of today's selectors matched its Node while we looked, its record would have that hold."""
    if before is None:
        return () if times.last is None or times.had_gap_over(policy.recovery) else policy.exclude
    return policy.exclude if before.judged_by is None else before.judged_by
