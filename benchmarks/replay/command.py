"""`python -m benchmarks.replay`."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.replay.backstop import CLUSTER
from benchmarks.replay.chart import draw
from benchmarks.replay.contest import POOL_SIZES, contest, luck_of_the_deal
from benchmarks.replay.report import report
from benchmarks.replay.trace import WHERE_TO_GET_IT, read_trace
from gpu_backstop.core.policy import Policy
from gpu_backstop_cli.exits import BAD_INPUT, fail, refusing_bad_input
from gpu_backstop_config.documents import validate_arguments
from gpu_backstop_config.validation_errors import printable


def replay(
    trace: Annotated[Path | None, typer.Argument(help=WHERE_TO_GET_IT, show_default=False)] = None,
    chart: Annotated[Path | None, typer.Option(help="Also draw the chart, into this SVG file.")] = None,
    seed: Annotated[int, typer.Option(help="Decides which servers share a pool, and the storms.")] = 0,
    settle: Annotated[str | None, typer.Option(help="gpu-backstop's `settle`, in place of its default.")] = None,
) -> None:
    """Replay a year of real faults, and print the modelled result as Markdown.

    Example: python -m benchmarks.replay fault_trace.json --chart docs/replay.svg
    """
    if trace is None:
        fail(f"Give the path of the fault trace.\n{WHERE_TO_GET_IT}", BAD_INPUT)
    with refusing_bad_input():
        policy = validate_arguments(Policy, {"cluster": CLUSTER, **({"settle": settle} if settle else {})}, "")
        faults = read_trace(trace)
    scores = contest(faults, policy, seed)
    luck = {size: luck_of_the_deal(faults, size, policy) for size in POOL_SIZES[:-1]}  # the last has but one deal
    typer.echo(report(faults, scores, luck))
    if chart:
        try:
            chart.write_text(draw(scores), encoding="utf-8")
        except OSError as error:
            fail(printable(f"{chart}: {error.strerror}"), BAD_INPUT)
