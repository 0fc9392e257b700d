"""The failures of a period or of one incident, in each of the three forms."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import typer

from gpu_backstop.adapters.aws import AWS_ERRORS, error_code
from gpu_backstop.backstop import Backstop
from gpu_backstop.core.failures.failure import Failure
from gpu_backstop.core.failures.gaps import unseen_around, unseen_within
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail.probe_health import ProbeProblem, probe_problems
from gpu_backstop.core.wording import unseen_lines
from gpu_backstop.failure_records import with_recorded
from gpu_backstop_cli.exits import Refused, Unable
from gpu_backstop_cli.options import GroupBy
from gpu_backstop_cli.output import say, stamp
from gpu_backstop_cli.report.period import ALL_TIME, Period, choose_period
from gpu_backstop_cli.report.printing import (
    RawJson,
    describe_total,
    each_in_json,
    in_json,
    table,
    write_csv,
    write_json,
)
from gpu_backstop_cli.report.rows import FAILURE_COLUMNS, SUM_COLUMNS, Row, Total, failures_until, tabulate
from gpu_backstop_cli.report.scorecard import Scorecard
from gpu_backstop_cli.report.timeline import Entry, describe_timeline, opened_at, timeline
from gpu_backstop_config.text import BadInput
from gpu_backstop_config.validation_errors import printable


@dataclass(frozen=True)
class Request:
    period: Period
    by: GroupBy | None
    incident: str | None
    opened: datetime | None  # the incident

    @property
    def scope(self) -> dict[str, str | None]:
        if self.incident:
            return {"incident": self.incident}
        return {"since": stamp(self.period.since), "until": stamp(self.period.until)}

    def title(self, whose: str) -> str:
        period = f"from {stamp(self.period.since)} until {stamp(self.period.until)}"
        return f"Failures of {whose} {f'in the incident {self.incident}' if self.incident else period}. Times are UTC."


def read_request(
    month: str | None, since: str | None, until: str | None, by: GroupBy | None, incident: str | None
) -> Request:
    if incident is None:
        return Request(choose_period(month, since, until, datetime.now(UTC)), by, None, None)
    if (month, since, until) != (None, None, None):
        raise BadInput("--incident covers that incident whole. Leave out --month, --since and --until.")
    return Request(ALL_TIME, by, incident, opened_at(incident))


class Report:
    """Each form reads all the rows before it prints, so an error leaves no half of a report."""

    def __init__(self, backstop: Backstop, request: Request) -> None:
        self._backstop, self._cluster, self._request = backstop, backstop.site.cluster, request
        self._where = {"cluster": self._cluster, "account": backstop.site.account, "region": backstop.site.region}
        self._columns = (request.by.value, *SUM_COLUMNS) if request.by else FAILURE_COLUMNS
        self._timeline: list[Entry] = []
        self._scorecard = Scorecard(request.period)
        self._pools: Iterable[str] = ()
        self.total = Total()
        self.unseen = timedelta()
        self.probe_problems: list[ProbeProblem] = []
        self.reaches_past_the_probe = True  # the period ends after the probe's last whole look

    def as_json(self) -> RawJson:
        rows = [in_json(row) for row in self.read()]
        request, unseen = self._request, self.unseen // timedelta(minutes=1)
        timeline = {"timeline": [entry.as_json() for entry in self._timeline]} if request.incident else {}
        head = {**self._where, **request.scope, **timeline, "by": request.by}
        tail = {"total": self.total.row(), "unseen_minutes": unseen, "dry_run": self._scorecard.as_json()}
        return {**each_in_json(head), "rows": rows, **each_in_json(tail)}

    def print_json(self) -> None:
        report = self.as_json()
        self._warn_of_the_probe()
        write_json(report)

    def print_csv(self) -> None:
        rows = list(self.read())
        self._warn_of_the_probe()
        write_csv(self._columns, rows, self._where)
        for line in unseen_lines(self.unseen):
            typer.echo(line, err=True)

    def show(self) -> None:
        lines = table(self._columns, self.read())
        self._warn_of_the_probe()
        total = [*describe_total(self.total), *unseen_lines(self.unseen)]
        has_scorecard = self._backstop.policy.dry_run or self._scorecard.entries
        scorecard = self._scorecard.describe(self._pools) if has_scorecard else []
        parts = (describe_timeline(self._timeline), lines, total, scorecard)
        say(self._request.title(self._cluster), *(line for p in parts if p for line in ("", *p)))

    def read(self) -> Iterator[Row]:
        """All else that a report shows is whole once the last row has been taken."""
        try:
            state, _ = with_recorded(self._backstop, self._backstop.ledger.read())
            yield from tabulate(self._failures(state), self._request.by, self.total)
        except AWS_ERRORS as error:
            if error_code(error) != "ResourceNotFoundException":
                raise
            raise Unable("The stack has no table of failures. Deploy this release; records begin then.") from None
        self.probe_problems = probe_problems(state.probe, self._backstop.now())
        lapses = (state.probe.last_seen, *(one.since for one in state.probe.outages.values() if one.blindness))
        self.reaches_past_the_probe = any(at is None or at < self._request.period.until for at in lapses)

    def _warn_of_the_probe(self) -> None:
        for problem in self.probe_problems:
            typer.echo(printable(f"{problem.what} Failures since then may be missing."), err=True)

    def _failures(self, state: LedgerState) -> Iterable[Failure]:
        request, period, now = self._request, self._request.period, self._backstop.now()
        failures, gaps = failures_until(period.until, self._backstop, state), state.probe.gaps_until(now)
        if not request.opened:
            self.unseen = unseen_within(gaps, period.since, period.until)
            self._pools = state.probe.pools.ready if self._backstop.policy.dry_run else ()
            return filter(None, (one.within(period.since, period.until) for one in self._scorecard.noting(failures)))
        if not (of_incident := [failure for failure in failures if request.incident in failure.incidents]):
            raise Refused(f"No failure is recorded for the incident {request.incident} of {self._cluster}.")
        self._timeline = timeline(of_incident, request.opened)
        is_open = request.incident == state.incident.id or not all(failure.outcome for failure in of_incident)
        until = now if is_open else max(failure.until for failure in of_incident) + timedelta.resolution
        self.unseen = unseen_around(gaps, min(failure.began for failure in of_incident), until)
        return self._scorecard.noting(of_incident)
