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
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PARTICULARS = re.compile(r"\b(?:0x[0-9a-f]+|[0-9a-f]{8,}|[0-9]+)\b")


def console_clues(log: str) -> tuple[str, ...]:
    """At most `MOST_CLUES` short ASCII phrases, the likeliest causes of a dead node first."""
    log = _ESCAPE_CODE.sub("", log)
    xids = {*read_kernel_xids(log), *([_OFF_THE_BUS] if _FELL_OFF.search(log) else [])}
    victims = sorted({re.sub(r"[^\w./:+-]", "_", name, flags=re.ASCII) for name in _OOM_KILL.findall(log)})
    clues = [
        *map(_describe_panic, _PANIC.findall(log)[-1:]),
        *(describe_xid(code) for code in sorted(xids) if not is_application_level(code)),
        *([_describe_oom_kills(victims)] if victims else []),
        *(describe_xid(code) for code in sorted(xids) if is_application_level(code)),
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
