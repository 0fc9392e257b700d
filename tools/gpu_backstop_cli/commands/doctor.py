"""`gpu-backstop doctor`."""

from dataclasses import asdict

import typer

from gpu_backstop_cli.options import AsJson, Cluster, Context, Kubeconfig, Profile, Region, Target


def doctor(
    as_json: AsJson = False,
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Check everything that the backstop needs, before and after you deploy, and print the repair for each gap.

    It only reads. It exits with 1 if a check fails, and otherwise with 3 if one could not be made.
    """
    from gpu_backstop_cli.checks import exit_code, show
    from gpu_backstop_cli.doctor.examination import examine, find_subject
    from gpu_backstop_cli.output import say_json

    subject = find_subject(Target(cluster, region, profile, context, kubeconfig))
    results = examine(subject)
    code = exit_code(results)
    if as_json:
        checks = [*map(asdict, results)]
        say_json({"ok": not code, "cluster": subject.cluster, "deployed": bool(subject.found), "checks": checks})
    else:
        show(results)
    raise typer.Exit(code)
