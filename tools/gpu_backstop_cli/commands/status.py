"""`gpu-backstop status`."""

import typer

from gpu_backstop_cli.exits import PROBLEM
from gpu_backstop_cli.options import AsJson, Cluster, Profile, Region, Target


def status(as_json: AsJson = False, cluster: Cluster = None, region: Region = None, profile: Profile = None) -> None:
    """Show the open incident, the next round, failed nodes, brakes and money so far.

    It exits with 1 if the probe is dead or blind, since the nodes it shows may then be out of date.
    """
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.output import say_json
    from gpu_backstop_cli.status.report import Status

    report = Status(open_deployment(Target(cluster, region, profile)).backstop)
    if as_json:
        say_json(report.as_json())
    else:
        report.show()
    if report.probe_problems:
        raise typer.Exit(PROBLEM)
