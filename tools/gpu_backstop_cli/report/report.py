"""The failures of a period or of one incident, in each of the three forms."""

from dataclasses import dataclass
from datetime import UTC, datetime

import typer

from gpu_backstop.adapters.aws import AWS_ERRORS, error_code
from gpu_backstop.backstop import Backstop
from gpu_backstop.core.mail.probe_health import probe_problems
from gpu_backstop.failure_records import with_recorded
from gpu_backstop_cli.exits import Refused, Unable
from gpu_backstop_cli.options import GroupBy
from gpu_backstop_cli.output import say, say_json, stamp
from gpu_backstop_cli.report.period import ALL_TIME, Period, choose_period
from gpu_backstop_cli.report.printing import describe_total, table, write_csv
from gpu_backstop_cli.report.rows import FAILURE_COLUMNS, SUM_COLUMNS, failures_in, tabulate
from gpu_backstop_cli.report.timeline import Entry, describe_timeline, opened_at, timeline
from gpu_backstop_config.text import BadInput
from gpu_backstop_config.validation_errors import printable


@dataclass(frozen=True)
class Request:
    period: Period
    by: GroupBy | None
    incident: str | None
    opened: datetime | None  # the incident


def read_request(
    month: str | None, since: str | None, until: str | None, by: GroupBy | None, incident: str | None
) -> Request:
    if incident is None:
        return Request(choose_period(month, since, until, datetime.now(UTC)), by, None, None)
    if (month, since, until) != (None, None, None):
        raise BadInput("--incident covers that incident whole. Leave out --month, --since and --until.")
    return Request(ALL_TIME, by, incident, opened_at(incident))


class Report:
    def __init__(self, backstop: Backstop, request: Request) -> None:
        self._cluster, self._request = backstop.site.cluster, request
        self._columns = (request.by.value, *SUM_COLUMNS) if request.by else FAILURE_COLUMNS
        self._timeline: list[Entry] = []
        try:
            self._read(backstop)
        except AWS_ERRORS as error:
            if error_code(error) != "ResourceNotFoundException":
                raise
            raise Unable("The stack has no table of failures. Deploy this release; records begin then.") from None

    def _read(self, backstop: Backstop) -> None:
        request, (state, _) = self._request, with_recorded(backstop, backstop.ledger.read())
        failures = failures_in(request.period, backstop, state)
        if request.opened:
            if not (of_incident := [failure for failure in failures if request.incident in failure.incidents]):
                raise Refused(f"No failure is recorded for the incident {request.incident} of {self._cluster}.")
            failures, self._timeline = iter(of_incident), timeline(of_incident, request.opened)
        self._rows, self._total = tabulate(failures, request.by)
        for problem in probe_problems(state.probe, backstop.now()):
            typer.echo(printable(f"{problem.what} Failures since then may be missing."), err=True)

    def print_json(self) -> None:
        request = self._request
        scope = (
            {"incident": request.incident, "timeline": [entry.as_json() for entry in self._timeline]}
            if request.incident
            else {"since": stamp(request.period.since), "until": stamp(request.period.until)}
        )
        say_json({"cluster": self._cluster, **scope, "by": request.by, "rows": self._rows, "total": self._total.row()})

    def print_csv(self) -> None:
        write_csv(self._columns, self._rows)

    def show(self) -> None:
        period, incident = self._request.period, self._request.incident
        scope = f"in the incident {incident}" if incident else f"from {stamp(period.since)} until {stamp(period.until)}"
        parts = (describe_timeline(self._timeline), table(self._columns, self._rows), describe_total(self._total))
        say(f"Failures of {self._cluster} {scope}. Times are UTC.", *(line for p in parts if p for line in ("", *p)))
