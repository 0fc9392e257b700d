"""The `gpu-backstop` command line."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from gpu_backstop_cli.commands import (
    breaker,
    confirm,
    doctor,
    drill,
    explain,
    export,
    fire_drill,
    hold,
    pause,
    rbac,
    readmit,
    receipts,
    report,
    status,
    triage,
    uncap,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"gpu-backstop {version('gpu-backstop')}")
        raise typer.Exit


@app.callback(epilog="Example: kubectl get nodes -o json | gpu-backstop explain -")
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Stop failed GPU nodes in EKS from billing."""


def _reporting(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that calls AWS. What knows its errors is slow to import, so that waits until the command runs."""

    @wraps(command)
    def run(**arguments: object) -> None:
        from gpu_backstop_cli.failures import logs_as_lines, reporting_failures

        with reporting_failures(), logs_as_lines():
            command(**arguments)

    return run


def _add(panel: str, command: Callable[..., None], example: str, **settings: Any) -> None:
    app.command(rich_help_panel=panel, epilog=f"Example: {example}", **settings)(command)


# In the order in which a new user meets them.
_TRY, _DEPLOY, _WATCH, _AFTER = "Try it, with no AWS account", "Deploy", "Watch and brake", "After a failure"
_add(_TRY, explain.explain, "kubectl get nodes,nodeclaims -o json | gpu-backstop explain -")
_add(_TRY, drill.drill, "gpu-backstop drill examples/scenarios/blocked-pool.yaml")
_add(_DEPLOY, _reporting(doctor.doctor), "gpu-backstop doctor --cluster prod --region us-east-1")
_add(_DEPLOY, _reporting(confirm.confirm), "gpu-backstop confirm --cluster prod")
_add(_DEPLOY, rbac.rbac, "gpu-backstop rbac > gitops/gpu-backstop.yaml")
_add(_DEPLOY, _reporting(fire_drill.fire_drill), "gpu-backstop test --cluster prod", name="test")
_add(_WATCH, _reporting(status.status), "gpu-backstop status --cluster prod")
_add(_WATCH, _reporting(pause.pause), "gpu-backstop pause --for 2h")
_add(_WATCH, _reporting(pause.resume), "gpu-backstop resume")
_add(_WATCH, _reporting(hold.hold), "gpu-backstop hold gpu-1 --for 4h")
_add(_WATCH, _reporting(hold.release), "gpu-backstop release gpu-1")
_add(_WATCH, _reporting(uncap.uncap), "gpu-backstop uncap gpu")
_add(_AFTER, _reporting(report.report), "gpu-backstop report --month 2026-12 --by pool")
_add(_AFTER, _reporting(receipts.receipts), "gpu-backstop receipts gpu-1 --json")
_add(_AFTER, triage.triage, "gpu-backstop triage examples/triage/oom.yaml")
_add(
    _AFTER,
    _reporting(readmit.readmit),
    "gpu-backstop readmit gpu-1 --dcgm diag.json --require memory pcie",
    context_settings={"allow_extra_args": True},  # the tests after the first in `--require a b`
)

_export = typer.Typer(no_args_is_help=True, help="Write the stack for another tool to deploy.")
_EXPORT_EXAMPLE = "Example: gpu-backstop export terraform --out modules/gpu-backstop"
_export.command(epilog=_EXPORT_EXAMPLE)(export.terraform)
app.add_typer(_export, name="export", rich_help_panel=_DEPLOY, epilog=_EXPORT_EXAMPLE)

_breaker = typer.Typer(no_args_is_help=True, help="See or reset the limit on risky actions.")
_breaker.command(epilog="Example: gpu-backstop breaker status --json")(_reporting(breaker.status))
_breaker.command(epilog="Example: gpu-backstop breaker reset")(_reporting(breaker.reset))
app.add_typer(_breaker, name="breaker", rich_help_panel=_WATCH, epilog="Example: gpu-backstop breaker status")
