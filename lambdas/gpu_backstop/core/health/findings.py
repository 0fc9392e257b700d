"""What counts as failed: from a machine's signals to its faults."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from gpu_backstop.core.fleet.model import NODEPOOL, Impairment, Node, NodeClaim
from gpu_backstop.core.health.accelerators import missing_accelerators, shows_no_accelerator
from gpu_backstop.core.health.faults import Fault, Source, shown_by
from gpu_backstop.core.health.maintenance import driver_upgrade, has_failed_its_upgrade
from gpu_backstop.core.health.monitors import reported_faults
from gpu_backstop.core.policy import Finding, Policy

# The steps of Karpenter's termination, the last first, each with the status that it has while it lasts.
_TERMINATION_STEPS = {"InstanceTerminating": "True", "VolumesDetached": "Unknown", "Drained": "Unknown"}


def faults_of(node: Node, claim: NodeClaim | None, policy: Policy) -> Iterator[Fault]:
    """Every fault that the Node and its NodeClaim show, but for the `lasting_faults`."""
    if not node.legible:
        yield Fault(Finding.SUSPECT, "the Node object cannot be read")
        return
    ready = node.conditions.get("Ready")
    if ready is None:
        yield Fault(Finding.DOWN, "no Ready condition", since=node.created)
    elif ready.status != "True":
        yield shown_by(Finding.DOWN, "Ready", ready)
    else:
        # A silent node's other conditions are frozen, so only a Ready node's count.
        yield from reported_faults(node, policy)
        yield from missing_accelerators(node, claim)
        if has_failed_its_upgrade(node):
            yield Fault(Finding.SUSPECT, driver_upgrade(node))


def lasting_faults(node: Node, claim: NodeClaim | None, rule: Policy, now: datetime) -> Iterator[Fault]:
    """What every Ready node shows for a while, as it boots or as it goes."""
    if claim and claim.deleting_since:
        if now - claim.deleting_since >= rule.alert_after:
            step = termination_step(claim)
            evidence = "Karpenter has not finished deleting it" + (f" (NodeClaim {step})" if step else "")
            yield Fault(Finding.STUCK, evidence, since=claim.deleting_since)
    elif now - (node.created or now) >= rule.boot_grace:
        initialised, rebooting = (claim and claim.conditions.get(name) for name in ("Initialized", "Rebooting"))
        if initialised and initialised.status != "True" and not (rebooting and rebooting.status == "True"):
            since = max(filter(None, (initialised.since, node.conditions["Ready"].since)), default=None)
            yield replace(shown_by(Finding.STUCK, "NodeClaim Initialized", initialised), since=since)
        if fault := shows_no_accelerator(node):
            yield fault


def impaired(impairment: Impairment) -> Fault:
    advice = f", and AWS advises: {impairment.remediation[:100]}" if impairment.remediation else ""
    evidence = f"EC2's performance check is impaired{advice}"
    return Fault(Finding.DEGRADED, evidence, since=impairment.since, source=Source.EC2, needs_repair=True)


def termination_step(claim: NodeClaim) -> str:
    """How far Karpenter says that it has come with a deletion: `Drained=Unknown, Draining`."""
    for name, status in _TERMINATION_STEPS.items():
        if (condition := claim.conditions.get(name)) and condition.status == status:
            return f"{name}={status}" + (f", {condition.reason[:100]}" if condition.reason not in ("", name) else "")
    return ""


def needs_a_look(node: Node, policy: Policy) -> bool:
    """Whether the Node alone suggests a fault. Only such nodes cost calls for their NodeClaim and instance."""
    if NODEPOOL in node.labels and (node.deleting or node.labels.get("karpenter.sh/initialized") != "true"):
        return True
    return next(faults_of(node, None, policy), None) is not None or shows_no_accelerator(node) is not None
