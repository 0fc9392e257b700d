"""A report as text, JSON and CSV."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

import msgspec
import typer

from gpu_backstop.core.durations import format_duration
from gpu_backstop.core.wording import count, dollars
from gpu_backstop_cli.output import columns
from gpu_backstop_cli.report.rows import EVIDENCE_COLUMNS, SUM_COLUMNS, SUSPECT_COLUMNS, Row, Sums, Total
from gpu_backstop_config.validation_errors import printable

RawJson = dict[str, "msgspec.Raw | list[msgspec.Raw] | list[RawJson]"]

_TIMES = ("from", "to", "incident", "would_remove_at")  # written by us
_ONLY_FOR_PROGRAMS = ("machine", "to", "basis", "receipt", "would_remove_at", *EVIDENCE_COLUMNS)


def in_json(value: object) -> msgspec.Raw:
    """By `json`, which escapes all that is not ASCII, and so all that a terminal would obey."""
    return msgspec.Raw(json.dumps(value))


def each_in_json(values: Mapping[str, object]) -> RawJson:
    return {key: in_json(value) for key, value in values.items()}


def write_json(report: RawJson) -> None:
    """Indented by msgspec: `json` would take longer for that than all the rest of a large report."""
    typer.echo(msgspec.json.format(msgspec.json.encode(report), indent=2), nl=False)
    typer.echo()


def write_csv(names: Sequence[str], rows: Sequence[Row], of_each: Mapping[str, str]) -> None:
    """`of_each` are last columns that every row shares."""
    shared = [*map(_as_text, of_each.values())]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*names, *of_each])
    writer.writerows([row[name] if name in _TIMES else _as_text(row[name]) for name in names] + shared for row in rows)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, and make a number of a name like `1e5`."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return text if text[:1].isalpha() else f"'{text}"


def table(names: Sequence[str], rows: Iterable[Row]) -> list[str]:
    shown = [names[0], *(name for name in names[1:] if name not in _ONLY_FOR_PROGRAMS)]
    cells, has_suspects = [[name.upper().replace("_", " ") for name in shown]], False
    for row in rows:  # one at a time, as a whole row is several times the size of what is shown
        cells.append([_cell(name, row[name]) for name in shown])
        has_suspects |= bool(row["suspect_minutes"])
    is_kept = [has_suspects or name not in SUSPECT_COLUMNS for name in shown]
    lines = columns([*compress(one, is_kept)] for one in cells)
    return lines if len(lines) > 1 else []


def _cell(name: str, value: str | float | None) -> str:
    if isinstance(value, str):
        return value or "-"
    if value is None:
        return "unknown" if name in SUM_COLUMNS else "-"
    return dollars(value) if name.endswith("usd") else f"{value:,.0f}"


def describe_total(total: Total, flag_for_bases: str = "--csv") -> list[str]:
    return [*_describe_failed(total.failed, flag_for_bases), *_describe_suspect(total.suspect)]


def _describe_suspect(total: Sums) -> list[str]:
    if not total.failures:
        return []
    usd = total.known(total.usd + total.idle_usd)
    cost = "price unknown" if usd is None else f"{'over ' if total.unpriced else ''}{dollars(usd)}"
    return [f"Not counted, since `suspect` nodes may be working: {format_duration(total.failed_for)}, {cost}."]


def _describe_failed(total: Sums, flag_for_bases: str) -> list[str]:
    if not total.failures:
        return ["No failures."]
    lines = [f"{count(total.failures, 'failure')}, {format_duration(total.failed_for)} of failed node time."]
    if total.usd:
        estimate = f"an estimate; {flag_for_bases} has the basis of each price"
        lines.append(f"{dollars(total.usd)} was billed while failed ({estimate}).")
    if total.idle_usd:
        lines.append(f"{dollars(total.idle_usd)} of reserved capacity stood idle, and would have billed either way.")
    if total.unpriced:
        lines.append(f"Price unknown, and not counted: {count(total.unpriced, 'failure')}.")
    return lines
