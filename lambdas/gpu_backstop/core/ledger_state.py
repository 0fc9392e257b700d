"""Everything in the ledger, as one value."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from gpu_backstop.core.alerts.alert import Alert, Page
from gpu_backstop.core.alerts.notices import NoticeHistory
from gpu_backstop.core.alerts.outages import Outage, System
from gpu_backstop.core.costs.pricing import Bill, PriceBook, Quote
from gpu_backstop.core.failures.evidence import Evidence, Receipts
from gpu_backstop.core.failures.failure import Failure, bill_of
from gpu_backstop.core.failures.gaps import Gap, unseen_around, with_latest
from gpu_backstop.core.failures.tracking import Tracker
from gpu_backstop.core.health.blackouts import Blackout
from gpu_backstop.core.health.records import MachineRecord, Quarantine
from gpu_backstop.core.health.signs_of_life import Signs
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.pools.caps import Cap
from gpu_backstop.core.pools.churn import Churn, find_churn
from gpu_backstop.core.pools.history import PoolHistory
from gpu_backstop.core.removal.brakes import Brakes, Breaker, Pause, PauseSeen, Reset
from gpu_backstop.core.removal.doubt import BLIND_FOR, Warned
from gpu_backstop.core.removal.dry_run import DryRunStep, as_it_supposes, would_be_gone
from gpu_backstop.core.removal.forecast import Forecast, forecast
from gpu_backstop.core.removal.incidents import Incident, first_due
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.core.removal.progress import Notified, Reboot, Removal

DEAD_AFTER = timedelta(minutes=5)  # as the heartbeat's alarm has it


@dataclass(frozen=True, slots=True)
class ProbeState:
    """What one probe leaves for the next."""

    last_run: datetime | None = None
    last_seen: datetime | None = None  # the last run that could read the cluster
    in_scope: int = 0
    swept: int | None = None  # `NodeCounts.fingerprint` when all instances were last checked for a missing Node
    told: NoticeHistory = field(default_factory=NoticeHistory)  # which notices have been sent
    cluster: Outage = field(default_factory=Outage)
    ec2: Outage = field(default_factory=Outage)
    blackouts: tuple[Blackout, ...] = ()
    nodeclaims: Outage = field(default_factory=Outage)
    took_over_at: datetime | None = None  # executions that are older than this have lost the incident
    pools: PoolHistory = field(default_factory=PoolHistory)
    failing_since: datetime | None = None  # every run since then has crashed, or could not mail
    pause: PauseSeen | None = None
    gaps: tuple[Gap, ...] = ()  # so that no figure passes off unseen time as zero dollars
    # So that a dry run predicts the live stack: the nodes whose blackout was one only by those that would be gone.
    outside_blackouts: frozenset[str] = frozenset()

    def is_dead(self, now: datetime) -> bool:
        return self.last_run is not None and now - self.last_run >= DEAD_AFTER

    def gaps_until(self, now: datetime) -> tuple[Gap, ...]:
        return with_latest(self.gaps, self.last_seen, now)

    @property
    def outages(self) -> dict[System, Outage]:
        return {System.CLUSTER: self.cluster, System.NODECLAIMS: self.nodeclaims, System.EC2: self.ec2}


@dataclass(frozen=True, slots=True)
class LedgerState:
    probe: ProbeState = field(default_factory=ProbeState)
    records: Mapping[str, MachineRecord] = field(default_factory=dict)
    incident: Incident = field(default_factory=Incident)
    removals: Mapping[str, Removal] = field(default_factory=dict)  # of the open incident
    quarantines: Mapping[str, Quarantine] = field(default_factory=dict)
    breaker: Breaker = field(default_factory=Breaker)
    reset: Reset | None = None
    pause: Pause | None = None
    quotes: Mapping[str, Quote] = field(default_factory=dict)
    earlier_removals: Mapping[str, Removal] = field(default_factory=dict)  # of closed incidents
    reboots: Mapping[str, Reboot] = field(default_factory=dict)
    notified: Mapping[str, Notified] = field(default_factory=dict)
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    dry_run_steps: Mapping[str, DryRunStep] = field(default_factory=dict)
    warned: Mapping[str, Warned] = field(default_factory=dict)
    caps: Mapping[str, Cap] = field(default_factory=dict)  # by pool; the latest of each, even if it has ended
    alerts: Mapping[str, Alert] = field(default_factory=dict)  # by name; those that are open, or not yet sent
    # By id. The ledger holds only those that the table of failures refused; a scan and a round add to them.
    ended: Mapping[str, Failure] = field(default_factory=dict)
    lacks_ended: bool = False  # the table of failures could not be read
    has_round_failed: bool = False  # the latest crashed, or could not read what the probe can

    @property
    def brakes(self) -> Brakes:
        return Brakes(self.pause, self.breaker)

    @property
    def known(self) -> set[str]:
        """The machines to look at whether or not they seem failed."""
        removing = {key for key, removal in self.removals.items() if not removal.ended}
        return {*self.records, *self.quarantines, *removing}

    @property
    def failed(self) -> list[MachineRecord]:
        return [record for record in self.records.values() if record.fault]

    def active_pause(self, now: datetime) -> Pause | None:
        return self.pause if self.pause and self.pause.is_active(now) else None

    @property
    def pages(self) -> list[Page]:
        return [alert.page for alert in self.alerts.values() if alert.page]

    @property
    def paged_pools(self) -> set[str]:
        return {pool for page in self.pages for pool in page.pools}

    @property
    def pause_seen(self) -> PauseSeen | None:
        if self.pause is None or self.probe.last_seen is None:
            return None
        known = self.probe.pause
        return known if known and known.value == self.pause.value else PauseSeen(self.pause.value, self.probe.last_seen)

    def acknowledged_up_to(self, policy: Policy, now: datetime) -> datetime | None:
        """A person knows of what had failed by then."""
        is_known = self.pause is not None and self.pause.acknowledges(self.incident.next_round_at(policy, now))
        return seen.since if is_known and (seen := self.pause_seen) else None

    @property
    def receipts(self) -> Receipts:
        return Receipts({**self.earlier_removals, **self.removals}, self.reboots, self.notified, self.evidence)

    def tracker(self, prices: PriceBook) -> Tracker:
        return Tracker(prices, self.incident.id, self.receipts, self.dry_run_steps)

    def seen_until(self, now: datetime) -> datetime:
        """Failed time is counted no further: nobody knows what happened afterwards."""
        return min((self.probe.last_seen or now) + BLIND_FOR, now)

    def with_ended(self, failures: Iterable[Failure]) -> "LedgerState":
        return replace(self, ended={**self.ended, **{failure.id: failure for failure in failures}})

    def failures(self, prices: PriceBook, now: datetime) -> list[Failure]:
        """Those that have ended and those that go on, each once."""
        tracker, until = self.tracker(prices), self.seen_until(now)
        going_on = (failure for record in self.records.values() for failure in tracker.going_on(record, until))
        return list({**{failure.id: failure for failure in going_on}, **self.ended}.values())

    def bill_for(self, records: Collection[MachineRecord], prices: PriceBook, now: datetime) -> Bill:
        """What these failed nodes have cost, as far as that was seen."""
        clocks = (clock for record in records for clock in (record.any_finding, record.only_suspect) if clock)
        unseen = self.unseen_since((clock.first_failed for clock in clocks), now)
        return replace(prices.bill_for(records, self.seen_until(now)), unseen=unseen)

    def incident_bill(self, prices: PriceBook, now: datetime) -> Bill:
        """All that the open incident's failures have cost, and what its nodes bill by the hour."""
        failures = [one for one in self.failures(prices, now) if self.incident.id in one.incidents]
        bill = bill_of(failures).at_the_rate_of(prices.bill_for(self.in_incident(prices.policy, now), now))
        unseen = self.unseen_since((failure.began for failure in failures), now)
        return replace(bill, is_partial=self.lacks_ended, unseen=unseen)

    def in_incident(self, policy: Policy, now: datetime) -> list[MachineRecord]:
        """The nodes that its mails count."""
        plan = self.plan(policy, now)
        return [*plan.due, *plan.would_be_gone, *plan.too_young]

    def unseen_since(self, beginnings: Iterable[datetime], now: datetime) -> timedelta:
        first = min(beginnings, default=None)
        return unseen_around(self.probe.gaps_until(now), first, now) if first else timedelta()

    def plan(self, policy: Policy, now: datetime, signs: Signs | None = None) -> Plan:
        """Without fresh `signs` of life it goes by the latest round's."""
        signs = self.incident.power.signs if signs is None else signs
        steps = self.dry_run_steps if policy.dry_run else {}
        gone = would_be_gone(self.records, steps, policy, now)
        plan = Plan(
            policy,
            self.incident,
            as_it_supposes(self.records, gone, self.probe.outside_blackouts) if steps else self.records,
            now,
            self.removals,
            self.reboots,
            self.warned,
            signs,
            self.probe.blackouts,
            unwatched_since=self.probe.last_seen if self.probe.is_dead(now) else None,
            dry_run_steps=steps,
            gone=gone,
        )
        if (churns := self.churns(plan)) or plan.flapping or plan.would_be_gone:
            opens_now = bool(plan.would_be_gone) or any(churn.needs_an_incident(policy) for churn in churns)
            return replace(plan, kept_open=True, opens_now=opens_now)
        return plan

    def churns(self, plan: Plan) -> list[Churn]:
        return find_churn(plan, self.probe.pools, self.caps)

    def first_round_at(self, policy: Policy, now: datetime) -> datetime | None:
        """None if the last probe saw no reason for an incident."""
        return now if self.plan(policy, now).opens_now else first_due(self.failed, self.probe.last_seen, policy, now)

    def node_due_at(self, policy: Policy, now: datetime) -> datetime | None:
        """When `dry_run` is turned off, a node that it has dealt with waits for the next round, unless it flaps."""
        steps = self.dry_run_steps
        gone = {
            key
            for key, record in would_be_gone(self.records, steps, policy, now).items()
            if policy.dry_run or (record.clock and record.clock.since <= steps[key].at)
        }
        return first_due((r for r in self.failed if r.key not in gone), self.probe.last_seen, policy, now)

    def forecast(self, policy: Policy, now: datetime, signs: Signs | None = None) -> dict[str, Forecast]:
        return forecast(self.plan(policy, now, signs), self.brakes)
