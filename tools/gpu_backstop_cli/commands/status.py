"""`gpu-backstop status`."""

import typer

from gpu_backstop_cli.exits import PROBLEM
from gpu_backstop_cli.options import All, AsJson, Cluster, Profile, Region, Target


def status(
    as_json: AsJson = False, every: All = False, cluster: Cluster = None, region: Region = None, profile: Profile = None
) -> None:
    """Show the open incident, the next round, failed nodes, brakes and money so far.

    It exits with 1 if the probe is dead or blind, since the nodes it shows may then be out of date.
    With --all it otherwise exits with 3 if a cluster could not be read.
    """
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.output import say_json
    from gpu_backstop_cli.status.overview import show_all
    from gpu_backstop_cli.status.report import Status

    target = Target(cluster, region, profile)
    if every:
        raise typer.Exit(show_all(target, as_json=as_json))
    report = Status(open_deployment(target).backstop)
    if as_json:
        say_json(report.as_json())
    else:
        report.show()
    if report.probe_problems:
        raise typer.Exit(PROBLEM)
