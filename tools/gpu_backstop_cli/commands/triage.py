"""`gpu-backstop triage`."""

import shutil
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_backstop_cli.exits import refusing_bad_input

if TYPE_CHECKING:
    from gpu_backstop_cli.triage.hypotheses import Triage


def triage(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Records as JSON, JSON Lines or YAML; - reads standard input.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, one object for each record.")] = False,
) -> None:
    """Name the likely cause of a GPU failure, and the smallest repair.

    Reads only the file. A hypothesis is where to look first; it never shows that a GPU is healthy.
    """
    from gpu_backstop_cli.output import say_json
    from gpu_backstop_cli.triage import files, hypotheses

    with refusing_bad_input():
        records = files.read_records(file)
    results = [hypotheses.triage(record) for record in records]
    if as_json:
        say_json([asdict(result) for result in results])
    else:
        typer.echo("\n\n".join(_say(result, number) for number, result in enumerate(results, start=1)))


def _say(result: "Triage", number: int) -> str:
    from gpu_backstop_config.validation_errors import printable

    outside = "unknown" if result.outside_gib is None else f"{result.outside_gib:.2f} GiB"
    heading = f"{printable(result.receipt_id or f'record {number}')}: {result.hypothesis}"
    facts = f"scope: {result.scope}, outside PyTorch: {outside}"
    width = max(40, min(100, shutil.get_terminal_size().columns))
    why = textwrap.fill(printable(result.why), width, initial_indent="  ", subsequent_indent="  ")
    relaunch = ", MUST RELAUNCH the process" if result.must_relaunch else ""
    return f"{typer.style(heading + relaunch, bold=True)}\n  {facts}\n{why}"
