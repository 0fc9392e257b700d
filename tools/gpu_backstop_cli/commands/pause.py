"""`gpu-backstop pause` and `resume`. They need only the ledger, so they work while the cluster is unreachable."""

from datetime import timedelta
from typing import Annotated

import typer

from gpu_backstop_cli.options import Cluster, Profile, Region, Target, a_while


def pause(
    duration: Annotated[
        timedelta, typer.Option("--for", parser=a_while, metavar="DURATION", help="How long, like 30m or 2h.")
    ],
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
) -> None:
    """Stop all removals and quarantines for a while. Mails go on.

    It takes effect from the very next node, and replaces any earlier pause. It does not pause Karpenter.
    """
    from gpu_backstop.core.removal.brakes import Pause
    from gpu_backstop.core.times import write_time
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.output import say, utc

    deployment = open_deployment(Target(cluster, region, profile))
    backstop = deployment.backstop
    earlier, now = backstop.ledger.pause(), backstop.now()
    backstop.ledger.set_pause(Pause(write_time(now + duration), deployment.whoami()))
    say(f"The backstop of {backstop.site.cluster} is paused until {utc(now + duration, now)}. Mails go on.")
    if earlier and earlier.is_active(now):
        say(f"This replaces a pause until {earlier.value}" + (f", set by {earlier.by}." if earlier.by else "."))


def resume(cluster: Cluster = None, region: Region = None, profile: Profile = None) -> None:
    """End a pause now. Overdue nodes are removed at the next round."""
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.output import say

    backstop = open_deployment(Target(cluster, region, profile)).backstop
    earlier = backstop.ledger.pause()
    backstop.ledger.resume()
    was_paused = earlier is not None and earlier.is_active(backstop.now())
    say(f"The backstop of {backstop.site.cluster} {'has resumed' if was_paused else 'was not paused'}.")
