"""What every mail about nodes draws on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from gpu_backstop.core.costs.pricing import PriceBook
from gpu_backstop.core.durations import format_duration
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.mail.listing import fate, list_nodes
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.brakes import Breaker, Pause
from gpu_backstop.core.site import Site
from gpu_backstop.core.times import format_time
from gpu_backstop.core.wording import count


@dataclass(frozen=True, slots=True)
class MailContext:
    site: Site
    policy: Policy
    prices: PriceBook
    snapshot: Snapshot
    records: Mapping[str, MachineRecord]
    breaker: Breaker
    pause: Pause | None  # if it is active
    now: datetime

    def at(self, time: datetime) -> str:
        return format_time(time, self.now)

    def failed(self) -> list[MachineRecord]:
        return self.prices.dearest_first(record for record in self.records.values() if record.fault)

    def list_with_fates(self, title: str, records: Iterable[MachineRecord]) -> list[str]:
        listed = list_nodes(self.prices.dearest_first(records), self.now, lambda r: fate(r, self.policy, self.now))
        return [title, *listed] if listed else []

    def out_of_scope(self) -> list[str]:
        down = sum(1 for machine in self.snapshot.out_of_scope if machine.node and not machine.node.is_ready)
        return [f"NotReady but out of scope, and never touched: {count(down, 'node')}."] if down else []

    def describe_pause(self) -> str:
        if self.pause is None:
            return "The backstop was paused."
        if self.pause.until is None:
            return f'The backstop is paused with no end: "{self.pause.value[:100]}" is not an RFC 3339 time.'
        return f"The backstop is paused until {self.at(self.pause.until)}."

    def describe_breaker(self) -> str:
        tripped = f" at {self.at(self.breaker.tripped_at)}" if self.breaker.tripped_at else ""
        limit = f"{count(self.breaker.limit, 'node')} in {format_duration(self.policy.breaker.window)}"
        return f"The breaker {'would have ' if self.policy.dry_run else ''}tripped{tripped}, at its limit of {limit}."
