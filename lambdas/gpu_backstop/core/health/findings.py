"""What counts as failed: from a machine's signals to findings, each with its evidence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpu_backstop.core.fleet.model import ACCELERATOR_RESOURCES, NODEPOOL, Condition, Node, NodeClaim
from gpu_backstop.core.health.xids import describe_xid, is_application_level, read_nvsentinel_xids, read_xids
from gpu_backstop.core.policy import Finding

# The EKS node monitoring agent: False is a fault.
GPU_CONDITION = "AcceleratedHardwareReady"
AGENT_CONDITIONS = frozenset({GPU_CONDITION, "ContainerRuntimeReady", "KernelReady", "NetworkingReady", "StorageReady"})
# Its reason is only the newest fault; earlier ones live on in the message.
_EARLIER_HARDWARE_FAULT = re.compile(r"Double Bit error|NVLink errors|issues in health check system", re.IGNORECASE)
_XID_REASON = re.compile(r"NvidiaXID[0-9]+(?:Error|Warning)")

# NVSentinel: True is a fault.
_NVSENTINEL_FAULT = re.compile(
    r"Gpu[A-Za-z]+Watch|SysLogs(?:XIDError|SXIDError|GPUFallenOff)|SyslogError|NVSwitch(?:FatalError|Down)"
)
_NVSENTINEL_DOUBT = frozenset({"DCGMError", "GpuDcgmConnectivityFailure", "NVSwitchNonFatalError", "CSPMaintenance"})
NVSENTINEL_STATE = "dgxc.nvidia.com/nvsentinel-state"
_NVSENTINEL_GAVE_UP = ("drain-failed", "remediation-failed")

_MAX_XIDS = 4
_MAX_DETAIL = 200


@dataclass(frozen=True, slots=True)
class Fault:
    finding: Finding
    evidence: str  # the same for every node with this fault, so a mail can say it once
    detail: str = ""  # the cluster's own words
    since: datetime | None = None


def faults_of(node: Node, claim: NodeClaim | None) -> Iterator[Fault]:
    """Every fault that the Node and its NodeClaim show."""
    if not node.legible:
        yield Fault(Finding.SUSPECT, "the Node object cannot be read")
        return
    ready = node.conditions.get("Ready")
    if ready is None:
        yield Fault(Finding.DOWN, "no Ready condition", since=node.created)
    elif ready.status != "True":
        yield _shown_by(Finding.DOWN, "Ready", ready)
    else:
        # A silent node's other conditions are frozen, so only a Ready node's count.
        yield from _reported_faults(node)
        yield from _missing_accelerators(node, claim)


def needs_a_look(node: Node) -> bool:
    """Whether the Node alone suggests a fault. Only such nodes cost calls for their NodeClaim and instance."""
    uninitialised = NODEPOOL in node.labels and node.labels.get("karpenter.sh/initialized") != "true"
    return uninitialised or next(faults_of(node, None), None) is not None


def _shown_by(finding: Finding, name: str, condition: Condition, meaning: str = "") -> Fault:
    cause = meaning or condition.reason
    evidence = f"{name}={condition.status}" + (f", {cause}" if cause else "")
    return Fault(finding, evidence[: 2 * _MAX_DETAIL], condition.message[:_MAX_DETAIL], condition.since)


def _reported_faults(node: Node) -> Iterator[Fault]:
    for name, condition in node.conditions.items():
        if condition.status == "False" and name == GPU_CONDITION:
            yield _agent_gpu_fault(condition)
        elif condition.status == "False" and name in AGENT_CONDITIONS:
            yield _shown_by(Finding.DEGRADED, name, condition)
        elif condition.status == "True" and name in _NVSENTINEL_DOUBT:
            yield _shown_by(Finding.SUSPECT, name, condition)
        elif condition.status == "True" and _NVSENTINEL_FAULT.fullmatch(name):
            xids = read_nvsentinel_xids(condition.message) if name == "SysLogsXIDError" else ()
            yield _shown_by(
                Finding.SUSPECT if xids and _harmless(xids) else Finding.DEGRADED, name, condition, _say(xids)
            )
    if (state := node.labels.get(NVSENTINEL_STATE)) in _NVSENTINEL_GAVE_UP:
        yield Fault(Finding.DEGRADED, f"NVSentinel gave up ({state})")


def _agent_gpu_fault(condition: Condition) -> Fault:
    xids = read_xids(f"{condition.reason}; {condition.message}")
    names_xid = _XID_REASON.fullmatch(condition.reason) is not None or (not condition.reason and bool(xids))
    only_monitoring = condition.reason == "DCGMError"
    harmless = (
        (names_xid or only_monitoring) and _harmless(xids) and not _EARLIER_HARDWARE_FAULT.search(condition.message)
    )
    reason = "DCGMError (the agent cannot reach DCGM)" if only_monitoring else "" if names_xid else condition.reason
    meaning = ", ".join(filter(None, (reason, _say(xids))))
    return _shown_by(Finding.SUSPECT if harmless else Finding.DEGRADED, GPU_CONDITION, condition, meaning)


def _harmless(xids: Sequence[int]) -> bool:
    return all(map(is_application_level, xids))


def _say(xids: Sequence[int]) -> str:
    return ", ".join(map(describe_xid, sorted(xids, key=is_application_level)[:_MAX_XIDS]))


def _missing_accelerators(node: Node, claim: NodeClaim | None) -> Iterator[Fault]:
    # Summed over resources: under MIG `nvidia.com/gpu` drops to 0 while the slices are on offer.
    if any(resource.allocatable for resource in node.accelerators.values()):
        for name, resource in node.accelerators.items():
            if 0 < resource.allocatable < resource.capacity:
                yield Fault(Finding.SUSPECT, f"{resource.allocatable} of {resource.capacity} {name} allocatable")
        return
    initialised = claim.conditions.get("Initialized") if claim else None
    if initialised and node.is_accelerated and _waits_for_accelerator(initialised):
        yield _shown_by(Finding.NO_GPU, "NodeClaim Initialized", initialised)
    for name, resource in node.accelerators.items():
        if resource.capacity:
            yield Fault(Finding.NO_GPU, f"0 of {resource.capacity} {name} allocatable")


def _waits_for_accelerator(initialised: Condition) -> bool:
    names_another = "/" in initialised.message and not any(
        name in initialised.message for name in ACCELERATOR_RESOURCES
    )
    return initialised.status != "True" and initialised.reason == "ResourceNotRegistered" and not names_another
