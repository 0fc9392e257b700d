"""The app that cdk.json runs: a stack for each cluster in backstop.yaml or on the command line."""

import json
import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from gpu_backstop.resource_names import DeployTool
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
    """The clusters that this run may deploy. It says which it leaves out, and fails if that is all of them."""
    reasons = {label: _why_left_out(label, settings, account) for label, settings in clusters.items()}
    left_out = [printable(f"{label} is left out: {why}") for label, why in reasons.items() if why]
    if left_out and len(left_out) == len(clusters):
        raise BadInput("\n".join(left_out))
    for line in left_out:
        print(line, file=sys.stderr)
    return {label: settings for label, settings in clusters.items() if not reasons[label]}


def _why_left_out(label: str, settings: Settings, account: str | None) -> str | None:
    """The CDK cannot switch profile. But it deploys a stack to no account other than the one that the stack names."""
    if settings.deploy_with is DeployTool.TERRAFORM:
        return "it has `deploy_with: terraform`. It needs `gpu-backstop export terraform`"
    if settings.profile and not settings.account:
        why = "cdk deploy cannot switch profile, and would use whichever account your credentials are for"
        raise BadInput(printable(f"{label}: account is required beside profile: {why}"))
    if settings.profile and account not in (None, settings.account):
        return (
            f"it is in account {settings.account}, and your credentials are for {account}. "
            f"It needs --profile {shlex.quote(settings.profile)}"
        )
    return None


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
