"""`gpu-backstop confirm`."""

from typing import Annotated

import typer

from gpu_backstop_cli.options import Cluster, Profile, Region, Target


def confirm(
    link: Annotated[
        str | None, typer.Argument(metavar="[LINK]", help="In quotes. If left out, it is asked for.")
    ] = None,
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
) -> None:
    """Confirm an address with the link in AWS's mail. Copy the link; do not follow it.

    After that only a person with AWS credentials can unsubscribe it: no mail scanner, and no reader of a mailing list.
    """
    from gpu_backstop_cli.confirmation import confirm_subscription, read_link
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.output import say

    topic, token = read_link(link or typer.prompt("The link"))
    address = confirm_subscription(open_deployment(Target(cluster, region, profile)), topic, token)
    say(f"{address} is confirmed, and the link in each mail cannot unsubscribe it.")
