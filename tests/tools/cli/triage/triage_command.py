import typer
from typer.testing import CliRunner

from gpu_backstop_cli.commands.triage import register


def run(*arguments, stdin=None):
    app = typer.Typer()
    register(app)
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin)
