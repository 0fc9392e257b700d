"""`gpu-backstop test`."""

from dataclasses import asdict
from datetime import timedelta
from typing import Annotated

import typer

from gpu_backstop_cli.options import AsJson, Cluster, Profile, Region, Target, a_while

_PATIENCE = timedelta(minutes=3)


def fire_drill(
    timeout: Annotated[
        timedelta | None,
        typer.Option(parser=a_while, metavar="DURATION", help="How long to wait for each hop. By default 3m."),
    ] = None,
    as_json: AsJson = False,
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
) -> None:
    """Send a test through the real alarms, rule, state machine, topic and pager.

    On its way the backstop proves its removal rights with dry runs. It can never remove anything.
    """
    from gpu_backstop_cli.checks import exit_code, show
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.fire_drill.incident_path import IncidentPath
    from gpu_backstop_cli.fire_drill.other_paths import try_forwarders, try_watchdog
    from gpu_backstop_cli.fire_drill.trial import Trial
    from gpu_backstop_cli.output import say, say_json

    deployment = open_deployment(Target(cluster, region, profile))
    trial = Trial(deployment, timeout or _PATIENCE)
    if not as_json:
        paged = "".join(f", and {destination} an alert" for destination in trial.resources.forwarder_logs)
        say(f"Testing the backstop of {trial.site.cluster}. Its subscribers get two mails{paged}.", "")
    outcome = IncidentPath(trial).run()
    results = [*outcome.results, try_watchdog(trial), *(try_forwarders(trial) if outcome.execution else ())]
    code = exit_code(results)
    if as_json:
        say_json({"ok": not code, "execution": outcome.execution, "checks": [*map(asdict, results)]})
    else:
        show(results)
        if not code:
            say("One hop is left to you: look for a mail with TEST in its subject, and one about an alarm.")
    raise typer.Exit(code)
