"""Telling people when the probe cannot read the cluster, its NodeClaims or EC2, and when it can again."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpu_backstop.backstop import Backstop
from gpu_backstop.core.alerting import blind_alert
from gpu_backstop.core.alerts.alert import Alert
from gpu_backstop.core.alerts.outages import Outage, ReadFailure, ReadFailureCause, System, track
from gpu_backstop.core.ledger_state import LedgerState, ProbeState
from gpu_backstop.core.mail.message import Mail
from gpu_backstop.core.mail.watchdog import blind_mail, sight_mail
from gpu_backstop.scan import Scan

Send = Callable[[Mail, Sequence[Alert]], bool]


def after_failed_scan(backstop: Backstop, state: LedgerState, failure: ReadFailure, send: Send) -> ProbeState:
    return replace(state.probe, cluster=_track(backstop, state, System.CLUSTER, failure, send))


def after_scan(backstop: Backstop, scan: Scan, send: Send) -> ProbeState:
    probe, ec2_error = scan.state.probe, scan.snapshot.ec2_error
    ec2_failure = ReadFailure(ReadFailureCause.EC2, ec2_error) if ec2_error else None
    return replace(
        probe,
        cluster=_track(backstop, scan.state, System.CLUSTER, None, send),
        nodeclaims=_track(backstop, scan.state, System.NODECLAIMS, scan.claims_failure, send),
        ec2=_track(backstop, scan.state, System.EC2, ec2_failure, send),
    )


def _track(backstop: Backstop, state: LedgerState, system: System, failure: ReadFailure | None, send: Send) -> Outage:
    site, policy, now, before = backstop.site, backstop.policy, backstop.now(), state.probe.outages[system]
    after, mail_due = track(before, failure, policy, now)
    if not mail_due:
        return after
    if failure:
        mail = blind_mail(site, system, after, failure, policy, now)
    else:
        mail = sight_mail(site, system, state, policy, now)
    return after if send(mail, [blind_alert(mail, system, now)] if failure else []) else before
