"""NVIDIA's Xid codes: what each means, the smallest repair that answers it, and how to find them in text.

Repairs follow the immediate action in NVIDIA's catalog for Ampere and newer GPUs:
https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum


class Repair(StrEnum):
    """From the smallest to the largest."""

    NONE = "none"
    PROCESS = "process"
    GPU_RESET = "gpu-reset"
    REBOOT = "reboot"
    REPLACE = "replace"


@dataclass(frozen=True, slots=True)
class Xid:
    meaning: str
    repair: Repair


_ROWS: tuple[tuple[Iterable[int], str, Repair], ...] = (
    ([8], "GPU work timed out", Repair.PROCESS),
    ([11, 25, 32], "bad command stream", Repair.PROCESS),
    ([13], "graphics engine exception", Repair.PROCESS),
    ([31], "GPU memory page fault", Repair.PROCESS),
    ([37, 38], "driver firmware error", Repair.NONE),
    ([39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)], "copy engine error", Repair.PROCESS),
    ([43], "an application's channel stopped", Repair.NONE),
    ([44], "fault in a context switch", Repair.NONE),
    ([45], "cleanup after another error", Repair.NONE),
    ([46, 158], "GPU timed out", Repair.GPU_RESET),
    ([48], "double-bit ECC error", Repair.GPU_RESET),
    ([54], "auxiliary power missing", Repair.REPLACE),
    ([60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139], "video or image engine error", Repair.PROCESS),
    ([62], "microcontroller halted", Repair.GPU_RESET),
    # The EKS agent fails a node for 63, but the GPU works on: the spare row is swapped in at its next reset.
    ([63], "memory row marked for remapping", Repair.NONE),
    ([64], "memory row remapping failed", Repair.GPU_RESET),
    ([66, 67], "illegal access by the driver", Repair.NONE),
    ([69], "graphics engine class error", Repair.PROCESS),
    ([74], "NVLink error", Repair.GPU_RESET),
    ([78], "vGPU failed to start", Repair.REPLACE),
    ([79], "GPU fell off the bus", Repair.REBOOT),
    ([80], "corrupt data sent to the GPU", Repair.PROCESS),
    ([92], "many corrected ECC errors", Repair.NONE),
    ([93], "InfoROM wear limit passed", Repair.NONE),
    ([94], "contained memory error", Repair.PROCESS),
    ([95], "uncontained memory error", Repair.GPU_RESET),
    ([106, 107], "test message", Repair.NONE),
    ([109], "context switch timed out", Repair.GPU_RESET),
    ([110], "security fault", Repair.GPU_RESET),
    ([119], "GSP firmware timed out", Repair.GPU_RESET),
    ([120], "GSP firmware error", Repair.GPU_RESET),
    ([121], "chip-to-chip link error", Repair.NONE),
    ([136], "link training failed", Repair.GPU_RESET),
    ([137], "NVLink privilege error", Repair.NONE),
    ([140], "unrecovered ECC error", Repair.GPU_RESET),
    ([141], "CUDA fast path error", Repair.NONE),
    ([142], "video encoder error", Repair.REPLACE),
    ([143], "GPU failed to initialise", Repair.GPU_RESET),
    (range(144, 151), "NVLink 5 error", Repair.GPU_RESET),
    ([151], "key rotation failed", Repair.REBOOT),
    ([152, 153], "deep learning accelerator error", Repair.NONE),
    ([154], "driver asks for recovery", Repair.GPU_RESET),
    ([155], "NVLink software error", Repair.GPU_RESET),
    ([156], "GPU resource retired", Repair.GPU_RESET),
    ([157], "GPU resource retirement failed", Repair.NONE),
    ([159], "chip-to-chip protocol error", Repair.GPU_RESET),
    ([160], "memory channel retired", Repair.NONE),
    ([161], "memory channel retirement failed", Repair.NONE),
    # NVIDIA gives no action for 162-172.
    (range(162, 166), "power smoothing changed", Repair.NONE),
    ([166, 170], "encrypted NVLink error", Repair.GPU_RESET),
    ([167], "PCIe timed out", Repair.GPU_RESET),
    ([168], "GPU memory reduced by errors", Repair.GPU_RESET),
    ([169], "security microcontroller halted", Repair.GPU_RESET),
    ([171, 172], "detail of a double-bit ECC error", Repair.GPU_RESET),
)
XIDS: Mapping[int, Xid] = {code: Xid(meaning, repair) for codes, meaning, repair in _ROWS for code in codes}
# The action for these is in the rest of their line. The table has the usual fatal one, for the number alone.
DEPENDS_ON_THE_LINE = frozenset({*range(144, 151), 154})
_RECOVERY_ACTION = re.compile(r"\bto 0x[0-9a-f]+ \(([^()]{1,40})\)")

_ADVICE = {63: "the GPU works on, but EC2 advises replacing it"}
_NEEDS = {
    Repair.NONE: "needs no repair",
    Repair.PROCESS: "needs a process restart",
    Repair.GPU_RESET: "needs a GPU reset",
    Repair.REBOOT: "needs a reboot",
    Repair.REPLACE: "needs replacing",
}

# The rest of the line is swallowed, because it names a process and anyone can call theirs "XID-79".
_KERNEL_LINE = r"\bXid \([^()\n]{1,80}\): ?([0-9]{1,4})\b(?:(?!Xid \()[^;\r\n])*"
_MENTION = r"(?:\bNvidia|\b)XID[-_ ]?([0-9]{1,4})(?![0-9]|:[0-9a-f]|x[0-9a-f])"
_IN_KERNEL_LOG = re.compile(_KERNEL_LINE)
_ANYWHERE = re.compile(f"{_KERNEL_LINE}|{_MENTION}", re.IGNORECASE | re.ASCII)
# An entry opens with `ErrorCode:79 `, once for each code, or with `[79]`. NVLink 5 codes look like `145.RLW_REMAP`.
_NVSENTINEL_CODES = re.compile(r"\s*(?:((?:ErrorCode:\S+\s*)+)|\[([^\]]{1,80})\])")
_NVSENTINEL_CODE = re.compile(r"(?:ErrorCode:)?(?:XID[-_]?(?:ERROR_)?)?([0-9]{1,4})(?:\.[A-Z]\w*)?", re.IGNORECASE)


def read_xids(text: str) -> tuple[int, ...]:
    """The distinct Xids, in order, in a node monitoring agent's reason or message, or in kernel log lines."""
    return _distinct(logged or mentioned for logged, mentioned in _ANYWHERE.findall(text))


