"""What became of the nodes that a dry run would have removed, and what that says of each pool."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gpu_backstop.core.durations import format_duration, write_duration
from gpu_backstop.core.failures.failure import Ending, Failure, WouldRemove
from gpu_backstop.core.policy import Finding
from gpu_backstop.core.times import write_time
from gpu_backstop.core.wording import count, dollars, grouped
from gpu_backstop_cli.output import columns
from gpu_backstop_cli.report.period import Period
from gpu_backstop_cli.report.rows import ONGOING
from gpu_backstop_cli.report.timeline import ENDINGS

_ROUNDED_TO = timedelta(minutes=5)
_MARGIN = timedelta(days=1)


@dataclass(frozen=True)
class Entry:
    failure: Failure
    removal: WouldRemove

    @property
    def recovered(self) -> bool:
        return self.failure.outcome in (Ending.RECOVERED, Ending.REBOOTED)

    @property
    def usd_saved(self) -> float | None:
        """A reservation bills either way."""
        return 0 if self.recovered or self.failure.reserved else self.removal.usd_after

    def as_json(self) -> dict[str, object]:
        return {
            "node": self.failure.node,
            "machine": self.failure.machine,
            "pool": self.failure.pool or None,
            "at": write_time(self.removal.at),
            "outcome": self.failure.outcome or ONGOING,
            "usd_saved": self.usd_saved and round(self.usd_saved, 2),
        }

    def cells(self) -> tuple[str, ...]:
        failure, after = self.failure, format_duration(self.failure.until - self.removal.at)
        became = f"{ENDINGS[failure.outcome]} {after} later"
        saved = "unknown" if self.usd_saved is None else dollars(self.usd_saved)
        return failure.node, failure.pool or "-", write_time(self.removal.at), became, saved


@dataclass
class Scorecard:
    """A node counts, with its whole failure, in the period in which it would have been removed."""

    period: Period
    entries: list[Entry] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)  # by pool
    spans: list[tuple[datetime, datetime]] = field(default_factory=list)

    def noting(self, failures: Iterable[Failure]) -> Iterator[Failure]:
        since, until = self.period.since, self.period.until
        for failure in failures:
            if not failure.is_suspect and failure.until >= since - _MARGIN:
                self.spans.append((failure.began, failure.until))
                self.failures[failure.pool] += failure.until > since and failure.began < until
            if (removal := failure.would_remove) and since <= removal.at < until:
                self.entries.append(Entry(failure, removal))
            yield failure

    def as_json(self) -> dict[str, object]:
        by_pool = grouped(self.entries, lambda entry: entry.failure.pool)
        return {
            **_sums(self.entries),
            "nodes": [entry.as_json() for entry in self.entries],
            "pools": [
                {"pool": pool or None, **_sums(entries), "would_have_kept": self._settings_that_keep(entries)}
                for pool, entries in sorted(by_pool.items())
            ],
        }

    def describe(self, pools: Iterable[str]) -> list[str]:
        """`pools` get a verdict even if nothing in them would have been removed."""
        heading = ("NODE", "POOL", "WOULD HAVE GONE AT", "WHAT BECAME OF IT", "SAVED")
        table = columns([heading, *(entry.cells() for entry in self.entries)]) if self.entries else []
        by_pool = grouped(self.entries, lambda entry: entry.failure.pool)
        verdicts = (self._verdict(pool, by_pool.get(pool, [])) for pool in sorted({*pools, *by_pool}))
        lead = f"The dry run would have removed {count(len(self.entries), 'node')}."
        return [lead, *table, "", *(line for lines in verdicts for line in lines)]

    def _verdict(self, pool: str, entries: Sequence[Entry]) -> list[str]:
        name = f"Pool {pool}" if pool else "Nodes of no pool"
        if not entries:
            return [f"{name}: no evidence yet. It had {count(self.failures[pool], 'failure')}, and no removal."]
        removals = count(len(entries), "removal")
        if lost := sum(entry.recovered for entry in entries):
            choices = self._settings_that_keep(entries)
            ways = (" with ".join(f"`{key}: {value}`" for key, value in one.items()) for one in choices)
            return [
                f"{name}: NOT READY for removal rights. {lost:,} of {removals} would have cost a node that recovered.",
                f"  What would have kept {'it' if lost == 1 else 'them'}: {', or '.join(ways)}.",
            ]
        unknown = sum(entry.failure.outcome in (None, Ending.UNSEEN) for entry in entries)
        if unknown == len(entries):
            return [f"{name}: no evidence yet. It has had {removals}, and what failed may still recover."]
        usd = _usd_saved(entries)
        saved = "The saving is unknown" if usd is None else f"That would have saved {dollars(usd)} (an estimate)"
        return [
            f"{name}: READY for removal rights, as far as {removals} can show. No node recovered afterwards.",
            f"  {saved}{f', and {unknown:,} of the nodes may still recover' if unknown else ''}.",
        ]

    def _settings_that_keep(self, entries: Sequence[Entry]) -> list[dict[str, str]]:
        """Each choice would have kept all those that recovered."""
        if not (recovered := [entry for entry in entries if entry.recovered]):
            return []
        wait = _ROUNDED_TO * (max(entry.failure.failed_for for entry in recovered) // _ROUNDED_TO + 1)
        is_needed = {
            "alert_after": any(wait > entry.removal.alert_after for entry in recovered),
            "settle": any(map(self._may_go_early, recovered)),
        }
        waiting = {key: write_duration(wait) for key, needed in is_needed.items() if needed}
        return [waiting, *([] if any(entry.removal.was_dead for entry in recovered) else [{"action": "remove-dead"}])]

    def _may_go_early(self, entry: Entry) -> bool:
        """Whatever its own `alert_after` is, another node that is failed meanwhile may be overdue first."""
        failure = entry.failure
        overlapping = sum(began < failure.until and failure.began < until for began, until in self.spans)
        return failure.finding is Finding.DOWN and (overlapping > 1 or not entry.removal.was_overdue)


def _sums(entries: Sequence[Entry]) -> dict[str, object]:
    recovered = sum(entry.recovered for entry in entries)
    return {"would_remove": len(entries), "recovered_after": recovered, "usd_saved": _usd_saved(entries)}


def _usd_saved(entries: Sequence[Entry]) -> float | None:
    """If none has a price it is unknown, not zero."""
    known = [entry.usd_saved for entry in entries if entry.usd_saved is not None]
    return round(sum(known), 2) if known or not entries else None
