"""A scenario played with the settings of the user's own backstop.yaml."""

from dataclasses import replace
from datetime import timedelta
from math import ceil

from gpu_backstop.settings import Settings
from gpu_backstop_drill.clock import MINUTE
from gpu_backstop_drill.fleet.fleet import AGE
from gpu_backstop_drill.scenario import MAX_MINUTES, Scenario, drill_settings

# After a deadline: a reboot, a deletion and a termination, each with its wait and then a round to see what came of it.
_ROUNDS = 3
_WAITS = timedelta(minutes=45)


def with_settings(scenario: Scenario, settings: Settings) -> Scenario:
    """Its `expect` goes, as that was written for other settings. A drill has no network and no organization."""
    left_out = {
        "vpc",
        "permissions_boundary",
        "role_path",
        "role_name_prefix",
        *settings.left_to_terraform,
        *(() if settings.emails else ["emails"]),
    }
    moved = drill_settings(settings.model_dump(exclude_unset=True, exclude=left_out))
    return replace(scenario, plot=scenario.plot.model_copy(update={"expect": None}), settings=moved)


def minutes_needed(settings: Settings) -> int:
    """For a failure at minute 0 to play out, under whichever rule waits longest."""
    deadline = max(max(rule.alert_after, rule.boot_grace - AGE) for rule in settings.by_rule.values())
    return ceil((deadline + _ROUNDS * settings.repeat_every + _WAITS) / MINUTE)


def long_enough(scenario: Scenario) -> Scenario:
    minutes = min(minutes_needed(scenario.settings), MAX_MINUTES)
    return replace(scenario, plot=scenario.plot.model_copy(update={"minutes": minutes}))
