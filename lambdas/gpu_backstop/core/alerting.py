"""Which alerts a mail opens, and when each resolves."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_backstop.core.alerts.alert import Alert, AlertKind
from gpu_backstop.core.alerts.notices import Digest, is_on_purpose
from gpu_backstop.core.alerts.outages import System
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail.message import Mail, MailKind, subject_line
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.wording import grouped

_MOST_BODY = 12_000
_MOST_POOLS = 20
# The probe's one read of the ledger may show an incident's alert and not yet the incident. A test should be seen.
_AT_LEAST = timedelta(minutes=2)
_RESOLUTIONS = {
    AlertKind.INCIDENT: "Incident {} is closed",
    AlertKind.NOTICE: "The nodes that pool {} had a notice about have recovered or gone",
    AlertKind.BLACKOUT: "The blackout is over",
    AlertKind.CHURN: "Pool {} no longer churns",
    AlertKind.BLIND: "The backstop can read {} again",
    AlertKind.BREAKER: "The breaker is no longer tripped",
    AlertKind.SELF_CHECK: "The self-check passes",
    AlertKind.TEST: "TEST: over",
}
_NO_POOL = "(none)"


def alert_of(mail: Mail, kind: AlertKind, about: str, now: datetime) -> Alert:
    alert = Alert(kind, about, now, mail.subject, mail.body[:_MOST_BODY], mail.action_needed)
    return alert.resolved(alert.summary, now, alert.body) if mail.kind is MailKind.CLEAR else alert


def blind_alert(mail: Mail, system: System, now: datetime) -> Alert:
    return alert_of(mail, AlertKind.BLIND, system.name.lower(), now)


def notice_alerts(mail: Mail, digest: Digest, policy: Policy, now: datetime) -> list[Alert]:
    """One for each matter in the digest. A page that someone has acknowledged then hides no other pool's trouble."""

    def alert(kind: AlertKind, about: str = "", *, action_needed: bool = True) -> Alert:
        return replace(alert_of(mail, kind, about, now), action_needed=action_needed)

    of_the_blackout = {record.key for record in digest.silent if digest.blackouts}
    listed = (record for record in digest.listed if record.key not in of_the_blackout)
    asking = {record.key for record in digest.needing_a_person(policy, now)}
    by_pool = {pool: any(r.key in asking for r in of) for pool, of in grouped(listed, _pool).items()}
    pools = sorted(by_pool, key=lambda pool: not by_pool[pool])[:_MOST_POOLS]
    churns = () if digest.has_incident else digest.churns[:_MOST_POOLS]
    return [
        *([alert(AlertKind.BLACKOUT)] if digest.blackouts else ()),
        *([alert(AlertKind.BREAKER)] if digest.breaker else ()),
        *(alert(AlertKind.CHURN, churn.pool or _NO_POOL) for churn in churns),
        *(alert(AlertKind.NOTICE, pool, action_needed=by_pool[pool]) for pool in pools),
    ]


def resolution(alert: Alert, policy: Policy, now: datetime) -> Alert:
    about = System[alert.about.upper()] if alert.kind is AlertKind.BLIND else alert.about
    return alert.resolved(subject_line(policy.cluster, _RESOLUTIONS[alert.kind].format(about)), now)


def updates(state: LedgerState, policy: Policy, now: datetime) -> Iterator[Alert]:
    """What the bus has yet to hear. It follows from how things stand, so a lost event or a crash only delays it."""
    for alert in state.alerts.values():
        if alert.is_open and not _stands(alert, state, policy, now):
            yield resolution(alert, policy, now)
        elif (alert.action_needed or alert.is_held) and alert.is_held != _is_all_held(alert, state, policy, now):
            change = "no longer held, action needed" if alert.is_held else "held or stopped, no action needed"
            summary = subject_line(policy.cluster, f"The failed nodes of pool {alert.about} are {change}")
            yield Alert(
                alert.kind, alert.about, alert.at, summary, action_needed=alert.is_held, is_held=not alert.is_held
            )
        elif not alert.is_sent:
            yield alert
    # A round's mail may have told of the trip, which outlasts the incident.
    if _is_tripped(state, policy) and AlertKind.BREAKER not in state.alerts:
        summary = subject_line(policy.cluster, "Breaker tripped: reset needed")
        yield Alert(AlertKind.BREAKER, "", now, summary, "\n".join(state.breaker.describe_counted()), True)


def _stands(alert: Alert, state: LedgerState, policy: Policy, now: datetime) -> bool:
    match alert.kind:
        case AlertKind.INCIDENT | AlertKind.TEST:
            return alert.about == state.incident.id or now - alert.at < _AT_LEAST
        case AlertKind.NOTICE:
            return bool(_still_failed(alert, state))
        case AlertKind.BLACKOUT:
            return bool(state.probe.blackouts)
        case AlertKind.CHURN:
            return any(alert.about == (churn.pool or _NO_POOL) for churn in state.churns(state.plan(policy, now)))
        case AlertKind.BLIND:
            return state.probe.outages[System[alert.about.upper()]].since is not None
        case AlertKind.BREAKER:
            return _is_tripped(state, policy)
        case AlertKind.SELF_CHECK:
            return True  # until the next one passes


def _still_failed(alert: Alert, state: LedgerState) -> list[MachineRecord]:
    """The pool's failures that had begun when the notice went. Later ones get their own."""
    return [
        record
        for record in state.records.values()
        if _pool(record) == alert.about and record.any_finding and record.any_finding.first_failed <= alert.at
    ]


def _is_all_held(alert: Alert, state: LedgerState, policy: Policy, now: datetime) -> bool:
    is_notice = alert.kind is AlertKind.NOTICE
    return is_notice and all(is_on_purpose(record, policy, now) for record in _still_failed(alert, state))


def _is_tripped(state: LedgerState, policy: Policy) -> bool:
    return policy.breaker.enabled and state.breaker.tripped_at is not None


def _pool(record: MachineRecord) -> str:
    return record.identity.pool or _NO_POOL
