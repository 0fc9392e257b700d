"""`gpu-backstop export terraform`."""

from pathlib import Path
from typing import Annotated

import typer

from gpu_backstop_cli.exits import UNABLE, fail, refusing_bad_input, warn
from gpu_backstop_cli.options import ClusterInConfig, Config
from gpu_backstop_cli.overrides import Overrides, settings_source


def terraform(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The module's folder. An earlier export is replaced.")],
    config: Config = None,
    cluster: ClusterInConfig = None,
    overrides: Overrides = None,
) -> None:
    """Write one cluster's backstop as a module for Terraform or OpenTofu, and print how to call it.

    It needs Node.js and a Python package index, and no AWS account.
    """
    from gpu_backstop_config.settings_file import load_one_to_deploy
    from gpu_backstop_terraform.export import ExportFailed, export
    from gpu_backstop_terraform.usage import how_to_call

    with refusing_bad_input():
        settings = load_one_to_deploy(*settings_source(config, cluster, overrides))
        try:
            export(settings, out, warn)
        except ExportFailed as error:
            fail(str(error), UNABLE)
    typer.echo(how_to_call(settings, out))
