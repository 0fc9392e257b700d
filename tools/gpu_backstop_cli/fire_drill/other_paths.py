"""The ways that bypass the state machine: a watchdog alarm's own mail, and each forwarder."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

from gpu_backstop.adapters.aws import items_of
from gpu_backstop.resource_names import FORWARDED, Watchdog, alarm_name
from gpu_backstop_cli.checks import Grade, Result
from gpu_backstop_cli.fire_drill.trial import Trial

_WATCHDOG = "Watchdog alarm"
_RECENT_ACTIONS = 10
_CLOCK_SKEW = timedelta(hours=1)
_LET_CLOUDWATCH_IN = (
    "Let cloudwatch.amazonaws.com publish in the topic's policy, and use the topic's key in that key's policy. "
    "The key alias/aws/sns cannot be made to work."
)


def try_watchdog(trial: Trial) -> Result:
    """CloudWatch publishes as itself, so a topic or key may refuse it and not the roles. Only its history says so."""
    name = alarm_name(trial.site.cluster, Watchdog.INCIDENT_FAILED)
    if not ((alarm := trial.alarm(name)) and alarm["ActionsEnabled"] and alarm["AlarmActions"]):
        return Result(_WATCHDOG, Grade.FAIL, f"{name} does not exist, or its action is off.", [trial.restore])
    if alarm["StateValue"] == "ALARM":
        return Result(_WATCHDOG, Grade.UNKNOWN, f"{name} is firing, and is left so.", ["Run `gpu-backstop doctor`."])

    def actions() -> list[Mapping[str, Any]]:
        paginator = trial.aws.client("cloudwatch").get_paginator("describe_alarm_history")
        pages = paginator.paginate(
            AlarmName=name,
            HistoryItemType="Action",
            ScanBy="TimestampDescending",
            PaginationConfig={"PageSize": _RECENT_ACTIONS},
        )
        return list(islice(items_of(pages, "AlarmHistoryItems"), _RECENT_ACTIONS))

    earlier = actions()
    with trial.alarm_raised(name, alarm["StateValue"]):
        action = trial.poll(lambda: next((one for one in actions() if one not in earlier), None))
    if action is None:
        return Result(_WATCHDOG, Grade.UNKNOWN, f"The history of {name} showed no action within {trial.patience}.")
    if (data := json.loads(action["HistoryData"])).get("actionState") == "Succeeded":
        return Result(_WATCHDOG, Grade.PASS, f"{name} was set to ALARM, and SNS accepted its mail.")
    return Result(_WATCHDOG, Grade.FAIL, f"{name} cannot mail: {data.get('error')}", [_LET_CLOUDWATCH_IN])


def try_forwarders(trial: Trial) -> Iterator[Result]:
    """The round has put an alert on the bus, with the test's id in its key."""
    for destination, log_group in trial.resources.forwarder_logs.items():
        name = f"Forwarding to {destination}"
        if trial.poll(partial(_was_forwarded, trial, log_group)):
            yield Result(name, Grade.PASS, "It accepted the test's alert, which resolves in a few minutes.")
        else:
            tail = trial.command("logs", "tail", log_group, "--since", "30m")
            fix = ["Its log says why:", tail, f"If the log is empty, the alert never came. {trial.restore}"]
            yield Result(name, Grade.FAIL, f"The test's alert was not delivered within {trial.patience}.", fix)


def _was_forwarded(trial: Trial, log_group: str) -> bool | None:
    since = int((datetime.now(UTC) - _CLOCK_SKEW).timestamp() * 1000)
    paginator = trial.aws.client("logs").get_paginator("filter_log_events")
    pages = paginator.paginate(logGroupName=log_group, startTime=since, filterPattern=f"{FORWARDED} {trial.id}")
    return any(page["events"] for page in pages) or None
