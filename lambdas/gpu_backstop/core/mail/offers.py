"""Which brakes are worth offering, and until when. A brake must buy time, so it counts from the removal it stops."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpu_backstop.core.alerts.alert import Offer
from gpu_backstop.core.fleet.ownership import is_member
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail import links
from gpu_backstop.core.paging.needs import Need, Why
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.forecast import Due, Forecast, forecast
from gpu_backstop.core.removal.progress import Removal

PAUSE_FOR = timedelta(hours=2)
HOLD_FOR = timedelta(hours=24)
_DECISIONS = (Why.KEPT, Why.BREAKER, Why.CANNOT_REMOVE, Why.LEFT_BILLING)


def pause_end(removal_at: datetime, now: datetime) -> datetime:
    return max(removal_at, now) + PAUSE_FOR


def hold_end(removal_at: datetime, now: datetime) -> datetime:
    return max(removal_at, now) + HOLD_FOR


@dataclass(frozen=True, slots=True)
class Choice:
    """The one node for which a hold is offered."""

    record: MachineRecord
    removal_at: datetime
    is_asked_for: bool  # a person must decide about it
    is_tagged: bool  # as the cluster's, without which the runbook refuses to hold it


@dataclass(frozen=True, slots=True)
class Offering:
    """Decides for mails and pages alike."""

    policy: Policy
    state: LedgerState
    snapshot: Snapshot | None
    forecasts: Mapping[str, Forecast]
    needs: Sequence[Need]
    now: datetime

    def last_to_pause(self, records: Iterable[MachineRecord]) -> datetime | None:
        """A pause outlasts the first step to come on each of them, but for those that a hold keeps for longer."""
        times = (self._next_step_at(record) for record in records if not record.is_held(self.now))
        return max(filter(None, times), default=None) if self.policy.removes_nodes else None

    def choice(self, records: Sequence[MachineRecord]) -> Choice | None:
        """A node that a person must decide about, or else the first that has a step to come."""
        asked_for = next(self._undecided(records), None)
        if (record := asked_for or next(filter(self._next_step_at, records), None)) is None:
            return None
        machine = self.snapshot.machines.get(record.key) if self.snapshot else None
        is_tagged = not (machine and machine.instance) or is_member(machine.instance.tags, self.policy.cluster)
        return Choice(record, self._next_step_at(record) or self.now, asked_for is not None, is_tagged)

    def _undecided(self, records: Iterable[MachineRecord]) -> Iterator[MachineRecord]:
        ringing = [need for need in self.needs if need.rings]
        asking = {need.node for need in ringing if need.why in _DECISIONS}
        in_blackout = any(need.why is Why.BLACKOUT for need in ringing)
        for record in records:
            is_silent = in_blackout and record.in_blackout and record.key not in self.state.removals
            if record.identity.name in asking or is_silent:
                yield record

    def _next_step_at(self, record: MachineRecord) -> datetime | None:
        """None if no brake is needed to keep the node."""
        expected = self.forecasts.get(record.key)
        return expected.latest if isinstance(expected, Due) else self.now if isinstance(expected, Removal) else None


def of_page(
    needs: list[Need], state: LedgerState, snapshot: Snapshot | None, policy: Policy, now: datetime
) -> tuple[Offer, ...]:
    """For a page that no mail opens: what a mail about the failed nodes of its pools would offer."""
    if any(need.why is Why.BLIND for need in needs):
        return (links.pause(pause_end(now, now), now),) if policy.removes_nodes else ()
    pools = {pool for need in needs for pool in need.pools}
    if not (records := [record for record in state.failed if record.identity.pool in pools]):
        return ()
    offering = Offering(policy, state, snapshot, forecast(state.plan(policy, now), state.brakes), needs, now)
    last, one = offering.last_to_pause(records), offering.choice(records)
    offers = (
        links.pause(pause_end(last, now), now) if last else None,
        links.RESUME if state.active_pause(now) else None,
        links.hold(one.record.identity, hold_end(one.removal_at, now), now) if one and one.is_tagged else None,
    )
    return tuple(filter(None, offers))
