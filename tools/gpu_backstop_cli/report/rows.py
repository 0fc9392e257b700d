"""Failures as rows: one for each, or summed by a column. Text, JSON and CSV all show these."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field
from datetime import datetime, timedelta
from operator import add

from gpu_backstop.backstop import Backstop
from gpu_backstop.core.failures.failure import Failure
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.times import write_time
from gpu_backstop_cli.options import GroupBy

Row = dict[str, str | float | bool | None]

ONGOING = "ongoing"
NONE = "none"
# The groups that a failure counts in. The one with no name is of those for which it is unknown.
_GROUPS: dict[GroupBy, Callable[[Failure], Sequence[str]]] = {
    GroupBy.POOL: lambda failure: [failure.pool],
    GroupBy.TYPE: lambda failure: [failure.instance_type],
    GroupBy.FINDING: lambda failure: [failure.finding],
    GroupBy.OUTCOME: lambda failure: [failure.outcome or ONGOING],
    GroupBy.NODE: lambda failure: [failure.node],
    GroupBy.ZONE: lambda failure: [failure.zone or ""],
    GroupBy.AMI: lambda failure: [failure.ami or ""],
    GroupBy.XID: lambda failure: [""] if failure.xids is None else [*map(str, failure.xids)] or [NONE],
}
EVIDENCE_COLUMNS = ("zone", "ami", "reservation", "xids", "failed_checks")
SUSPECT_COLUMNS = ("suspect_minutes", "suspect_usd")
SUM_COLUMNS = ("failures", "node_minutes", "usd", "idle_usd", "unpriced", *SUSPECT_COLUMNS)
FAILURE_COLUMNS = (
    *("node", "machine", "pool", "type", "finding", "from", "to", "outcome", "incident"),
    *("node_minutes", "usd", "idle_usd", "basis", "receipt", *SUSPECT_COLUMNS, "would_remove_at"),
    *EVIDENCE_COLUMNS,
)


@dataclass
class Sums:
    failures: int = 0
    failed_for: timedelta = timedelta()
    usd: float = 0
    idle_usd: float = 0
    unpriced: int = 0

    def add(self, failure: Failure) -> None:
        self.failures += 1
        self.failed_for += failure.failed_for
        usd, idle_usd = _billed_and_idle(failure)
        self.usd += usd or 0
        self.idle_usd += idle_usd or 0
        self.unpriced += usd is None

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*map(add, astuple(self), astuple(other)))

    def known(self, usd: float) -> float | None:
        """If nothing in it has a price, its dollars are unknown, not zero."""
        return None if 0 < self.unpriced == self.failures else round(usd, 2)


@dataclass
class Total:
    failed: Sums = field(default_factory=Sums)
    suspect: Sums = field(default_factory=Sums)

    def add(self, failure: Failure) -> None:
        (self.suspect if failure.is_suspect else self.failed).add(failure)

    def __add__(self, other: "Total") -> "Total":
        return Total(self.failed + other.failed, self.suspect + other.suspect)

    def row(self) -> Row:
        failed, suspect = self.failed, self.suspect
        cells = (
            *(failed.failures, _minutes(failed.failed_for), failed.known(failed.usd), failed.known(failed.idle_usd)),
            *(failed.unpriced, _minutes(suspect.failed_for), suspect.known(suspect.usd + suspect.idle_usd)),
        )
        return dict(zip(SUM_COLUMNS, cells, strict=True))


def failures_until(until: datetime, backstop: Backstop, state: LedgerState) -> Iterator[Failure]:
    """`state` is read first: a failure that ends meanwhile is then in both, rather than in neither."""
    unrecorded = {failure.id: failure for failure in state.failures(backstop.price_book(state), backstop.now())}
    for failure in backstop.failures.that_began(None, until):
        known = unrecorded.pop(failure.id, None) if unrecorded else None
        yield known if known and known.outcome else failure  # it may know its incident, which a round will record
    yield from sorted(unrecorded.values(), key=lambda failure: failure.id)


def tabulate(failures: Iterable[Failure], by: GroupBy | None, total: Total) -> Iterator[Row]:
    """Failures come oldest first, and groups dearest first. Each failure is added to `total` as it passes."""
    groups = defaultdict[str, Total](Total)
    for failure in failures:
        total.add(failure)
        if by:
            for name in _GROUPS[by](failure):
                groups[name].add(failure)
        else:
            yield _row(failure)
    for name, group in sorted(
        groups.items(), key=lambda pair: (-pair[1].failed.usd, -pair[1].failed.failed_for, pair[0])
    ):
        yield {str(by): name or None, **group.row()}


def _row(failure: Failure) -> Row:
    minutes, is_suspect = _minutes(failure.failed_for), failure.is_suspect
    usd, idle_usd = (0, 0) if is_suspect else _billed_and_idle(failure)
    return {
        "node": failure.node,
        "machine": failure.machine,
        "pool": failure.pool or None,
        "type": failure.instance_type or None,
        "finding": failure.finding,
        "from": write_time(failure.began),
        "to": write_time(failure.until) if failure.outcome else None,
        "outcome": failure.outcome or ONGOING,
        "incident": max(failure.incidents, default=None),
        "node_minutes": 0 if is_suspect else minutes,
        "usd": usd and round(usd, 2),
        "idle_usd": idle_usd and round(idle_usd, 2),
        "basis": failure.basis or None,
        "receipt": failure.receipt,
        "suspect_minutes": minutes if is_suspect else 0,
        "suspect_usd": failure.usd and round(failure.usd, 2) if is_suspect else 0,
        "would_remove_at": write_time(failure.would_remove.at) if failure.would_remove else None,
        "zone": failure.zone,
        "ami": failure.ami,
        "reservation": failure.reservation,
        "xids": _listed(failure.xids),
        "failed_checks": _listed(failure.failed_checks),
    }


def _listed(values: Sequence[object] | None) -> str | None:
    return None if values is None else " ".join(map(str, values)) or NONE


def _billed_and_idle(failure: Failure) -> tuple[float | None, float | None]:
    """Reserved capacity bills whether or not it works, so its dollars are counted apart."""
    if failure.usd is None:
        return None, None
    return (0, failure.usd) if failure.reserved else (failure.usd, 0)


def _minutes(duration: timedelta) -> float:
    return round(duration.total_seconds() / 60, 1)
