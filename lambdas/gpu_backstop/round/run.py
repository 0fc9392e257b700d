"""One round: read afresh, remove what is due, and write exactly one mail."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_backstop.adapters.kube_http import ClusterError
from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.brake_check import Gate
from gpu_backstop.core.alerts.outages import Blindness
from gpu_backstop.core.ledger_state import Books
from gpu_backstop.core.mail.closing import closing_mail
from gpu_backstop.core.mail.incident import Report, round_mail
from gpu_backstop.core.mail.message import Mail
from gpu_backstop.core.mail.watchdog import blind_round_mail
from gpu_backstop.core.removal import incidents
from gpu_backstop.core.removal.eligibility import is_overdue
from gpu_backstop.core.removal.incidents import Incident, Phase
from gpu_backstop.core.removal.plan import newly_ended, plan_round
from gpu_backstop.core.removal.steps import Halt, Outcome
from gpu_backstop.core.round_event import bulletin
from gpu_backstop.receipt_writer import Clerk
from gpu_backstop.round.execution import END, Answer, Holder, send
from gpu_backstop.round.remover import Remover
from gpu_backstop.scan import Survey, describe, take_survey

# How long a slice goes on starting removals. The first is short because the mail waits for it.
FIRST_SLICE = timedelta(seconds=20)
LATER_SLICE = timedelta(seconds=120)
_READ_FOR = timedelta(minutes=2)
_READ_AGAIN_AFTER = timedelta(seconds=20)


def run_round(backstop: Backstop, holder: Holder) -> Answer:
    books = backstop.ledger.read()
    incident = books.incident
    if not holder.holds(incident) or (incident.due_at and incident.due_at > backstop.now()):
        return holder.go_on(incident)
    try:
        survey = take_survey(backstop, books, find_unjoined=False)
    except ClusterError as error:
        logger.warning("cannot read the cluster", why=str(error))
        return _read_again(backstop, holder, incident) or _blind_round(backstop, holder, books, error.blindness)
    if survey.snapshot.ec2_error and (answer := _read_again(backstop, holder, incident)):
        return answer
    if incident.opened_at is None:
        if not any(is_overdue(record, backstop.policy, survey.at) for record in survey.records.values()):
            holder.change(incidents.release)
            return END
        incident = holder.change(incidents.open_)
    return (
        _sighted_round(backstop, holder, _noting_stops(backstop, survey), incident) if holder.holds(incident) else END
    )


def _read_again(backstop: Backstop, holder: Holder, incident: Incident) -> Answer | None:
    """After a failed opening read: the answer that has it tried again, or None once the time for that is up."""
    now = backstop.now()
    began = max(incident.due_at or now, incident.claimed_at or now)
    again = now + _READ_AGAIN_AFTER
    if incident.phase is Phase.SLICING or again >= began + min(_READ_FOR, backstop.policy.repeat_every):
        return None
    return holder.go_on(holder.change(lambda unchanged: unchanged), again)  # it counts as a step


def _noting_stops(backstop: Backstop, survey: Survey) -> Survey:
    """Written down at once: EC2 forgets a terminated instance within the hour."""
    ended = newly_ended(survey.books.removals, survey.snapshot, survey.at)
    backstop.ledger.save_removals(ended.values())
    return replace(survey, books=replace(survey.books, removals={**survey.books.removals, **ended}))


def _sighted_round(backstop: Backstop, holder: Holder, survey: Survey, incident: Incident) -> Answer:
    policy = backstop.policy
    mailed = incident.phase is Phase.SLICING
    plan = plan_round(survey.snapshot, survey.records, survey.books.removals, incident, policy, survey.at)
    backlog = set(incident.backlog)
    due = backstop.price_book(survey.books).dearest_first(r for r in plan.due if not mailed or r.key in backlog)
    gate = Gate(backstop, survey, "removal", will_mail=not mailed)
    until = backstop.now() + (LATER_SLICE if mailed or plan.clean else FIRST_SLICE)
    with Clerk(backstop) as clerk:
        remover = Remover(backstop, survey, incident, plan, gate, clerk)
        outcomes = remover.remove(due, until)
        remover.tidy(until)
    # A failure gets one more try after the mail, so that a hiccup of a few seconds does not cost a round.
    unfinished = (Halt.QUEUED,) if mailed else (Halt.QUEUED, Halt.FAILED)
    queued = [record.key for record in due if outcomes[record.key].step.halt in unfinished]
    if mailed:
        return holder.go_on(holder.change(lambda i: incidents.sliced(i, queued, policy, backstop.now())))

    situation = describe(backstop, survey, gate.breaker)
    if plan.clean:
        mail = closing_mail(situation, incident, remover.removals)
    else:
        mail = round_mail(situation, Report(incident, plan, outcomes, remover.removals, _blocked_at(backstop)))
    holder.change(lambda i: incidents.await_mail(i, queued, closing=plan.clean))
    return _announce(backstop, replace(survey.books, incident=incident, records=survey.records), mail, outcomes)


def _blind_round(backstop: Backstop, holder: Holder, books: Books, blindness: Blindness) -> Answer:
    """A round that cannot see is never clean."""
    incident, policy, now = books.incident, backstop.policy, backstop.now()
    if incident.phase is Phase.SLICING:
        incident = holder.change(lambda i: incidents.sliced(i, i.backlog, policy, now))
        return holder.go_on(incident, now + _READ_AGAIN_AFTER)
    if incident.opened_at is None and not incidents.first_due(
        books.records.values(), books.watch.last_seen, policy, now
    ):
        holder.change(incidents.release)
        return END
    incident = holder.change(lambda i: incidents.await_mail(incidents.open_(i), (), closing=False))
    mail = blind_round_mail(backstop.site, incident, blindness, books.records.values(), backstop.price_book(books), now)
    return _announce(backstop, replace(books, incident=incident), mail, None)


def _blocked_at(backstop: Backstop) -> dict[str, datetime]:
    try:
        return backstop.cluster.repair_blocked_at()
    except ClusterError as error:
        logger.warning("cannot read Karpenter's events", why=str(error))
        return {}


def _announce(backstop: Backstop, books: Books, mail: Mail, outcomes: Mapping[str, Outcome] | None) -> Answer:
    detail = bulletin(books, mail, outcomes, backstop.price_book(books), backstop.now())
    if problem := backstop.bus.put(detail):
        logger.warning("the round's event was not put on the bus", why=problem)
    return send(mail)
