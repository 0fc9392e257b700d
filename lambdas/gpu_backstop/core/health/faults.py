"""A finding with its evidence."""

from dataclasses import dataclass
from datetime import datetime

from gpu_backstop.core.fleet.model import Condition
from gpu_backstop.core.policy import Finding

_MAX_DETAIL = 200


@dataclass(frozen=True, slots=True)
class Fault:
    finding: Finding
    evidence: str  # the same for every node with this fault, so a mail can say it once
    detail: str = ""  # the cluster's own words
    since: datetime | None = None


def shown_by(finding: Finding, name: str, condition: Condition, meaning: str = "") -> Fault:
    cause = meaning or condition.reason
    evidence = f"{name}={condition.status}" + (f", {cause}" if cause else "")
    return Fault(finding, evidence[: 2 * _MAX_DETAIL], condition.message[:_MAX_DETAIL], condition.since)
