"""The `gpu-backstop` command line."""

from typing import Annotated

import typer

from gpu_backstop_cli.commands import (
    breaker,
    doctor,
    drill,
    explain,
    hold,
    pause,
    rbac,
    readmit,
    receipts,
    status,
    test_mail,
    triage,
)

# In the order in which a new user meets them.
_PANELS = {
    "Try it, with no AWS account": (explain, drill),
    "Deploy": (doctor, rbac, test_mail),
    "Watch and brake": (status, pause, hold, breaker),
    "After a failure": (receipts, triage, readmit),
}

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


for title, modules in _PANELS.items():
    panel = typer.Typer()
    for module in modules:
        module.register(panel)
    for command in panel.registered_commands:
        command.rich_help_panel = title
    for group in panel.registered_groups:
        group.rich_help_panel = title
    app.add_typer(panel)
