"""When to tell people that the backstop cannot see, and that it can again."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

from gpu_backstop.core.policy import Policy

BLIND_AFTER = timedelta(minutes=10)
_BETWEEN_OUTAGE_MAILS = timedelta(hours=1)  # so that a connection which comes and goes does not flood people


class ReadFailureCause(StrEnum):
    FORBIDDEN = "forbidden"
    UNAUTHORIZED = "unauthorized"
    UNREACHABLE = "unreachable"
    UNTRUSTED = "untrusted"
    NO_CLUSTER = "no-cluster"
    API_ERROR = "api-error"
    EC2 = "ec2"


class System(StrEnum):
    CLUSTER = "the cluster"
    NODECLAIMS = "NodeClaims"
    EC2 = "EC2"


@dataclass(frozen=True, slots=True)
class ReadFailure:
    cause: ReadFailureCause
    detail: str


@dataclass(frozen=True, slots=True)
class Outage:
    """Our loss of sight of one system."""

    since: datetime | None = None
    blindness: ReadFailure | None = None
    told_at: datetime | None = None  # the latest mail about this outage
    last_pair: datetime | None = None  # when the first mail about this or the previous outage was sent


def track(outage: Outage, blindness: ReadFailure | None, policy: Policy, now: datetime) -> tuple[Outage, bool]:
    """The outage after one more look, and whether a mail is due."""
    if blindness is None:
        return Outage(last_pair=outage.last_pair), outage.told_at is not None
    since = outage.since or now
    outage = replace(outage, since=since, blindness=blindness)
    if outage.told_at:
        return (replace(outage, told_at=now), True) if now - outage.told_at >= policy.remind_every else (outage, False)
    rested = outage.last_pair is None or now - outage.last_pair >= _BETWEEN_OUTAGE_MAILS
    if rested and now - since >= BLIND_AFTER:
        return replace(outage, told_at=now, last_pair=now), True
    return outage, False
