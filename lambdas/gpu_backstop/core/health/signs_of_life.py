"""Whether a failed node is dead or only cut off, by what AWS sees of it from outside."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from gpu_backstop.core.times import format_time

POWER_KEEPS_FOR = timedelta(minutes=20)


class Verdict(StrEnum):
    DEAD = "dead"
    WORKING = "working"
    IDLE = "idle"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class GpuPower:
    """An instance's latest `GPUPowerUtilization` point, averaged over its GPUs."""

    at: datetime  # the start of its period
    percent: float
    gpus: int


@dataclass(frozen=True, slots=True)
class SignsOfLife:
    verdict: Verdict
    evidence: str
    unread: tuple[str, ...] = ()  # the sources that failed


def judge(
    impaired: Sequence[str], power: GpuPower | str, failed_at: datetime, working_above: float, now: datetime
) -> SignsOfLife:
    """`impaired` names the status checks that fail. In place of `power`, text says why there is none."""
    if impaired:
        checks = "status check is" if len(impaired) == 1 else "status checks are"
        return SignsOfLife(Verdict.DEAD, f"EC2's {' and '.join(impaired)} {checks} impaired")
    if isinstance(power, str):
        return SignsOfLife(Verdict.UNKNOWN, power)
    if power.at < failed_at or now - power.at > POWER_KEEPS_FOR:
        return SignsOfLife(Verdict.UNKNOWN, "there is no recent GPU power reading from after the failure")
    verdict = Verdict.WORKING if power.percent >= working_above else Verdict.IDLE
    return SignsOfLife(verdict, f"GPU power was {power.percent:.0f}% at {format_time(power.at, now)}")
