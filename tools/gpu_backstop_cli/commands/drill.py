"""`gpu-backstop drill`: rehearse an outage with no AWS account."""

import sys
from collections.abc import Sequence
from importlib.resources import files
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_backstop_cli.exits import fail, refusing_bad_input

if TYPE_CHECKING:
    from gpu_backstop_drill.scenario import Scenario

EXTRA = ("moto", "time_machine", "trustme")


def drill(
    scenario: Annotated[
        str | None, typer.Argument(metavar="SCENARIO", help="A scenario file, or - for standard input.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the mails and each node's fate as JSON.")] = False,
) -> None:
    """Rehearse an outage: the real stack and handlers against a modelled cluster, with no AWS account.

    With no scenario, it plays a built-in one. It exits with 1 if the stack misbehaves or an expectation is not met.
    """
    if not all(map(find_spec, EXTRA)):
        fail('The drill is not installed. Add it with: pip install "gpu-backstop[drill]"')
    from gpu_backstop_drill.scenario import read_scenario
    from gpu_backstop_drill.seal import sealed
    from gpu_backstop_drill.site import DrillFailed

    try:
        with refusing_bad_input(), sealed():
            path = str(files("gpu_backstop_drill") / "outage.yaml") if scenario is None else scenario
            problems = _play(read_scenario(path), as_json=as_json)
    except DrillFailed as error:
        problems = str(error).splitlines()
    if problems:
        from gpu_backstop_config.validation_errors import printable

        fail("\n".join(f"The drill failed: {printable(problem)}" for problem in problems))


def run_in_process(words: Sequence[str]) -> tuple[int, str]:
    """What a scenario's `run` does: this very command line, with nobody at the keyboard."""
    from typer.testing import CliRunner

    from gpu_backstop_cli.main import app

    result = CliRunner().invoke(app, list(words), prog_name="gpu-backstop", catch_exceptions=False)
    return result.exit_code, result.output


def _play(scenario: "Scenario", *, as_json: bool) -> list[str]:
    from rich.console import Console

    from gpu_backstop_cli.output import say_json
    from gpu_backstop_drill.progress import Progress
    from gpu_backstop_drill.templates import is_cached, template_for

    with Progress(sys.stderr) as progress:
        if not is_cached(scenario.settings):
            progress.say("Synthesizing the stack (once for these settings)")
        template = template_for(scenario.settings)
        progress.say("Loading the stack into moto")
        from gpu_backstop_drill import observations, story, verdict
        from gpu_backstop_drill.world import open_world

        with open_world(scenario, runner=run_in_process, template=template) as world:
            for minute in progress.minutes(world.first_minute, scenario.plot.minutes):
                world.advance_to(minute)
            told, seen, problems = story.tell(world), observations.as_json(world), verdict.failures(world)
    if as_json:
        say_json(seen)
    else:
        console = Console(soft_wrap=True)
        told.plain = told.plain.encode(console.encoding, "replace").decode(console.encoding)
        console.print(told)
    for crash in [] if problems else seen["crashes"][:3]:
        typer.echo(
            f"Warning: the {crash['function']} crashed at minute {crash['minute']}: {crash['error']!a}", err=True
        )
    return problems
