"""`gpu-backstop uncap`."""

from typing import Annotated

import typer

from gpu_backstop_cli.options import Cluster, Context, Kubeconfig, Profile, Region, Target


def uncap(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="The pool, as `status` names it.")],
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Lift the backstop's cap on a pool now, with your own rights.

    A limit that someone else has set is left alone. If three more new instances fail, the pool is capped again.
    """
    from gpu_backstop_cli.caps import lift
    from gpu_backstop_cli.connect.deployment import open_deployment

    lift(open_deployment(Target(cluster, region, profile, context, kubeconfig)), pool.strip())
