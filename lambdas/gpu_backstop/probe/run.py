"""Each minute: look, keep the clocks, tell what opens no incident, and see that an incident has its execution."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from gpu_backstop import failure_records
from gpu_backstop.adapters.aws import AWS_ERRORS, error_message
from gpu_backstop.adapters.executions import Executions
from gpu_backstop.adapters.kube_http import ClusterError
from gpu_backstop.alerter import send_alerts
from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.core import alerting, metrics
from gpu_backstop.core.alerts import notices
from gpu_backstop.core.alerts.alert import Alert
from gpu_backstop.core.costs.pricing import Quote, quote_key, stale_quotes
from gpu_backstop.core.ledger_state import LedgerState, ProbeState
from gpu_backstop.core.mail.context import MailContext
from gpu_backstop.core.mail.message import Mail
from gpu_backstop.core.mail.notice import notice_mail
from gpu_backstop.core.mail.pools import MOST_POOLS
from gpu_backstop.core.paging.needs import Need, Situation, find_needs
from gpu_backstop.core.removal import incidents
from gpu_backstop.core.removal.doubt import Warned
from gpu_backstop.core.removal.eligibility import longest_failure
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.pools import report_on, waiting_pods
from gpu_backstop.probe import watchdog
from gpu_backstop.probe.evidence import keep_evidence
from gpu_backstop.probe.marking import update_marks
from gpu_backstop.probe.quarantine import enforce_quarantine
from gpu_backstop.resource_names import PROBE_TIMEOUT, Metric
from gpu_backstop.scan import Scan, mail_context, scan_cluster

_QUOTES_PER_PROBE = 2
_MOST_ABANDONED = 2

Emit = Callable[[Metric, float], None]


class Probe:
    def __init__(self, backstop: Backstop, executions: Executions, emit: Emit) -> None:
        self._backstop = backstop
        self._executions = executions
        self._emit = emit
        self._state = ProbeState()  # what it will leave for the next
        self._can_mail = True
        self._mailed: list[Alert] = []

    def run(self) -> None:
        ledger = self._backstop.ledger
        lease = ledger.take_lease(self._backstop.now(), PROBE_TIMEOUT)
        if lease is None:
            logger.info("another probe is running")
            return
        # A probe that cannot store what it has sent would send it again each minute.
        self._state, self._can_mail = lease.probe, lease.abandoned < _MOST_ABANDONED
        is_due, has_worked = False, False
        try:
            state = self._without_stale_round_failure(ledger.read())
            scan = self._scan(state)
            # Measured first: whatever goes wrong with quarantine or a notice, the alarm can open an incident.
            is_due = scan is not None and self._measure(scan) >= self._backstop.policy.alert_after
            self._show_on_dashboards(state, scan)
            if scan:
                plan = scan.state.plan(self._backstop.policy, scan.at)
                is_due |= plan.opens_now
                state, needs = self._attend_to(scan, plan)
            else:
                state = replace(state, probe=self._state)
                needs = find_needs(Situation(state, state.plan(self._backstop.policy, self._backstop.now()), None))
            self._update_alerts(state, needs, scan)
            incident = self._take_over_if_asleep(state)
            has_worked = self._can_mail
        finally:
            failing_since = None if has_worked else self._state.failing_since or self._backstop.now()
            ledger.release_lease(lease, replace(self._state, failing_since=failing_since))
        self._keep_execution_running(incident, is_due)
        if scan:
            self._refresh_prices(scan)
            keep_evidence(self._backstop, scan)
        if self._can_mail:  # send no heartbeat if we cannot mail, so that the probe-dead alarm mails instead
            self._emit(Metric.HEARTBEAT, 1)

    def _without_stale_round_failure(self, state: LedgerState) -> LedgerState:
        """With nothing overdue, no round will come to show that it works again."""
        backstop = self._backstop
        if (
            not state.has_round_failed
            or state.incident.opened_at
            or state.first_round_at(backstop.policy, backstop.now())
        ):
            return state
        backstop.ledger.set_round_failed(False)
        return replace(state, has_round_failed=False)

    def _scan(self, state: LedgerState) -> Scan | None:
        backstop = self._backstop
        state = replace(state, probe=replace(state.probe, last_run=backstop.now()))
        try:
            scan = scan_cluster(backstop, state, find_unjoined=True)
        except ClusterError as error:
            logger.warning("cannot read the cluster", why=str(error))
            self._state = watchdog.after_failed_scan(backstop, state, error.blindness, self._send)
            return None
        # Before the machine's record goes. After a crash between the two, the same failure is kept again.
        failure_records.keep(backstop, scan.state.ended.values(), waiting=state.ended)
        backstop.ledger.save_records(state.records, scan.state.records)
        timed = {key for key, record in scan.state.records.items() if record.clocks}
        backstop.ledger.drop_warnings(state.warned.keys() - timed)
        backstop.ledger.drop_evidence(state.evidence.keys() - timed)
        self._state = watchdog.after_scan(backstop, scan, self._send)
        return scan

    def _attend_to(self, scan: Scan, plan: Plan) -> tuple[LedgerState, list[Need]]:
        backstop = self._backstop
        breaker = enforce_quarantine(backstop, scan)
        self._emit(Metric.BREAKER_TRIPPED, breaker.tripped_at is not None)
        marked = update_marks(backstop, scan, plan)
        state = replace(scan.state, breaker=breaker, probe=self._state)
        pods = waiting_pods(backstop, state, scan.snapshot) if state.pages else []
        needs = find_needs(Situation(state, plan, scan.snapshot, pods))
        self._give_notice(scan, plan, replace(mail_context(backstop, scan.snapshot, state, marked), needs=needs))
        return state, needs

    def _give_notice(self, scan: Scan, plan: Plan, context: MailContext) -> None:
        backstop, state = self._backstop, context.state
        digest, told = notices.review(plan, state.churns(plan), state.brakes, state.probe.told)
        records, warned = state.records, []
        if digest:
            mail = notice_mail(context, digest, [report_on(backstop, scan, one) for one in digest.churns[:MOST_POOLS]])
            if self._send(mail, alerting.notice_alerts(mail, digest, context.now)):
                records, told = notices.after_sending(digest, records, told, context.now)
                warned = context.warned_of(digest.listed)
        self._state = replace(self._state, told=told)  # before a write that may fail, or the notice would be repeated
        backstop.ledger.save_warnings(warned, Warned(context.now, backstop.policy.dry_run))
        backstop.ledger.save_records(state.records, records)

    def _send(self, mail: Mail, alerts: Sequence[Alert]) -> bool:
        try:
            if self._can_mail:
                self._backstop.topic.publish(mail)
        except AWS_ERRORS as error:
            logger.exception("cannot mail", subject=mail.subject, why=error_message(error))
            self._can_mail = False
        self._mailed += alerts
        return self._can_mail

    def _update_alerts(self, state: LedgerState, needs: Sequence[Need], scan: Scan | None) -> None:
        # A mail that cannot go is due again each minute. Its alerts go all the same, once.
        news = (alert for alert in self._mailed if self._can_mail or alert.name not in state.alerts)
        backstop, snapshot = self._backstop, scan.snapshot if scan else None
        send_alerts(backstop, alerting.updates(state, news, needs, backstop.policy, backstop.now(), snapshot))

    def _take_over_if_asleep(self, state: LedgerState) -> Incident:
        """Starts another execution, if the holder's wait ends too late."""
        policy, now, incident = self._backstop.policy, self._backstop.now(), state.incident
        if incidents.sleeps_past(incident, due := state.node_due_at(policy, now)):
            incident = self._backstop.ledger.change_incident(lambda stored: incidents.bring_forward(stored, due))
        elif not incidents.sleeps_too_long(incident, policy, now):
            return incident
        self._state = replace(self._state, took_over_at=now)
        self._executions.start(now)
        return incident

    def _measure(self, scan: Scan) -> timedelta:
        longest = longest_failure(scan.state.failed, self._backstop.policy, scan.at)
        self._emit(Metric.LONGEST_FAILURE, longest.total_seconds())
        return longest

    def _show_on_dashboards(self, state: LedgerState, scan: Scan | None) -> None:
        backstop = self._backstop
        is_blind = scan is None or bool(scan.snapshot.ec2_error or scan.claims_failure)
        figures = metrics.of_the_backstop(state, backstop.policy, backstop.now(), is_blind=is_blind)
        if scan:
            prices = backstop.price_book(scan.state)
            figures |= metrics.of_failed_nodes(scan.state.failed, prices, scan.at, is_blind=is_blind)
        for metric, value in figures.items():
            self._emit(metric, value)

    def _keep_execution_running(self, incident: Incident, is_due: bool) -> None:
        """An alarm fires only on a change, so it cannot replace an execution that was lost."""
        now = self._backstop.now()
        if holder := incident.holder:
            if not incidents.has_lost_its_holder(incident, self._executions.is_running(holder), now):
                return
            ledger = self._backstop.ledger
            incident = ledger.change_incident(lambda i: incidents.release(i) if i.holder == holder else i)
        is_needed = incidents.needs_execution(incident, is_due=is_due)
        if is_needed and not self._executions.any_running(self._state.took_over_at):
            logger.info("starting an execution", incident=incident.id)
            self._executions.start(now)

    def _refresh_prices(self, scan: Scan) -> None:
        """Here, as soon as a node fails, so that a round finds its price in the ledger and never waits for one."""
        backstop = self._backstop
        stale = stale_quotes(scan.state.failed, scan.state.quotes, backstop.policy, scan.at)
        for identity in stale[:_QUOTES_PER_PROBE]:
            key = quote_key(identity)
            known = scan.state.quotes.get(key)
            usd = backstop.prices.usd_per_hour(identity, scan.at) or (known.usd_per_hour if known else None)
            backstop.ledger.save_quote(key, Quote(usd, scan.at))