def read_kernel_xids(log: str) -> dict[int, Repair | None]:
    """The Xids that the driver itself logged, each with the largest repair that its lines call for; None if unknown."""
    repairs: dict[int, Repair | None] = {}
    for line in _IN_KERNEL_LOG.finditer(log):
        code = int(line[1])
        found = filter(None, (repairs.get(code), _repair_for(code, line[0])))
        repairs[code] = max(found, key=list(Repair).index, default=None)
    return repairs


def read_nvsentinel_xids(message: str) -> tuple[int, ...]:
    """The distinct Xids, in order, in the message of NVSentinel's SysLogsXIDError condition."""
    entries = re.split(r"[;\n]", message)
    return _distinct(code for entry in entries for code in _opening_codes(entry) or read_xids(entry))


def is_application_level(code: int, repair: Repair | None = None) -> bool:
    """Whether restarting the process, or nothing at all, is enough. Such an Xid must never cost a node."""
    return code in XIDS and (repair or XIDS[code].repair) in (Repair.NONE, Repair.PROCESS)


def is_fatal(code: int) -> bool:
    """An Xid that NVIDIA's catalog lacks is neither this nor application-level."""
    return code in XIDS and not is_application_level(code)


def describe_xid(code: int, repair: Repair | None = None) -> str:
    if (xid := XIDS.get(code)) is None:
        return f"Xid {code} (unknown code)"
    return f"Xid {code} ({xid.meaning}; {_ADVICE.get(code) or _NEEDS[repair or xid.repair]})"


def _repair_for(code: int, line: str) -> Repair | None:
    if code == 154 and (action := _RECOVERY_ACTION.search(line)):
        return Repair.NONE if action[1] == "None" else Repair.REBOOT if "Reboot" in action[1] else Repair.GPU_RESET
    if code in DEPENDS_ON_THE_LINE and " Nonfatal " in line:
        return Repair.NONE
    return XIDS[code].repair if code in XIDS else None


def _opening_codes(entry: str) -> tuple[int, ...]:
    opening = _NVSENTINEL_CODES.match(entry)
    words = (opening[1] or opening[2]).replace(",", " ").split() if opening else []
    return _distinct(code[1] for word in words if (code := _NVSENTINEL_CODE.fullmatch(word)))


def _distinct(codes: Iterable[int | str]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(map(int, codes)))
