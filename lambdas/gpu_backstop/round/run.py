"""One round: read afresh, remove what is due, and write exactly one mail."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_backstop.adapters.kube_http import ClusterError
from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.brake_check import BrakeCheck
from gpu_backstop.core.alerts.outages import ReadFailure
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail.closing import closing_mail
from gpu_backstop.core.mail.incident import Report, round_mail
from gpu_backstop.core.mail.message import Mail
from gpu_backstop.core.mail.watchdog import blind_round_mail
from gpu_backstop.core.removal import incidents
from gpu_backstop.core.removal.eligibility import is_overdue
from gpu_backstop.core.removal.incidents import Incident, Phase
from gpu_backstop.core.removal.plan import newly_ended, plan_round
from gpu_backstop.core.removal.steps import BlockedBy, Outcome
from gpu_backstop.core.round_event import round_event
from gpu_backstop.receipt_writer import ReceiptWriter
from gpu_backstop.round.execution import END, IncidentLock, StateMachineReply, mail_reply
from gpu_backstop.round.remover import Remover
from gpu_backstop.scan import Scan, mail_context, scan_cluster

# How long one invocation goes on starting removals. The first is short because the mail waits for it.
BEFORE_MAIL = timedelta(seconds=20)
AFTER_MAIL = timedelta(seconds=120)
_READ_FOR = timedelta(minutes=2)
_READ_AGAIN_AFTER = timedelta(seconds=20)


def run_round(backstop: Backstop, lock: IncidentLock) -> StateMachineReply:
    state = backstop.ledger.read()
    incident = state.incident
    if not lock.holds(incident) or (incident.due_at and incident.due_at > backstop.now()):
        return lock.next_state(incident)
    try:
        scan = scan_cluster(backstop, state, find_unjoined=False)
    except ClusterError as error:
        logger.warning("cannot read the cluster", why=str(error))
        return _read_again(backstop, lock, incident) or _blind_round(backstop, lock, state, error.blindness)
    if scan.snapshot.ec2_error and (answer := _read_again(backstop, lock, incident)):
        return answer
    if incident.opened_at is None:
        if not any(is_overdue(record, backstop.policy, scan.at) for record in scan.records.values()):
            lock.change(incidents.release)
            return END
        incident = lock.change(incidents.open_)
    return _run_with_scan(backstop, lock, _noting_stops(backstop, scan), incident) if lock.holds(incident) else END


def _read_again(backstop: Backstop, lock: IncidentLock, incident: Incident) -> StateMachineReply | None:
    """After a failed opening read: the answer that has it tried again, or None once the time for that is up."""
    now = backstop.now()
    began = max(incident.due_at or now, incident.claimed_at or now)
    again = now + _READ_AGAIN_AFTER
    if incident.phase is Phase.BACKLOG or again >= began + min(_READ_FOR, backstop.policy.repeat_every):
        return None
    return lock.next_state(lock.change(lambda unchanged: unchanged), again)  # `change` counts the step


def _noting_stops(backstop: Backstop, scan: Scan) -> Scan:
    """Written down at once: EC2 forgets a terminated instance within the hour."""
    ended = newly_ended(scan.state.removals, scan.snapshot, scan.at)
    backstop.ledger.save_removals(ended.values())
    return replace(scan, state=replace(scan.state, removals={**scan.state.removals, **ended}))


def _run_with_scan(backstop: Backstop, lock: IncidentLock, scan: Scan, incident: Incident) -> StateMachineReply:
    policy = backstop.policy
    mailed = incident.phase is Phase.BACKLOG
    plan = plan_round(scan.snapshot, scan.records, scan.state.removals, incident, policy, scan.at)
    backlog = set(incident.backlog)
    due = backstop.price_book(scan.state).dearest_first(r for r in plan.due if not mailed or r.key in backlog)
    brakes = BrakeCheck(backstop, scan, "removal", will_mail=not mailed)
    until = backstop.now() + (AFTER_MAIL if mailed or plan.clean else BEFORE_MAIL)
    with ReceiptWriter(backstop) as receipt_writer:
        remover = Remover(backstop, scan, incident, plan, brakes, receipt_writer)
        outcomes = remover.remove(due, until)
        remover.tidy(until)
    # A failure gets one more try after the mail, so that a hiccup of a few seconds does not cost a round.
    unfinished = (BlockedBy.QUEUED,) if mailed else (BlockedBy.QUEUED, BlockedBy.FAILED)
    queued = [record.key for record in due if outcomes[record.key].step.halt in unfinished]
    if mailed:
        return lock.next_state(lock.change(lambda i: incidents.after_batch(i, queued, policy, backstop.now())))

    context = mail_context(backstop, scan, brakes.breaker)
    if plan.clean:
        mail = closing_mail(context, incident, remover.removals)
    else:
        mail = round_mail(context, Report(incident, plan, outcomes, remover.removals, _blocked_at(backstop)))
    lock.change(lambda i: incidents.await_mail(i, queued, closing=plan.clean))
    return _announce(backstop, replace(scan.state, incident=incident, records=scan.records), mail, outcomes)


def _blind_round(
    backstop: Backstop, lock: IncidentLock, state: LedgerState, blindness: ReadFailure
) -> StateMachineReply:
    """A round that cannot see is never clean."""
    incident, policy, now = state.incident, backstop.policy, backstop.now()
    if incident.phase is Phase.BACKLOG:
        incident = lock.change(lambda i: incidents.after_batch(i, i.backlog, policy, now))
        return lock.next_state(incident, now + _READ_AGAIN_AFTER)
    if incident.opened_at is None and not incidents.first_due(
        state.records.values(), state.probe.last_seen, policy, now
    ):
        lock.change(incidents.release)
        return END
    incident = lock.change(lambda i: incidents.await_mail(incidents.open_(i), (), closing=False))
    mail = blind_round_mail(backstop.site, incident, blindness, state.records.values(), backstop.price_book(state), now)
    return _announce(backstop, replace(state, incident=incident), mail, None)


def _blocked_at(backstop: Backstop) -> dict[str, datetime]:
    try:
        return backstop.cluster.repair_blocked_at()
    except ClusterError as error:
        logger.warning("cannot read Karpenter's events", why=str(error))
        return {}


def _announce(
    backstop: Backstop, state: LedgerState, mail: Mail, outcomes: Mapping[str, Outcome] | None
) -> StateMachineReply:
    detail = round_event(state, mail, outcomes, backstop.price_book(state), backstop.now())
    if problem := backstop.bus.put(detail):
        logger.warning("the round's event was not put on the bus", why=problem)
    return mail_reply(mail)
