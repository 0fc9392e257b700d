"""What the bus hears: which alerts a mail opens, which of them page, and when each resolves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_backstop.core.alerts.alert import Alert, AlertKind, Page, alert_name
from gpu_backstop.core.alerts.notices import Digest
from gpu_backstop.core.alerts.outages import System
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail import offers
from gpu_backstop.core.mail.message import Mail, MailKind, subject_line
from gpu_backstop.core.mail.needs import describe_needs, headline
from gpu_backstop.core.paging import pages
from gpu_backstop.core.paging.needs import Need
from gpu_backstop.core.policy import Policy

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
    AlertKind.ROUND_FAILED: "The backstop's round no longer fails, or none is due",
    AlertKind.SELF_CHECK: "The self-check passes",
    AlertKind.TEST: "TEST: over",
}


def alert_of(mail: Mail, kind: AlertKind, about: str, now: datetime) -> Alert:
    """Whether it pages is for `updates` to say."""
    is_open = mail.kind is not MailKind.CLEAR
    return Alert(kind, about, now, mail.subject, mail.body[:_MOST_BODY], is_open=is_open, offers=mail.offers)


def blind_alert(mail: Mail, system: System, now: datetime) -> Alert:
    return alert_of(mail, AlertKind.BLIND, system.name.lower(), now)


def notice_alerts(mail: Mail, digest: Digest, now: datetime) -> list[Alert]:
    """One for each matter in the digest."""
    of_the_blackout = {record.key for record in digest.silent if digest.blackouts}
    pools = dict.fromkeys(_pool(record) for record in digest.listed if record.key not in of_the_blackout)
    matters = [
        *([(AlertKind.BLACKOUT, "")] if digest.blackouts else ()),
        *([(AlertKind.BREAKER, "")] if digest.breaker else ()),
        *((AlertKind.CHURN, churn.pool or pages.NO_POOL) for churn in digest.churns[:_MOST_POOLS]),
        *((AlertKind.NOTICE, pool) for pool in list(pools)[:_MOST_POOLS]),
    ]
    return [alert_of(mail, kind, about, now) for kind, about in matters]


def resolution(alert: Alert, policy: Policy, now: datetime) -> Alert:
    about = System[alert.about.upper()] if alert.kind is AlertKind.BLIND else alert.about
    return alert.resolved(_subject(policy, _RESOLUTIONS[alert.kind].format(about)), now)


def updates(
    state: LedgerState,
    mailed: Iterable[Alert],
    needs: Sequence[Need],
    policy: Policy,
    now: datetime,
    snapshot: Snapshot | None = None,  # for the links of a page that no mail opens
) -> Iterator[Alert]:
    """What the bus has yet to hear. It follows from how things stand, so a lost event or a crash only delays it."""
    paging = pages.assign(state.alerts, needs, state.incident.id, policy)
    told = {alert.name: alert for alert in mailed}
    alerts = {**state.alerts, **told}
    # A round's mail may have told of the trip, which outlasts the incident.
    if _is_tripped(state, policy) and AlertKind.BREAKER not in alerts:
        summary, counted = _subject(policy, "Breaker tripped: reset needed"), state.breaker.describe_counted()
        alerts[AlertKind.BREAKER] = told[AlertKind.BREAKER] = Alert(
            AlertKind.BREAKER, "", now, summary, "\n".join(counted)
        )
    for (kind, about), page in paging.items():
        alert = alerts.pop(name := alert_name(kind, about), None)
        if alert is None or not (alert.action_needed or name in told):
            alert = _ringing(kind, about, page, needs, told.values(), state, snapshot, policy, now)
        alert = replace(alert, page=page, action_needed=True, is_open=True)
        yield from [alert] if alert != state.alerts.get(name) or not alert.is_sent else ()
    for alert in alerts.values():
        if alert.is_open and not _stands(alert, state, policy, now):
            yield resolution(alert, policy, now)
        elif alert.page:
            yield Alert(alert.kind, alert.about, alert.at, _subject(policy, f"{alert.name}: no person is needed now"))
        elif not alert.is_sent:
            yield alert


def _ringing(
    kind: AlertKind,
    about: str,
    page: Page,
    needs: Sequence[Need],
    told: Iterable[Alert],
    state: LedgerState,
    snapshot: Snapshot | None,
    policy: Policy,
    now: datetime,
) -> Alert:
    """A page that no mail opens, in its own words. If a round has just mailed, that mail has the details."""
    own = [one for one in needs if one.rings and (one.pools & page.pools or pages.own_alert(one) == (kind, about))]
    status = f"For the details: gpu-backstop status --cluster {policy.cluster}"
    mailed = next((alert for alert in told if alert.kind is AlertKind.INCIDENT), None)
    body = "\n".join([*describe_needs(own), "", mailed.body if mailed else status])[:_MOST_BODY]
    brakes = mailed.offers if mailed else offers.of_page(own, state, snapshot, policy, now)
    return Alert(kind, about, now, _subject(policy, f"{headline(own[0])}, action needed"), body, offers=brakes)


def _stands(alert: Alert, state: LedgerState, policy: Policy, now: datetime) -> bool:
    match alert.kind:
        case AlertKind.INCIDENT | AlertKind.TEST:
            return alert.about.partition("/")[0] == state.incident.id or now - alert.at < _AT_LEAST
        case AlertKind.NOTICE:
            return any(_had_failed(record, alert) for record in state.records.values())
        case AlertKind.BLACKOUT:
            return bool(state.probe.blackouts)
        case AlertKind.CHURN:
            return any(alert.about == (churn.pool or pages.NO_POOL) for churn in state.churns(state.plan(policy, now)))
        case AlertKind.BLIND:
            return state.probe.outages[System[alert.about.upper()]].since is not None
        case AlertKind.BREAKER:
            return _is_tripped(state, policy)
        case AlertKind.ROUND_FAILED:
            return state.has_round_failed
        case AlertKind.SELF_CHECK:
            return True  # until the next one passes


def _had_failed(record: MachineRecord, notice: Alert) -> bool:
    """Later failures get their own."""
    clocks = filter(None, (record.any_finding, record.only_suspect))
    return _pool(record) == notice.about and any(clock.first_failed <= notice.at for clock in clocks)


def _is_tripped(state: LedgerState, policy: Policy) -> bool:
    return policy.breaker.enabled and state.breaker.tripped_at is not None


def _subject(policy: Policy, subject: str) -> str:
    return subject_line(policy.cluster, subject, is_dry_run=policy.dry_run)


def _pool(record: MachineRecord) -> str:
    return record.identity.pool or pages.NO_POOL
