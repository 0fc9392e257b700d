"""Something that people were told of, from when it opens until it resolves."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum


class AlertKind(StrEnum):
    INCIDENT = "incident"
    NOTICE = "notice"
    BLACKOUT = "blackout"
    CHURN = "churn"
    BLIND = "blind"
    BREAKER = "breaker"
    SELF_CHECK = "self-check"
    TEST = "test"


@dataclass(frozen=True, slots=True)
class Alert:
    kind: AlertKind
    about: str  # the incident, pool or system, where there can be several
    at: datetime
    summary: str
    body: str = ""
    action_needed: bool = False
    is_open: bool = True
    is_held: bool = False  # it needed action until its nodes were held
    is_sent: bool = False  # the bus has taken it

    @property
    def name(self) -> str:
        return alert_name(self.kind, self.about)

    def resolved(self, summary: str, now: datetime, body: str = "") -> "Alert":
        return Alert(self.kind, self.about, now, summary, body, is_open=False)

    def sent(self) -> "Alert":
        """Without its body, as every probe reads it."""
        return replace(self, body="", is_sent=True)


def alert_name(kind: str, about: str = "") -> str:
    return f"{kind}/{about}" if about else kind
