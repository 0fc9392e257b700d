"""`gpu-backstop rbac`: the manifest that lets the functions into the cluster."""

import typer

from gpu_backstop_cli.exits import refusing_bad_input
from gpu_backstop_cli.options import ClusterInConfig, Config
from gpu_backstop_cli.overrides import Overrides, settings_source


def rbac(
    config: Config = None,
    cluster: ClusterInConfig = None,
    overrides: Overrides = None,
) -> None:
    """Print the Kubernetes RBAC manifest that your settings need.

    Apply it again after an upgrade or a change of settings: it also takes back what is no longer needed.
    """
    from gpu_backstop_config.rbac_manifest import rbac_manifest
    from gpu_backstop_config.settings_file import load_policy

    with refusing_bad_input():
        policy = load_policy(*settings_source(config, cluster, overrides))
    typer.echo(rbac_manifest(policy), nl=False)
