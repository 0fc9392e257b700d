from typer.testing import CliRunner

from gpu_backstop_cli.main import app


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, ["triage", *map(str, arguments)], input=stdin)
