"""Which clusters the flags and backstop.yaml mean. Nothing here calls AWS."""

import re
from dataclasses import dataclass, replace

from gpu_backstop.core.policy import CLUSTER_NAME
from gpu_backstop.core.wording import join_first
from gpu_backstop.settings import REGION_NAME, Settings
from gpu_backstop_cli.exits import warn
from gpu_backstop_cli.options import Target
from gpu_backstop_config.namesakes import MARK, name_in
from gpu_backstop_config.settings_file import find_config, load_clusters
from gpu_backstop_config.text import BadInput
from gpu_backstop_config.validation_errors import printable

MOST_NAMED = 10


@dataclass(frozen=True)
class Choice:
    target: Target  # the flags, and the file's values in place of those not given
    settings: Settings | None = None


def choose_one(target: Target, *, needs_settings: bool = False) -> Choice:
    _check_flags(target)
    if needs_settings or not (target.cluster and target.region) or MARK in target.cluster:
        return _only(target, _in_file(target))
    # With both flags, as mails print them, the file only adds a profile: a broken one must not block a brake.
    if target.profile is not None:
        return Choice(target)
    try:
        listed = _in_file(target)
    except BadInput as error:
        warn(f"using your usual credentials, as the settings cannot be read: {str(error).splitlines()[0]}")
        return Choice(target)
    has_profile = any(settings.profile for settings in listed.values())
    return _only(target, listed) if has_profile else Choice(target)


def choose_several(target: Target) -> list[Choice]:
    """For --all. There are none unless the file lists several."""
    if target.cluster is not None:
        raise BadInput("Give either --all or --cluster.")
    if target.uses_kubeconfig:
        raise BadInput("--all reaches each cluster by its AWS credentials. Leave out --context and --kubeconfig.")
    _check_flags(target)
    listed = _in_file(target)
    if len(listed) < 2:
        return []
    kept = _agreeing(target, listed)
    if not kept:
        raise BadInput(printable(f"No cluster in backstop.yaml goes with {target.flags}."))
    if others := [str(label) for label in listed if label not in kept]:
        warn(f"left out by {target.flags}: {join_first(others, MOST_NAMED)}")
    return [_filled_in(target, label, settings) for label, settings in kept.items()]


def _check_flags(target: Target) -> None:
    if target.cluster is not None and not re.fullmatch(CLUSTER_NAME, name_in(target.cluster)):
        raise BadInput(f"--cluster: {target.cluster[:200]!a} is not a cluster's name, like prod")
    if target.region is not None and not re.fullmatch(REGION_NAME, target.region):
        raise BadInput(f"--region: {target.region[:200]!a} is not a Region, like us-east-1")


def _in_file(target: Target) -> dict[str | None, Settings]:
    """Those that --cluster names, by label. The file may leave cluster and emails to `cdk deploy -c`."""
    listed = load_clusters(path) if (path := find_config()) else {}
    if (chosen := target.cluster) is None:
        return listed
    if None in listed and MARK not in chosen:
        return load_clusters(path, {"cluster": chosen})
    named = {label: one for label, one in listed.items() if chosen in (label, one.cluster)}
    if MARK in chosen and not named:
        known = f"; it has {join_first([*filter(None, listed)], MOST_NAMED)}" if any(listed) else ""
        raise BadInput(printable(f"--cluster: backstop.yaml has no {chosen[:200]}{known}"))
    return named


def _agreeing(target: Target, listed: dict[str | None, Settings]) -> dict[str | None, Settings]:
    """Those that name no other Region or profile than the flags do."""
    return {
        label: one
        for label, one in listed.items()
        if all(
            None in pair or pair[0] == pair[1] for pair in ((one.region, target.region), (one.profile, target.profile))
        )
    }


def _only(target: Target, listed: dict[str | None, Settings]) -> Choice:
    """The flags choose among namesakes, and override the one that is left."""
    if len({settings.cluster for settings in listed.values()}) == 1:
        listed = _agreeing(target, listed) or _agreeing(replace(target, profile=None), listed) or listed
    choices = [_filled_in(target, label, settings) for label, settings in listed.items()]
    if len({choice.target for choice in choices}) > 1:
        labels = join_first([*map(str, listed)], MOST_NAMED)
        raise BadInput(printable(f"{find_config()} has several clusters; choose one with --cluster: {labels}"))
    if len(choices) > 1:  # they differ only in account, so the credentials decide
        return Choice(choices[0].target)
    return choices[0] if choices else Choice(target)


def _filled_in(target: Target, label: str | None, settings: Settings) -> Choice:
    profile = settings.profile if target.profile is None else target.profile
    cluster, region = label and settings.cluster, target.region or settings.region
    return Choice(replace(target, cluster=cluster, region=region, profile=profile), settings)
