"""`gpu-backstop report`."""

import gc
from typing import Annotated

import typer

from gpu_backstop_cli.options import All, AsJson, Cluster, GroupBy, Profile, Region, Target


def report(
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="By default this month, in UTC.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DAY", help="The first day, or an RFC 3339 time.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DAY", help="The last day, or an RFC 3339 time.")] = None,
    by: Annotated[GroupBy | None, typer.Option(help="Sum by this, in place of a row for each failure.")] = None,
    incident: Annotated[str | None, typer.Option(metavar="ID", help="One incident, with its timeline.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the rows as CSV.")] = False,
    every: All = False,
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
) -> None:
    """Show each failure, how it ended and what it cost, also those that Karpenter repaired or that go on.

    With --all a row is a cluster, or with --by one of its groups, and --json also has each failure. It then exits
    with 1 if a probe is dead or blind, and otherwise with 3 if a cluster could not be read.
    """
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.report import overview
    from gpu_backstop_cli.report.report import Report, read_request
    from gpu_backstop_config.text import BadInput

    if as_json and as_csv:
        raise BadInput("Give either --json or --csv.")
    if every and incident is not None:
        raise BadInput("An incident is of one cluster. Give --cluster in place of --all.")
    request = read_request(month, since, until, by, incident)
    gc.set_threshold(100_000)  # more objects than a page of records makes, or each page would set off collections
    target = Target(cluster, region, profile)
    if every:
        form = overview.print_json if as_json else overview.print_csv if as_csv else overview.show
        raise typer.Exit(form(target, request))
    found = Report(open_deployment(target).backstop, request)
    (found.print_json if as_json else found.print_csv if as_csv else found.show)()
