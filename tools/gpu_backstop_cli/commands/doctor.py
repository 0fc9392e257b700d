"""`gpu-backstop doctor`."""

import typer

from gpu_backstop_cli.options import All, AsJson, Cluster, Context, Kubeconfig, Profile, Region, Target


def doctor(
    as_json: AsJson = False,
    every: All = False,
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Check everything that the backstop needs, before and after you deploy, and print the repair for each gap.

    It only reads. It exits with 1 if a check fails, and otherwise with 3 if one could not be made.
    With --all, a cluster that has no backstop or cannot be reached counts as such a check.
    """
    from gpu_backstop_cli.checks import exit_code, show
    from gpu_backstop_cli.doctor.examination import examination_json, examine, find_subject
    from gpu_backstop_cli.doctor.overview import show_all
    from gpu_backstop_cli.output import say_json

    target = Target(cluster, region, profile, context, kubeconfig)
    if every:
        raise typer.Exit(show_all(target, as_json=as_json))
    subject = find_subject(target)
    results = examine(subject)
    if as_json:
        say_json(examination_json(subject, results))
    else:
        show(results)
    raise typer.Exit(exit_code(results))
