"""The rules. Each signal in a record gives a finding; the first names the hypothesis and none is dropped."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from gpu_backstop.core.health.xids import XIDS, Repair, describe_xid
from gpu_backstop_cli.triage.cuda_errors import CudaError, find_cuda_error
from gpu_backstop_cli.triage.labels import Defect, defect_class, is_driver_failure, is_native_allocator, limits_clocks
from gpu_backstop_cli.triage.records import Record, exceeds

OUTSIDE_LIMIT_GIB = 4.0  # a policy, not a law: well above what a CUDA context and NCCL's buffers usually take

_OUT_OF_MEMORY, _DEVICES_UNAVAILABLE = 2, 46
_DEFECT_OF_CUDA_ERROR = {
    214: Defect.MEMORY,
    220: Defect.FABRIC,
    **dict.fromkeys((3, 34, 35, 36, 100, 209, 222, 802, 803, 804), Defect.DRIVER),
}
_READINGS = ("capacity_gib", "device_free_gib", "pytorch_allocated_gib", "pytorch_reserved_gib", "nvml_device_used_gib")
_DEVICE_EVIDENCE = ("new_xids", "new_uncorrectable_ecc", "clock_event_reasons", "dcgm_defects")


class Hypothesis(StrEnum):
    """In order of precedence: an OOM can be the visible end of any fault listed before it."""

    DEVICE_MEMORY_FAULT = "device-memory-fault"
    FABRIC_FAULT = "fabric-fault"
    XID_EVENT = "xid-event"
    PROCESS_CORRUPTED = "process-corrupted"
    DRIVER_RUNTIME = "driver-runtime"
    CLOCK_LIMITED = "clock-limited"
    APPLICATION_CAPACITY = "application-capacity"
    OUTSIDE_PYTORCH = "outside-pytorch"
    INCOMPLETE_MEMORY = "incomplete-memory"
    ALLOCATOR_FRAGMENTATION = "allocator-fragmentation"
    OOM_UNRESOLVED = "oom-unresolved"
    UNCLASSIFIED = "unclassified"


class Scope(StrEnum):
    """How much the repair must touch, from the least to the most."""

    NONE = "none"
    UNKNOWN = "unknown"
    PROCESS = "process"
    DEVICE = "device"
    NODE = "node"


_SCOPE_OF_REPAIR = {
    Repair.NONE: Scope.NONE,
    Repair.PROCESS: Scope.PROCESS,
    Repair.GPU_RESET: Scope.DEVICE,
    Repair.REBOOT: Scope.NODE,
    Repair.REPLACE: Scope.NODE,
}


@dataclass(frozen=True, slots=True)
class Triage:
    receipt_id: str | None
    hypothesis: Hypothesis
    outside_gib: float | None
    must_relaunch: bool
    scope: Scope
    why: str


@dataclass(frozen=True, slots=True)
class _Finding:
    hypothesis: Hypothesis
    scope: Scope
    why: str


def triage(record: Record) -> Triage:
    error = None if record.cuda_error is None else find_cuda_error(record.cuda_error)
    out_of_memory = error is not None and error.number == _OUT_OF_MEMORY
    findings = list(_faults(record, error))
    if pressure := _memory_pressure(record, out_of_memory):
        findings.append(pressure)
    elif out_of_memory:
        findings.append(_explain_oom(record))
    elif not findings:
        findings.append(_nothing_to_explain(record))
    return Triage(
        receipt_id=record.receipt_id,
        hypothesis=findings[0].hypothesis,
        outside_gib=record.outside_gib,
        must_relaunch=error is not None and error.poisons_process,
        scope=_widest(finding.scope for finding in findings),
        why=" ".join([" Also: ".join(finding.why for finding in findings), *_caveats(record, error)]),
    )


def _faults(record: Record, error: CudaError | None) -> Iterator[_Finding]:
    signs = _signs_of_defects(record, error)
    if memory := signs[Defect.MEMORY]:
        why = f"GPU memory is at fault ({memory}). Isolate the GPU, reset it and test it before it takes work."
        yield _Finding(Hypothesis.DEVICE_MEMORY_FAULT, Scope.DEVICE, why)
    if fabric := signs[Defect.FABRIC]:
        why = f"A link is at fault ({fabric}). Isolate the GPUs that share it and test them together."
        yield _Finding(Hypothesis.FABRIC_FAULT, Scope.NODE, why)
    if xids := dict.fromkeys(record.new_xids or ()):
        scope = _widest(_SCOPE_OF_REPAIR[XIDS[code].repair] if code in XIDS else Scope.UNKNOWN for code in xids)
        yield _Finding(Hypothesis.XID_EVENT, scope, f"The driver logged {', '.join(map(describe_xid, xids))}.")
    if error and error.poisons_process:
        why = f"After {error.name} ({error.number}) every CUDA call in the process fails. Relaunch it; do not retry."
        yield _Finding(Hypothesis.PROCESS_CORRUPTED, Scope.PROCESS, why)
    if driver := signs[Defect.DRIVER]:
        why = f"The driver or runtime is not usable ({driver}). Compare the node's driver with the image's CUDA."
        yield _Finding(Hypothesis.DRIVER_RUNTIME, Scope.NODE, why)
    if clocks := signs[Defect.CLOCKS]:
        why = f"Clocks are held down ({clocks}). Check the power limit and the temperature under load."
        yield _Finding(Hypothesis.CLOCK_LIMITED, Scope.DEVICE, why)


def _signs_of_defects(record: Record, error: CudaError | None) -> dict[Defect, str]:
    signs = [(defect_class(label), f"DCGM: {label}") for label in record.dcgm_defects or ()]
    signs += [(Defect.CLOCKS, reason) for reason in record.clock_event_reasons or () if limits_clocks(reason)]
    if record.new_uncorrectable_ecc:
        signs.append((Defect.MEMORY, f"new uncorrectable ECC errors: {record.new_uncorrectable_ecc}"))
    if error:
        signs.append((_DEFECT_OF_CUDA_ERROR.get(error.number), error.name))
    elif is_driver_failure(str(record.cuda_error)):
        signs.append((Defect.DRIVER, str(record.cuda_error)))
    return {defect: ", ".join(sign for kind, sign in signs if kind is defect) for defect in Defect}


def _memory_pressure(record: Record, out_of_memory: bool) -> _Finding | None:
    """The two conclusions that stand even when other readings are missing."""
    capacity, live, request = record.capacity_gib, record.pytorch_allocated_gib, record.oom_request_gib
    if out_of_memory and capacity and request and exceeds((live or 0) + request, capacity):
        demand = f"{_gib(live)} of live tensors plus a request for" if live else "A request for"
        why = f"{demand} {_gib(request)} is more than the GPU's {_gib(capacity)}. Shrink the batch, cache or model."
        return _Finding(Hypothesis.APPLICATION_CAPACITY, Scope.PROCESS, why)
    if record.outside_gib is not None and not exceeds(OUTSIDE_LIMIT_GIB, record.outside_gib):
        why = (
            f"{_gib(record.outside_gib)} is in use outside PyTorch's allocator"
            f"{'' if out_of_memory else ', though no allocation is recorded as failed'}. "
            "Find its owner (NCCL, a library, another process) before tuning the allocator."
        )
        return _Finding(Hypothesis.OUTSIDE_PYTORCH, Scope.PROCESS, why)
    return None


def _explain_oom(record: Record) -> _Finding:
    request, free, backend = record.oom_request_gib, record.device_free_gib, record.allocator_backend
    split, largest = record.inactive_split_gib, record.largest_inactive_split_gib
    if free is None or _missing(record, _READINGS):
        return _incomplete(record, _READINGS)
    if not request:
        return _unresolved("the size of the request is not known")
    if backend is None or not is_native_allocator(backend):
        return _unresolved(
            f"split blocks are evidence only for the native allocator, not {backend or 'an unknown one'}"
        )
    if split is None or largest is None:
        return _incomplete(record, ("inactive_split_gib", "largest_inactive_split_gib"))
    if not exceeds(request, max(free, largest)):
        return _unresolved(f"by these readings {_gib(request)} would have fitted; they may be from another moment")
    if exceeds(request, split):
        return _unresolved(f"{_gib(split)} of split blocks would not hold {_gib(request)} even in one piece")
    why = (
        f"{_gib(split)} lies idle in split blocks, but the largest ({_gib(largest)}) cannot hold the {_gib(request)} "
        "requested. Save a memory snapshot, then restart the process; if it comes back, bound batch and sequence sizes."
    )
    return _Finding(Hypothesis.ALLOCATOR_FRAGMENTATION, Scope.PROCESS, why)


def _nothing_to_explain(record: Record) -> _Finding:
    if _missing(record, _READINGS):
        return _incomplete(record, _READINGS)
    why = "No failed allocation or device fault is recorded. That does not show that the GPU is healthy."
    return _Finding(Hypothesis.UNCLASSIFIED, Scope.UNKNOWN, why)


def _incomplete(record: Record, needed: Iterable[str]) -> _Finding:
    why = f"Memory cannot be accounted for without {_missing(record, needed)}."
    return _Finding(Hypothesis.INCOMPLETE_MEMORY, Scope.UNKNOWN, why)


def _unresolved(because: str) -> _Finding:
    return _Finding(Hypothesis.OOM_UNRESOLVED, Scope.PROCESS, f"An allocation failed, but {because}.")


def _caveats(record: Record, error: CudaError | None) -> Iterator[str]:
    if record.cuda_error is None:
        yield "Without cuda_error it is unknown whether an allocation failed or the process must be relaunched."
    elif error is None and not is_driver_failure(str(record.cuda_error)):
        yield f"CUDA error {record.cuda_error!r} is unknown, and so is whether the process must be relaunched."
    elif error and error.number == _DEVICES_UNAVAILABLE:
        yield f"{error.name} means that the GPU is busy: look for a process that holds it, or for a pending reset."
    if unknown := [label for label in record.dcgm_defects or () if defect_class(label) is None]:
        yield f"Not a known DCGM defect class, so not weighed: {', '.join(unknown)}."
    if missing := _missing(record, _DEVICE_EVIDENCE):
        yield f"Not collected: {missing}."


def _missing(record: Record, fields: Iterable[str]) -> str:
    return ", ".join(field for field in fields if getattr(record, field) is None)


def _widest(scopes: Iterable[Scope]) -> Scope:
    return max(scopes, key=list(Scope).index)


def _gib(amount: float) -> str:
    return f"{amount:.2f} GiB"
