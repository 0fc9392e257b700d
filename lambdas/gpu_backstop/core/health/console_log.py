"""Clues in an EC2 console log, worded without times, addresses or pids so that nodes with one fault share a phrase."""

import re

from gpu_backstop.core.health.xids import describe_xid, is_application_level, read_kernel_xids

MOST_CLUES = 5
_MOST_VICTIMS = 3
_LONGEST_CAUSE = 60
_OFF_THE_BUS = 79

_PANIC = re.compile(r"Kernel panic - not syncing:?([^\n]*)")
# The capital O leaves out "Memory cgroup out of memory": a container that met its own limit says nothing of the node.
_OOM_KILL = re.compile(r"Out of memory(?: \(\w{1,40}\))?: Kill(?:ed)? process [0-9]+ \(([^\n)]{0,32})\)")
_CONTAINER_OOM_KILL = "Memory cgroup out of memory: Kill"
_FELL_OFF = re.compile(r"NVRM: [^\n]{0,80}fallen off the bus")
_FATAL_SXID = re.compile(r"\bSXid \([^()\n]{1,80}\): ?([0-9]{1,6}), Fatal")
_KERNEL_FAULTS = {
    "the driver could not start a GPU (RmInitAdapter failed)": re.compile(r"NVRM: [^\n]{0,80}RmInitAdapter failed"),
    "disk I/O error": re.compile(r"I/O error,? (?:on )?dev(?:ice)? \w|critical medium error, dev \w"),
    "soft lockup (a CPU was stuck in the kernel)": re.compile(r"BUG: soft lockup - CPU#"),
    "hung task (blocked in the kernel for minutes)": re.compile(r"INFO: task [^\n]{1,80} blocked for more than"),
}
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PARTICULARS = re.compile(r"\b(?:0x[0-9a-f]+|[0-9a-f]{8,}|[0-9]+)\b")


def console_clues(log: str) -> tuple[str, ...]:
    """At most `MOST_CLUES` short ASCII phrases, the likeliest causes of a dead node first."""
    log = _ESCAPE_CODE.sub("", log)
    xids = dict(sorted((read_kernel_xids(log) | ({_OFF_THE_BUS: None} if _FELL_OFF.search(log) else {})).items()))
    victims = sorted({re.sub(r"[^\w./:+-]", "_", name, flags=re.ASCII) for name in _OOM_KILL.findall(log)})
    clues = [
        *map(_describe_panic, _PANIC.findall(log)[-1:]),
        *(describe_xid(*xid) for xid in xids.items() if not is_application_level(*xid)),
        *(f"SXid {code} (fatal NVSwitch error)" for code in sorted(set(_FATAL_SXID.findall(log)))[:1]),
        *(clue for clue, pattern in _KERNEL_FAULTS.items() if pattern.search(log)),
        *([_describe_oom_kills(victims)] if victims else []),
        *(describe_xid(*xid) for xid in xids.items() if is_application_level(*xid)),
        *(["OOM kill in a container at its memory limit"] if _CONTAINER_OOM_KILL in log else []),
    ]
    return tuple(clues[:MOST_CLUES])


def _describe_panic(cause: str) -> str:
    words = re.sub(r"[^!-~]+", " ", _PARTICULARS.sub("N", cause.partition("]---")[0])).strip()
    if len(words) > _LONGEST_CAUSE:
        words = words[: _LONGEST_CAUSE - 3].rstrip() + "..."
    return f"kernel panic ({words})" if words else "kernel panic"


def _describe_oom_kills(victims: list[str]) -> str:
    others = " and others" if len(victims) > _MOST_VICTIMS else ""
    return f"out of memory (OOM kill of {', '.join(victims[:_MOST_VICTIMS])}{others})"
