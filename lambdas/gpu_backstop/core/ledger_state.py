"""Everything in the ledger, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from gpu_backstop.core.alerts.notices import NoticeHistory
from gpu_backstop.core.alerts.outages import Outage
from gpu_backstop.core.costs.pricing import Quote
from gpu_backstop.core.health.records import MachineRecord, Quarantine
from gpu_backstop.core.removal.brakes import Breaker, Pause, Reset
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.steps import Removal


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

    def active_pause(self, now: datetime) -> Pause | None:
        return self.pause if self.pause and self.pause.is_active(now) else None
