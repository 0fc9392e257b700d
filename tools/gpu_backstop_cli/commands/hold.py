"""`gpu-backstop hold` and `release`."""

from datetime import timedelta
from typing import Annotated

import typer

from gpu_backstop_cli.options import Cluster, Context, Kubeconfig, NodeName, Profile, Region, Target, a_while


def hold(
    node: NodeName,
    duration: Annotated[
        timedelta | None,
        typer.Option("--for", parser=a_while, metavar="DURATION", help="How long, like 4h or 3d. By default 24h."),
    ] = None,
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Keep the backstop off one node for a while.

    It annotates the Node. With no Node, or no way into the cluster, it tags the instance.
    """
    from gpu_backstop.core.mail.commands import HOLD_FOR
    from gpu_backstop_cli import holds
    from gpu_backstop_cli.connect.deployment import open_deployment

    backstop = open_deployment(Target(cluster, region, profile, context, kubeconfig)).backstop
    holds.hold(backstop, node, backstop.now() + (duration or HOLD_FOR))


def release(
    node: NodeName,
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Lift a node's hold, and say what else still holds it.

    Its clock ran on meanwhile, so an overdue node can go within a minute. A quarantine stays until readmit.
    """
    from gpu_backstop_cli import holds
    from gpu_backstop_cli.connect.deployment import open_deployment

    holds.release(open_deployment(Target(cluster, region, profile, context, kubeconfig)).backstop, node)
