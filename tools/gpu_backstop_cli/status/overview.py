"""`status --all`: a line for each cluster, and their total."""

from collections.abc import Sequence
from datetime import timedelta

from gpu_backstop.core.costs.pricing import Bill
from gpu_backstop.core.wording import cost_lines, count, hourly
from gpu_backstop_cli.connect.deployment import Place, open_at
from gpu_backstop_cli.options import Target
from gpu_backstop_cli.output import columns, say, say_json
from gpu_backstop_cli.status.nodes import bill_json
from gpu_backstop_cli.status.report import Status
from gpu_backstop_cli.survey import UNKNOWN, WHERE_COLUMNS, Visit, describe_coverage, exit_code_of, lacking, visit_all

_HEADING = (*map(str.upper, WHERE_COLUMNS), "NODES", "FAILED", "COST", "NOTE")


def show_all(target: Target, *, as_json: bool) -> int:
    """Returns the exit code."""
    visits = visit_all(target, _look)
    known = [status for status in map(_counted, visits) if status]
    failed, bill = sum(status.failed for status in known), _sum([status.bill for status in known])
    if as_json:
        figures = {"failed": failed, "cost": bill_json(bill)}
        total = {**(figures if known else dict.fromkeys(figures)), "lacks": lacking(visits)}
        say_json({"clusters": [*map(_json, visits)], "total": total})
    else:
        lines = [f"{count(failed, 'failed node')}.", *cost_lines(bill.only_rates)] if known else []
        say(*columns([_HEADING, *map(_cells, visits)]), "", *describe_coverage(visits, lines))
    return exit_code_of(visits)


def _look(place: Place) -> tuple[Status, str | None]:
    status = Status(open_at(place).backstop)
    return status, " ".join(problem.what for problem in status.probe_problems) or None


def _counted(visit: Visit[Status]) -> Status | None:
    """The failed nodes that a dead or blind probe last saw count. That it saw none says nothing."""
    return visit.answer if visit.answer and (visit.answer.failed or not visit.error) else None


def _cells(visit: Visit[Status]) -> list[str]:
    status, counted = visit.answer, _counted(visit)
    nodes = UNKNOWN if status is None or status.in_scope is None else f"{status.in_scope:,}"
    figures = (f"{counted.failed:,}", hourly(counted.bill).removeprefix(", ") or "$0/h") if counted else (UNKNOWN,) * 2
    notes = (", ".join(status.remarks) if status else "", visit.error)
    return [*visit.cells, nodes, *figures, ". ".join(filter(None, notes)) or "-"]


def _json(visit: Visit[Status]) -> dict[str, object]:
    counted = _counted(visit)
    figures = {"failed": counted.failed} if counted else {"failed": None, "cost": None}
    return {**visit.as_json(), **(visit.answer.as_json() if visit.answer else {}), **figures}


def _sum(bills: Sequence[Bill]) -> Bill:
    suspects = [bill.suspect for bill in bills if bill.suspect]
    return Bill(
        usd_per_hour=sum(bill.usd_per_hour for bill in bills),
        usd_so_far=sum(bill.usd_so_far for bill in bills),
        idle_usd_per_hour=sum(bill.idle_usd_per_hour for bill in bills),
        idle_usd_so_far=sum(bill.idle_usd_so_far for bill in bills),
        bases=frozenset(basis for bill in bills for basis in bill.bases),
        unpriced=tuple(kind for bill in bills for kind in bill.unpriced),
        unseen=sum((bill.unseen for bill in bills), timedelta()),
        suspect=_sum(suspects) if suspects else None,
    )
