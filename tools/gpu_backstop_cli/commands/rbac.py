"""`gpu-backstop rbac`: the manifest that lets the functions into the cluster."""

from typing import Annotated

import typer

from gpu_backstop_cli.exits import refusing_bad_input
from gpu_backstop_cli.options import ClusterInConfig, Config
from gpu_backstop_config.text import BadInput


def rbac(
    config: Config = None,
    cluster: ClusterInConfig = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", "-c", metavar="KEY=VALUE", help="A setting, as given to cdk deploy. Overrides the file."),
    ] = None,
) -> None:
    """Print the Kubernetes RBAC manifest that your settings need.

    Apply it again after an upgrade or a change of settings: it also takes back what is no longer needed.
    """
    from gpu_backstop_config.rbac_manifest import rbac_manifest
    from gpu_backstop_config.settings_file import find_config, load_policy

    with refusing_bad_input():
        keys = dict(map(_split, overrides or ())) | ({"cluster": cluster} if cluster else {})
        policy = load_policy(keys.pop("config", config) or find_config(), keys)
    typer.echo(rbac_manifest(policy), nl=False)


def _split(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not (key and equals):
        raise BadInput(f"-c: {override!r} is not KEY=VALUE, like dry_run=true")
    return key, value
