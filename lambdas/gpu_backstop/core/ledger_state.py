"""Everything in the ledger, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from gpu_backstop.core.alerts.notices import NoticeHistory
from gpu_backstop.core.alerts.outages import Outage
from gpu_backstop.core.costs.pricing import Quote
from gpu_backstop.core.health.clocks import ScanTimes
from gpu_backstop.core.health.mass_failures import Blackout, blackouts
from gpu_backstop.core.health.records import MachineRecord, Quarantine
from gpu_backstop.core.health.snapshot import Snapshot, observe_all
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.brakes import Brakes, Breaker, Pause, Reset
from gpu_backstop.core.removal.forecast import Forecast, forecast
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.core.removal.progress import Removal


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

    def after_scan(self, snapshot: Snapshot, policy: Policy, now: datetime) -> "LedgerState":
        records = observe_all(snapshot, self.records, self.quarantines, ScanTimes(now, self.probe.last_seen), policy)
        probe = replace(
            self.probe, last_seen=now, in_scope=snapshot.counts.in_scope, blackouts=tuple(blackouts(snapshot))
        )
        return replace(self, probe=probe, records=records)

    def plan(self, policy: Policy, now: datetime) -> Plan:
        return Plan(policy, self.incident, self.records, self.removals, bool(self.probe.blackouts), now)

    def forecast(self, policy: Policy, now: datetime) -> dict[str, Forecast]:
        return forecast(self.plan(policy, now), Brakes(self.pause, self.breaker))
