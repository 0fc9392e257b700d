"""`report --all`: a row for each cluster, or for each of its groups, and their total."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import typer

from gpu_backstop.core.wording import unseen_lines
from gpu_backstop_cli.connect.deployment import Place, open_at
from gpu_backstop_cli.options import Target
from gpu_backstop_cli.output import say
from gpu_backstop_cli.report.printing import RawJson, describe_total, each_in_json, table, write_csv, write_json
from gpu_backstop_cli.report.report import Report, Request
from gpu_backstop_cli.report.rows import SUM_COLUMNS, Row, Total
from gpu_backstop_cli.survey import WHERE_COLUMNS, Visit, describe_coverage, exit_code_of, lacking, visit_all
from gpu_backstop_config.validation_errors import printable


@dataclass(frozen=True)
class Figures:
    total: Total
    unseen: timedelta
    groups: Sequence[Row]
    whole: RawJson  # the cluster's own report, if JSON was asked for


def print_json(target: Target, request: Request) -> int:
    """Each form returns the exit code."""
    visits = visit_all(target, partial(_look, request, as_json=True))
    clusters = [
        {**each_in_json(one.as_json()), **(one.answer.whole if one.answer else {})}
        | each_in_json({"total": _sums(_counted(one))})
        for one in visits
    ]
    total = {**_sums(_total(visits)), "lacks": lacking(visits)}
    head = each_in_json({**request.scope, "by": request.by})
    write_json({**head, "clusters": clusters, **each_in_json({"total": total})})
    return exit_code_of(visits)


def print_csv(target: Target, request: Request) -> int:
    visits = visit_all(target, partial(_look, request, as_json=False))
    write_csv(_columns(request), [*_rows(visits, request)], {})
    for one in visits:
        if one.error:
            typer.echo(printable(f"{one.name}: {one.error}"), err=True)
    return exit_code_of(visits)


def show(target: Target, request: Request) -> int:
    visits = visit_all(target, partial(_look, request, as_json=False))
    total = _total(visits)
    lines = describe_total(total, "--json" if request.by is None else "--json, without --by,") if total else []
    rows = table(_columns(request), _rows(visits, request))
    say(request.title("each cluster"), "", *rows, "", *describe_coverage(visits, lines))
    return exit_code_of(visits)


def _look(request: Request, place: Place, *, as_json: bool) -> tuple[Figures, str | None]:
    report = Report(open_at(place).backstop, request)
    whole = report.as_json() if as_json else {}
    groups = [] if as_json else [row for row in report.read() if request.by]
    # A probe that fails now takes nothing from a period that it saw whole.
    problems = report.probe_problems if report.reaches_past_the_probe else ()
    return Figures(report.total, report.unseen, groups, whole), " ".join(one.what for one in problems) or None


def _counted(visit: Visit[Figures]) -> Total | None:
    """The failures that a dead or blind probe recorded count. That it recorded none says nothing."""
    return visit.answer.total if visit.answer and (visit.answer.total != Total() or not visit.error) else None


def _total(visits: Sequence[Visit[Figures]]) -> Total | None:
    known = [total for total in map(_counted, visits) if total]
    return sum(known, Total()) if known else None


def _sums(total: Total | None) -> Row:
    return total.row() if total else dict.fromkeys(SUM_COLUMNS)


def _columns(request: Request) -> list[str]:
    return [*WHERE_COLUMNS, *filter(None, [request.by]), *SUM_COLUMNS, "note"]


def _rows(visits: Sequence[Visit[Figures]], request: Request) -> Iterator[Row]:
    """A cluster with no groups still has a row."""
    for visit in visits:
        figures = visit.answer
        note = visit.error or " ".join(unseen_lines(figures.unseen) if figures else ()) or None
        for row in figures.groups if figures and figures.groups else [_sums(_counted(visit))]:
            yield {**dict.fromkeys(_columns(request)), **visit.where, **row, "note": note}
