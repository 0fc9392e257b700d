"""`gpu-backstop drill`: rehearse an outage with no AWS account."""

import sys
from collections.abc import Sequence
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_backstop_cli.exits import fail, refusing_bad_input
from gpu_backstop_cli.options import ClusterInConfig
from gpu_backstop_config.text import STANDARD_INPUT, BadInput

if TYPE_CHECKING:
    from gpu_backstop_drill.scenario import Scenario

EXTRA = ("moto", "time_machine", "trustme")


def drill(
    scenario: Annotated[
        str | None, typer.Argument(metavar="SCENARIO", help="A scenario file, or - for standard input.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this backstop.yaml in place of the scenario's settings.")
    ] = None,
    cluster: ClusterInConfig = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the mails and each node's fate as JSON.")] = False,
) -> None:
    """Rehearse an outage: the real stack and handlers against a modelled cluster, with no AWS account.

    With no scenario, it plays a built-in one. It exits with 1 if the stack misbehaves or an expectation is not met.
    """
    if not all(map(find_spec, EXTRA)):
        fail('The drill is not installed. Add it with: pip install "gpu-backstop[drill]"')
    from gpu_backstop_drill.seal import sealed
    from gpu_backstop_drill.site import DrillFailed

    try:
        with refusing_bad_input(), sealed():
            problems = _play(*_read(scenario, config, cluster), as_json=as_json)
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


def _read(path: str | None, config: Path | None, cluster: str | None) -> tuple["Scenario", list[str]]:
    """What to play, and how that differs from the scenario as it is written."""
    from gpu_backstop_config.settings_file import load_one_cluster
    from gpu_backstop_config.text import name_of
    from gpu_backstop_drill.own_settings import long_enough, minutes_needed, with_settings
    from gpu_backstop_drill.scenario import read_scenario

    if cluster is not None and config is None:
        raise BadInput("--cluster picks a cluster of a settings file, so it needs --config")
    if path == str(config) == STANDARD_INPUT:
        raise BadInput("standard input can hold the scenario or the settings, not both")
    scenario = read_scenario(str(files("gpu_backstop_drill") / "outage.yaml") if path is None else path)
    if config is None:
        return scenario, []
    scenario = with_settings(scenario, load_one_cluster(config, {"cluster": cluster} if cluster else {}))
    notes = [f"The settings are those of {name_of(config)}, so the scenario's `expect` does not apply."]
    if path is None:
        scenario = long_enough(scenario)
        if scenario.plot.minutes < minutes_needed(scenario.settings):
            notes.append(f"A drill ends at minute {scenario.plot.minutes}, which may be too soon for these timings.")
    return scenario, notes


def _play(scenario: "Scenario", notes: list[str], *, as_json: bool) -> list[str]:
    from rich.console import Console

    from gpu_backstop_cli.output import say_json
    from gpu_backstop_config.validation_errors import printable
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
        for note in notes:
            typer.echo(printable(note), err=True)
    else:
        told.append("".join(f"\n{printable(note)}" for note in notes))
        console = Console(soft_wrap=True)
        told.plain = told.plain.encode(console.encoding, "replace").decode(console.encoding)
        console.print(told)
    for crash in [] if problems else seen["crashes"][:3]:
        typer.echo(
            f"Warning: the {crash['function']} crashed at minute {crash['minute']}: {crash['error']!a}", err=True
        )
    return problems
