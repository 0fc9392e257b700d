"""`gpu-backstop readmit`."""

from dataclasses import asdict
from typing import Annotated

import typer

from gpu_backstop_cli.options import AsJson, Cluster, Context, Kubeconfig, NodeName, Profile, Region, Target
from gpu_backstop_config.text import BadInput


def readmit(
    invocation: typer.Context,
    node: NodeName,
    report_file: Annotated[
        str | None, typer.Option("--dcgm", metavar="FILE", help="The output of dcgmi diag -j; - reads standard input.")
    ] = None,
    require: Annotated[
        list[str] | None, typer.Option(metavar="TEST...", help="The tests that must have passed on every GPU.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Readmit whatever the evidence. Needs --reason.")] = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the receipt.")] = None,
    as_json: AsJson = False,
    cluster: Cluster = None,
    region: Region = None,
    profile: Profile = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Take a node out of quarantine, on the evidence of a DCGM diagnostic.

    Every required test must have passed, none may have failed, and the node must be the same instance and show no \
fault. Only the backstop's own cordon is lifted. Who did it, and on what evidence, is kept as a receipt.
    """
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.output import say, say_json
    from gpu_backstop_cli.readmit import dcgm, readmission

    if invocation.args and not require:
        raise BadInput(f"{invocation.args[0]!a} is one argument too many: readmit takes one node.")
    if force and not (reason and reason.strip()):
        raise BadInput("--force needs --reason: it is kept in the receipt.")
    if not force and not (report_file and require):
        raise BadInput("Give --dcgm FILE and --require TEST, or else --force --reason TEXT.")
    words = ",".join([*(require or ()), *invocation.args]).split(",")
    required = [word.strip() for word in words if word.strip()]
    report = dcgm.read_report(report_file) if report_file else None
    deployment = open_deployment(Target(cluster, region, profile, context, kubeconfig))
    request = readmission.ReadmitRequest(deployment.whoami(), report, required, force, reason)
    done = readmission.readmit(deployment.backstop, node, request)
    if as_json:
        say_json(asdict(done))
        return
    say(f"{done.node} is out of quarantine{', by force' if force else ''}.")
    say(f"Receipt: s3://{deployment.resources.bucket}/{done.receipt}", *(f"Despite: {o}" for o in done.objections))
    if done.cordoned:
        say("It is still cordoned: that cordon is not the quarantine's, so it was left.")
    if done.faults:
        say(f"A degraded node is quarantined again within a minute, unless it is held: gpu-backstop hold {done.node}")
