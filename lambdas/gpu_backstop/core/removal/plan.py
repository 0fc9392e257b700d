"""Which nodes are due in one round, and whether the incident is over."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.policy import Finding, Policy
from gpu_backstop.core.removal.eligibility import SpareReason, is_overdue, is_removable, spare_reasons
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.progress import Removal, continuing

# In an incident this old a new failure is unlikely to share a cause with the one that opened it.
_OLD_INCIDENT = timedelta(hours=1)


@dataclass(frozen=True)
class Plan:
    policy: Policy
    incident: Incident
    records: Mapping[str, MachineRecord]
    removals: Mapping[str, Removal]
    in_blackout: bool
    at: datetime

    def is_due(self, record: MachineRecord, removal: Removal | None, now: datetime) -> bool:
        """It is being removed, is overdue, or goes along with a node that is."""
        if record.clock is None:
            return False
        if continuing(removal, record):
            spared_for = spare_reasons(record, self.policy, now)
            lost_its_node = record.finding is Finding.UNJOINED and spared_for == {SpareReason.FINDING}
            return not spared_for or lost_its_node
        goes_along = self._may_go_along(record, now) and record.clock.unbroken(now) >= self.settle
        return goes_along or is_overdue(record, self.policy, now)

    @property
    def settle(self) -> timedelta:
        """How long a node must have been `down` to go along with the overdue ones."""
        if self.in_blackout or self.at - (self.incident.opened_at or self.at) >= _OLD_INCIDENT:
            return max(self.policy.settle, self.policy.alert_after - self.policy.repeat_every)
        return self.policy.settle

    @cached_property
    def due(self) -> tuple[MachineRecord, ...]:
        return tuple(r for r in self.records.values() if self.is_due(r, self.removals.get(r.key), self.at))

    @cached_property
    def too_young(self) -> tuple[MachineRecord, ...]:
        """They would go along, but have not been `down` for `settle` yet."""
        due = {record.key for record in self.due}
        return tuple(r for r in self.records.values() if r.key not in due and self._may_go_along(r, self.at))

    @property
    def is_over(self) -> bool:
        # A round that is run again after a crash still owes the mail about what it did.
        owes_mail = any(removal.round == self.incident.due_at for removal in self.removals.values())
        return not (self.due or self.too_young or owes_mail)

    def _may_go_along(self, record: MachineRecord, now: datetime) -> bool:
        return record.finding is Finding.DOWN and is_removable(record, self.policy, now)
