"""The faults that agents report on a Ready node. Each is judged by what it says, and not by its condition's type.

A message has a part for each fault since the agent started. It is harmless only if every part is known to be,
and it needs repair only if some part is known to.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from gpu_backstop.core.fleet.model import Condition, Node
from gpu_backstop.core.health.faults import Fault, shown_by
from gpu_backstop.core.health.xids import (
    DEPENDS_ON_THE_LINE,
    describe_xid,
    is_application_level,
    is_fatal,
    read_nvsentinel_xids,
    read_xids,
)
from gpu_backstop.core.policy import AGENT_CONDITIONS, Finding, Policy

# The EKS node monitoring agent: False is a fault.
GPU_CONDITION = "AcceleratedHardwareReady"
CANNOT_REACH_DCGM = "DCGMError"
_XID_REASON = re.compile(r"NvidiaXID[0-9]+(?:Error|Warning)")
_HARMLESS_REASONS = {
    CANNOT_REACH_DCGM: "DCGMError (the agent cannot reach DCGM)",
    "DCGMHealthCode122": "DCGMHealthCode122 (the IMEX daemon is not running)",
}
_HARMLESS_PART = re.compile(
    r"^(?:failed to|unable to|error)\b.{0,80}(?:DCGM|host ?engine)|^DCGM is not initialized|^host ?engine connection"
    r"|^error watching fields|health check system with error code 122$",
    re.IGNORECASE,
)

# NVSentinel and node-problem-detector: True is a fault.
_NVSENTINEL_FAULT = re.compile(
    r"Gpu[A-Za-z]+Watch|SysLogs(?:XIDError|SXIDError|GPUFallenOff)|SyslogError|NVSwitch(?:FatalError|Down)"
)
_NVSENTINEL_DOUBT = frozenset({"DCGMError", "GpuDcgmConnectivityFailure", "NVSwitchNonFatalError", "CSPMaintenance"})
_NO_ACTION = re.compile(r"Recommended ?Action[=:] ?NONE$")
_DCGM_CODE = re.compile(r"\bDCGM_FR_\w+")
_IDLE_IMEX = "DCGM_FR_IMEX_UNHEALTHY"  # it runs only while a job spans several nodes
NVSENTINEL_STATE = "dgxc.nvidia.com/nvsentinel-state"
_NVSENTINEL_GAVE_UP = ("drain-failed", "remediation-failed")
_DETECTED_PROBLEMS = frozenset({"KernelDeadlock", "ReadonlyFilesystem", "NeuronHealth"})

# Besides the fatal Xids, as a condition's type, reason or message names them. The numbers are DCGM's for its four.
_KNOWN_FAULT = re.compile(
    r"NvidiaDoubleBitError|Nvidia Double Bit error|(?i:(?:HBM|NC|SRAM)[_ ]?Uncorrectable)"
    r"|DCGM_FR_(?:VOLATILE_DBE_DETECTED|ROW_REMAP_FAILURE|UNCONTAINED_ERROR|FALLEN_OFF_BUS)\b"
    r"|(?:DCGMHealthCode|health check system with error code )(?:4|80|81|120)\b"
    r"|^(?:SysLogsGPUFallenOff|KernelDeadlock|ReadonlyFilesystem) "
)
_MAX_XIDS = 4


def reported_faults(node: Node, policy: Policy) -> Iterator[Fault]:
    faults = list(_of_conditions(node, policy))
    yield from faults
    if (state := node.labels.get(NVSENTINEL_STATE)) in _NVSENTINEL_GAVE_UP:
        # It also gives up on what it has no remedy for, such as an idle IMEX daemon.
        is_harmless = bool(faults) and all(fault.finding is Finding.SUSPECT for fault in faults)
        yield Fault(Finding.SUSPECT if is_harmless else Finding.DEGRADED, f"NVSentinel gave up ({state})")


def _of_conditions(node: Node, policy: Policy) -> Iterator[Fault]:
    for name, condition in node.conditions.items():
        if own := [one for one in policy.conditions if one.type == name and one.reason in (None, condition.reason)]:
            findings = (Finding(one.finding) for one in own if one.status == condition.status)
            yield from (shown_by(one, name, condition, needs_repair=one is Finding.DEGRADED) for one in findings)
        elif condition.status == "False" and name in AGENT_CONDITIONS:
            yield _agent_gpu_fault(condition) if name == GPU_CONDITION else shown_by(Finding.DEGRADED, name, condition)
        elif condition.status == "True" and _is_a_fault_if_true(name, condition.reason):
            yield _fault_if_true(name, condition)


def cannot_reach_dcgm(node: Node) -> bool:
    condition = node.conditions.get(GPU_CONDITION)
    return condition is not None and (condition.status, condition.reason) == ("False", CANNOT_REACH_DCGM)


def _agent_gpu_fault(condition: Condition) -> Fault:
    """Its reason is only the newest fault."""
    reason, xids = condition.reason, read_xids(f"{condition.reason}; {condition.message}")
    names_xid = _XID_REASON.fullmatch(reason) is not None or (not reason and bool(xids))
    parts = _parts(condition.message)
    is_only_the_reason = reason == CANNOT_REACH_DCGM and len(parts) == 1
    is_harmless = (
        (names_xid or reason in _HARMLESS_REASONS)
        and all(map(is_application_level, xids))
        and (is_only_the_reason or all(read_xids(part) or _HARMLESS_PART.search(part) for part in parts))
    )
    said = "" if names_xid else _HARMLESS_REASONS.get(reason, reason)
    hidden = "after an earlier fault" if reason in _HARMLESS_REASONS and not (is_harmless or xids) else ""
    meaning = ", ".join(filter(None, (said, hidden, _say(xids))))
    if is_harmless:
        return shown_by(Finding.SUSPECT, GPU_CONDITION, condition, meaning)
    return _degraded(GPU_CONDITION, condition, parts, xids, meaning)


@lru_cache(maxsize=256)  # every healthy Node has the same few
def _is_a_fault_if_true(name: str, reason: str) -> bool:
    is_nvsentinels = reason == f"{name}IsNotHealthy" or _NVSENTINEL_FAULT.fullmatch(name) is not None
    return is_nvsentinels or name in _NVSENTINEL_DOUBT or name in _DETECTED_PROBLEMS


def _fault_if_true(name: str, condition: Condition) -> Fault:
    if name in _DETECTED_PROBLEMS:
        return _degraded(name, condition, _parts(condition.message))
    if name in _NVSENTINEL_DOUBT:
        return shown_by(Finding.SUSPECT, name, condition)
    entries = _whole_entries(name, _parts(condition.message))
    xids = tuple(dict.fromkeys(code for entry in entries for code in _xids_of(name, entry)))
    harmful = [entry for entry in entries if not _is_harmless(name, entry)]
    if entries and not harmful:
        idle_imex = "the IMEX daemon is not running" if _IDLE_IMEX in condition.message else ""
        return shown_by(Finding.SUSPECT, name, condition, _say(xids) or idle_imex)
    return _degraded(name, condition, harmful, [code for one in harmful for code in _xids_of(name, one)], _say(xids))


def _degraded(name: str, condition: Condition, parts: list[str], xids: Sequence[int] = (), meaning: str = "") -> Fault:
    is_known = any(map(is_fatal, xids)) or _KNOWN_FAULT.search(f"{name} {condition.reason} {'; '.join(parts)}")
    return shown_by(Finding.DEGRADED, name, condition, meaning, needs_repair=bool(is_known))


def _whole_entries(name: str, parts: list[str]) -> list[str]:
    """NVSentinel cuts a long message within an entry, and adds `;...`. What is left of that entry may name an Xid."""
    if parts[-1:] != ["..."]:
        return parts
    is_telling = len(parts) <= 2 or not all(map(is_application_level, _xids_of(name, parts[-2])))
    return parts[:-1] if is_telling else parts[:-2]


def _is_harmless(name: str, entry: str) -> bool:
    xids, codes = _xids_of(name, entry), set(_DCGM_CODE.findall(entry))
    serious = {code for code in xids if not is_application_level(code)}
    if _NO_ACTION.search(entry):
        return serious <= DEPENDS_ON_THE_LINE
    # NVSentinel's analyzer names harmless Xids too, when they repeat on one GPU in a way that points to the hardware.
    only_xids = bool(xids) and codes <= {"DCGM_FR_XID_ERROR"} and _NVSENTINEL_FAULT.fullmatch(name) is not None
    return not serious and (only_xids or codes == {_IDLE_IMEX})


def _xids_of(name: str, entry: str) -> Sequence[int]:
    """In any other condition, a number after `ErrorCode` is DCGM's."""
    return read_nvsentinel_xids(entry) if name == "SysLogsXIDError" else read_xids(entry)


def _parts(message: str) -> list[str]:
    return [part for part in map(str.strip, re.split(r"[;\n]", message)) if part]


def _say(xids: Sequence[int]) -> str:
    return ", ".join(map(describe_xid, sorted(xids, key=is_application_level)[:_MAX_XIDS]))
