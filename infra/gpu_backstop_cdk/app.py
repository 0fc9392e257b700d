"""The app that cdk.json runs: a stack for each cluster in backstop.yaml or on the command line."""

import json
import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from gpu_backstop.settings import Settings
from gpu_backstop_cdk.bundle import BundlingFailed
from gpu_backstop_cdk.synthesis import NO_BUNDLING
from gpu_backstop_config.environment import policy_json
from gpu_backstop_config.settings_file import find_config, load_labelled
from gpu_backstop_config.text import BadInput
from gpu_backstop_config.validation_errors import printable

# The CDK's own context keys have a colon or a slash in them, but for these.
_OF_THE_CDK = ("cli-telemetry", "acknowledged-issue-numbers")


def main() -> None:
    try:
        _synthesize()
    except (BadInput, BundlingFailed) as error:
        sys.exit(str(error))


def read_settings(context: Mapping[str, Any]) -> dict[str, Settings]:
    """Every other context key must be a setting: a mistyped `-c dryrun=true` must not deploy a live backstop."""
    overrides = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in context.items()
        if key not in _OF_THE_CDK and not {":", "/"} & set(key.partition(".")[0])
    }
    path = overrides.pop("config", None) or find_config()
    if path is None and not overrides and NO_BUNDLING.items() <= context.items():
        return {}  # `cdk bootstrap` runs the app, though it needs no settings
    loaded = load_labelled(path, overrides)
    for settings in loaded.values():
        policy_json(settings.policy)
    return loaded


def within_reach(clusters: Mapping[str, Settings], account: str | None) -> dict[str, Settings]:
    """The CDK cannot switch profile, so a cluster that names one is left to a run with its account's credentials.

    Such a cluster must name its account too: the CDK then refuses to deploy the stack to any other.
    """
    of_a_profile = {label: settings for label, settings in clusters.items() if settings.profile}
    if unpinned := [label for label, settings in of_a_profile.items() if not settings.account]:
        why = "cdk deploy cannot switch profile, and would use whichever account your credentials are for"
        raise BadInput(printable(f"{', '.join(unpinned)}: account is required beside profile: {why}"))
    elsewhere = {
        label: printable(
            f"{label} is left out: it is in account {settings.account}, and your credentials are for {account}. "
            f"It needs --profile {shlex.quote(str(settings.profile))}"
        )
        for label, settings in of_a_profile.items()
        if account not in (None, settings.account)
    }
    if elsewhere and len(elsewhere) == len(clusters):
        raise BadInput("\n".join(elsewhere.values()))
    for line in elsewhere.values():
        print(line, file=sys.stderr)
    return {label: settings for label, settings in clusters.items() if label not in elsewhere}


def _synthesize() -> None:
    import aws_cdk as cdk

    from gpu_backstop_cdk.backstop import GpuBackstopStack, check_account, stack_name

    app = cdk.App()
    account = os.environ.get("CDK_DEFAULT_ACCOUNT") or None
    clusters = within_reach(read_settings(app.node.get_all_context()), account)
    for label, settings in clusters.items():
        check_account(settings, settings.account or account)
        # Namesakes share their stack's name, so that adding one replaces no stack. Only their ids in the app differ.
        name = stack_name(settings.cluster)
        GpuBackstopStack(app, name + label.removeprefix(settings.cluster), settings=settings, stack_name=name)
    if not clusters:
        cdk.Stack(app, "no-cluster-given")  # the CDK finds the account to bootstrap through a stack
    app.synth()


if __name__ == "__main__":
    main()
