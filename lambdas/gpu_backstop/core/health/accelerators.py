"""A Ready node that offers none of its accelerators, or too few."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_backstop.core.fleet.gpu_counts import installed_gpus, offered_gpus
from gpu_backstop.core.fleet.model import ACCELERATOR_RESOURCES, Node, NodeClaim, Slices
from gpu_backstop.core.health.faults import Fault, shown_by
from gpu_backstop.core.health.maintenance import driver_upgrade
from gpu_backstop.core.policy import Finding


def missing_accelerators(node: Node, claim: NodeClaim | None) -> Iterator[Fault]:
    if not _offers_under_other_names(node):
        for fault in _missing(node, claim):
            yield _with_upgrade(fault, node)


def shows_no_accelerator(node: Node) -> Fault | None:
    """It has no such resource at all, as is normal while it boots."""
    if node.slices is not Slices.NONE or node.accelerators or _offers_under_other_names(node):
        return None
    return _with_upgrade(Fault(Finding.SUSPECT, "it has no accelerator resource, and no ResourceSlice names it"), node)


def _offers_under_other_names(node: Node) -> bool:
    """As when virtual machines get its GPUs. The kubelet keeps the name that was used before, at 0."""
    return node.has_renamed_gpus or node.labels.get("nvidia.com/gpu.workload.config", "").startswith("vm-")


def _missing(node: Node, claim: NodeClaim | None) -> Iterator[Fault]:
    # Summed over resources: under MIG `nvidia.com/gpu` drops to 0 while the slices are on offer.
    if any(resource.allocatable for resource in node.accelerators.values()):
        yield from _too_few(node)
        return
    if node.slices is Slices.SOME:
        return
    if claim and node.is_accelerated and node.slices is not Slices.UNREADABLE and _waits_for_accelerator(node, claim):
        yield shown_by(Finding.NO_GPU, "NodeClaim Initialized", claim.conditions["Initialized"])
    for name, resource in node.accelerators.items():
        if resource.capacity:
            yield Fault(Finding.NO_GPU, f"0 of {resource.capacity} {name} allocatable")
    if node.accelerators and node.has_no_capacity:
        # Five minutes after a device plugin dies, the kubelet sets the capacity to 0 too. So it does on a move to DRA.
        evidence = f"0 {min(node.accelerators)}, as when the device plugin is dead"
        if node.slices is Slices.UNREADABLE:
            yield Fault(Finding.SUSPECT, f"{evidence}; ResourceSlices cannot be listed")
        else:
            yield Fault(Finding.NO_GPU, evidence)


def _too_few(node: Node) -> Iterator[Fault]:
    for name, resource in node.accelerators.items():
        if 0 < resource.allocatable < resource.capacity:
            yield Fault(Finding.SUSPECT, f"{resource.allocatable} of {resource.capacity} {name} allocatable")
    offered, installed = offered_gpus(node), installed_gpus(node)
    if offered and installed and offered < installed:
        yield Fault(Finding.SUSPECT, f"it shows {offered} of the {installed} GPUs that its instance type has")


def _waits_for_accelerator(node: Node, claim: NodeClaim) -> bool:
    """Of several resources that are missing, the message names any one."""
    initialised = claim.conditions.get("Initialized")
    if initialised is None or initialised.status == "True" or initialised.reason != "ResourceNotRegistered":
        return False
    names_another = "/" in initialised.message and not any(
        name in initialised.message for name in ACCELERATOR_RESOURCES
    )
    return node.slices is Slices.NONE or not names_another


def _with_upgrade(fault: Fault, node: Node) -> Fault:
    upgrade = driver_upgrade(node)
    return replace(fault, evidence=f"{fault.evidence}; {upgrade}") if upgrade else fault
