"""Which nodes are due in one round, and whether the incident is over."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from gpu_backstop.core.health.blackouts import Blackout
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.policy import Finding, Policy
from gpu_backstop.core.removal.eligibility import SpareReason, is_overdue, is_removable, spare_reasons
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.progress import Removal
from gpu_backstop.core.removal.steps import BlockedBy

# In an incident this old a new failure is unlikely to share a cause with the one that opened it.
_OLD_INCIDENT = timedelta(hours=1)
NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Plan:
    policy: Policy
    incident: Incident
    records: Mapping[str, MachineRecord]
    removals: Mapping[str, Removal]
    blackouts: tuple[Blackout, ...]
    not_before: datetime | None  # set after a time in which the cluster could not be read
    at: datetime

    def is_due(self, record: MachineRecord, removal: Removal | None, now: datetime) -> bool:
        """It is being removed, is overdue, or goes along with a node that is."""
        if record.clock is None:
            return False
        if removal and removal.continues(record):
            is_unbroken = record.clock.since <= removal.started and is_removable(record, self.policy, now)
            if is_unbroken or self._lost_its_node(record, removal, now):
                return True
        goes_along = self._may_go_along(record, now) and record.clock.unbroken(now) >= self.settle
        return goes_along or is_overdue(record, self.policy, now)

    def delay(self, record: MachineRecord, now: datetime) -> BlockedBy | None:
        """What doubt keeps a due node for a while yet."""
        if (warned_until := self.warned_until(record)) and now < warned_until:
            return BlockedBy.BLACKOUT
        return BlockedBy.RECONNECTING if self.not_before and now < self.not_before else None

    def warned_until(self, record: MachineRecord) -> datetime | None:
        """A node that went silent with a blackout goes only after a notice has warned of it for `repeat_every`."""
        if not (record.clock and record.clock.in_blackout):
            return None
        warned_at = record.clock.blackout_warned_at
        return warned_at + self.policy.repeat_every if warned_at else NEVER

    @property
    def settle(self) -> timedelta:
        """How long a node must have been `down` to go along with the overdue ones."""
        if self.blackouts or self.at - (self.incident.opened_at or self.at) >= _OLD_INCIDENT:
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
        return not (self.due or owes_mail or any(map(self._is_worth_waiting_for, self.too_young)))

    def _is_worth_waiting_for(self, record: MachineRecord) -> bool:
        """Only once: a node that fails briefly at every round would keep the incident open for ever."""
        waited_at = self.incident.waited_for.get(record.key)
        return waited_at is None or (record.clock is not None and record.clock.since <= waited_at)

    def _lost_its_node(self, record: MachineRecord, removal: Removal, now: datetime) -> bool:
        """A Ready node turns `unjoined` when its drain ends. It is still removed for the finding that it had."""
        is_wanted = removal.finding in self.policy.remove if removal.finding else self.policy.drains_nodes
        is_spared = spare_reasons(record, self.policy, now) - {SpareReason.FINDING}
        return record.finding is Finding.UNJOINED and is_wanted and not is_spared

    def _may_go_along(self, record: MachineRecord, now: datetime) -> bool:
        return record.finding is Finding.DOWN and is_removable(record, self.policy, now)
