"""`gpu-backstop test`."""

from dataclasses import asdict
from datetime import timedelta
from typing import Annotated

import typer

from gpu_backstop_cli.options import AsJson, Cluster, Profile, Region, Target, a_while

_PATIENCE = timedelta(minutes=3)


def fire_drill(
    timeout: Annotated[
        timedelta | None, typer.Option(parser=a_while, metavar="DURATION", help="How long to wait. By default 3m.")
    ] = None,
    as_json: AsJson = False,
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
) -> None:
    """Send a test mail through the real alarm, rule, state machine and topic.

    On its way the backstop proves its removal rights with dry runs. It can never remove anything.
    """
    from gpu_backstop_cli.checks import exit_code, show
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.output import say, say_json
    from gpu_backstop_cli.test_mail import FireDrill

    deployment = open_deployment(Target(cluster, region, profile))
    if not as_json:
        say(f"Testing the backstop of {deployment.backstop.site.cluster}. Its subscribers get one mail.", "")
    outcome = FireDrill(deployment, timeout or _PATIENCE).run()
    code = exit_code(outcome.results)
    if as_json:
        say_json({"ok": not code, "execution": outcome.execution, "checks": [*map(asdict, outcome.results)]})
    else:
        show(outcome.results)
        if not code:
            say("One hop is left to you: look for a mail with TEST in its subject.")
    raise typer.Exit(code)
