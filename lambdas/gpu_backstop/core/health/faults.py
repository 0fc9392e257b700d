"""A finding with its evidence."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from gpu_backstop.core.fleet.model import Condition
from gpu_backstop.core.policy import Finding

_MAX_DETAIL = 200


class Source(StrEnum):
    """What shows a fault. While that cannot be read, the fault stands."""

    CLUSTER = "cluster"
    EC2 = "ec2"  # its performance check
    LAST_NODE = "last-node"  # the Node object, as it was before it vanished


@dataclass(frozen=True, slots=True)
class Fault:
    finding: Finding
    evidence: str  # the same for every node with this fault, so a mail can say it once
    detail: str = ""  # the cluster's own words
    since: datetime | None = None
    source: Source = Source.CLUSTER
    needs_repair: bool = False  # it is known to. No other fault makes a `degraded` node removable


def shown_by(
    finding: Finding, name: str, condition: Condition, meaning: str = "", *, needs_repair: bool = False
) -> Fault:
    cause = meaning or condition.reason
    evidence = f"{name}={condition.status}" + (f", {cause}" if cause else "")
    detail = condition.message[:_MAX_DETAIL]
    return Fault(finding, evidence[: 2 * _MAX_DETAIL], detail, condition.since, needs_repair=needs_repair)
