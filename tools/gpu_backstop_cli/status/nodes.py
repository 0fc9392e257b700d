"""What becomes of each failed node if nothing changes: the core's own rounds, played forward."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from gpu_backstop.core.costs.pricing import Bill, PriceBook
from gpu_backstop.core.durations import format_duration
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail.listing import describe_exemptions
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.brakes import breaker_limit, is_guarded
from gpu_backstop.core.removal.eligibility import is_overdue, overdue_at, spare_reasons
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.plan import plan_round
from gpu_backstop.core.wording import count
from gpu_backstop_cli.output import stamp, utc

_MOST_ROUNDS = 200


@dataclass(frozen=True)
class Outlook:
    state: LedgerState
    snapshot: Snapshot
    prices: PriceBook
    now: datetime

    @property
    def policy(self) -> Policy:
        return self.prices.policy

    @cached_property
    def failed(self) -> list[MachineRecord]:
        return self.prices.dearest_first(record for record in self.state.records.values() if record.fault)

    @cached_property
    def removal_times(self) -> Mapping[str, datetime]:
        """The round that first acts on each node. One that nothing would remove, or a brake keeps, has none."""
        waiting = {r.key: r for r in self.failed if overdue_at(r, self.policy, self.now) and not self._brake_on(r)}
        times: dict[str, datetime] = {}
        incident = self.state.incident
        for _ in range(_MOST_ROUNDS):
            if not waiting:
                break
            if incident.opened_at is None:
                opening = min(self._overdue_at(record) for record in waiting.values())
                incident = Incident(opened_at=opening, due_at=opening)
            at = self._after_pause(incident, max(incident.due_at or self.now, self.now))
            plan = plan_round(self.snapshot, waiting, {}, incident, self.policy, at)
            times |= {waiting.pop(record.key).key: at for record in plan.due}
            incident = Incident() if plan.clean else replace(incident, due_at=incident.next_round_at(self.policy, at))
        return times | {key: self._overdue_at(record) for key, record in waiting.items()}

    def say_fate(self, record: MachineRecord) -> list[str]:
        lines = describe_exemptions(record, self.policy, self.now)
        if overdue_at(record, self.policy, self.now) is None:
            return lines
        if brake := self._brake_on(record):
            return [*lines, brake]
        at = self.removal_times[record.key]
        when = "now" if at <= self.now else f"at {utc(at, self.now)}"
        if self.policy.dry_run:
            return [*lines, f"Due for removal {when}, but dry_run is on: it is only mailed."]
        return [*lines, f"Due for removal {when}, unless it recovers.", *self._breaker_caveat(record)]

    def node_json(self, record: MachineRecord, say: Callable[[MachineRecord], Sequence[str]]) -> dict[str, object]:
        identity, rate = record.identity, self.prices.rate(record.identity)
        return {
            "name": identity.name,
            "finding": record.finding,
            "failed_minutes": record.failed_for(self.now) // timedelta(minutes=1),
            "usd_per_hour": rate.usd_per_hour,
            "price_basis": rate.basis or None,
            "evidence": record.fault.evidence if record.fault else None,
            "detail": (record.fault.detail or None) if record.fault else None,
            "instance_id": identity.instance_id,
            "instance_type": identity.instance_type or None,
            "kind": identity.kind,
            "pool": identity.pool or None,
            "zone": identity.zone or None,
            "reserved": identity.reserved,
            "quarantined": record.quarantined,
            "spared_for": sorted(spare_reasons(record, self.policy, self.now)),
            "overdue": is_overdue(record, self.policy, self.now),
            "removal_at": stamp(self.removal_times.get(record.key)),
            "outlook": " ".join(say(record)),
            "flaws": record.flaws,
        }

    def _overdue_at(self, record: MachineRecord) -> datetime:
        return max(overdue_at(record, self.policy, self.now) or self.now, self.now)

    def _after_pause(self, incident: Incident, at: datetime) -> datetime:
        pause = self.state.active_pause(at)
        return incident.next_round_at(self.policy, pause.until - timedelta.resolution) if pause and pause.until else at

    def _brake_on(self, record: MachineRecord) -> str | None:
        state, breaker = self.state, self.policy.breaker
        if state.pause and state.pause.until is None:
            return "Not removed while the backstop is paused."
        guarded = is_guarded(record, breaker) and record.key not in state.removals
        if guarded and state.breaker.blocks(record.key, "removal", breaker, self.now):
            return "Not removed while the breaker is tripped."
        return None

    def _breaker_caveat(self, record: MachineRecord) -> list[str]:
        breaker = self.policy.breaker
        limit = count(breaker_limit(breaker, self.snapshot.counts.in_scope), "node")
        caveat = f"The breaker guards it, and lets only {limit} go in {format_duration(breaker.window)}."
        return [caveat] if is_guarded(record, breaker) else []


def bill_json(bill: Bill) -> dict[str, object]:
    """The sums leave out the nodes with no price. If no node has one they are unknown, not zero."""
    sums = {
        "usd_per_hour": bill.usd_per_hour,
        "usd_so_far": bill.usd_so_far,
        "idle_usd_per_hour": bill.idle_usd_per_hour,
        "idle_usd_so_far": bill.idle_usd_so_far,
    }
    unknown = bill.unpriced and not bill.bases
    return {key: None if unknown else round(usd, 2) for key, usd in sums.items()} | {"unpriced": len(bill.unpriced)}
