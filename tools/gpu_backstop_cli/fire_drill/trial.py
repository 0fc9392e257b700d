"""What the parts of one test share: its mark, its patience, and a way to raise an alarm."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Literal, TypeVar
from uuid import uuid4

from gpu_backstop.adapters.aws import items_of
from gpu_backstop.core.durations import write_duration
from gpu_backstop.core.mail.watchdog import RESTORE
from gpu_backstop.resource_names import FIRE_DRILL_REASON
from gpu_backstop_cli.connect.deployment import Deployment

_POLL_SECONDS = 2
_Value = TypeVar("_Value")
_AlarmState = Literal["OK", "ALARM", "INSUFFICIENT_DATA"]


class Trial:
    def __init__(self, deployment: Deployment, patience: timedelta) -> None:
        self.aws, self.resources, self.site = deployment.aws, deployment.resources, deployment.backstop.site
        self.restore = RESTORE[self.resources.deploy_with]
        self.command = deployment.target.aws_command
        self.id = uuid4().hex
        self.reason = f"{FIRE_DRILL_REASON} {self.id}"
        self.patience = write_duration(patience)
        self._seconds = patience.total_seconds()

    def alarm(self, name: str) -> Mapping[str, Any] | None:
        pages = self.aws.client("cloudwatch").get_paginator("describe_alarms").paginate(AlarmNames=[name])
        return next(items_of(pages, "MetricAlarms"), None)

    @contextmanager
    def alarm_raised(self, name: str, before: _AlarmState) -> Iterator[None]:
        """An alarm acts only on a change, so one that is in ALARM is lowered first."""
        try:
            if before == "ALARM":
                self._set_alarm(name, "OK", self.reason)
            self._set_alarm(name, "ALARM", self.reason)
            yield
        finally:
            # If CloudWatch has evaluated it meanwhile, its verdict stands.
            if (alarm := self.alarm(name)) and alarm.get("StateReason") == self.reason:
                self._set_alarm(name, before, "Put back after a test.")

    def poll(self, ask: Callable[[], _Value | None]) -> _Value | None:
        deadline = time.time() + self._seconds
        while (answer := ask()) is None and time.time() < deadline:
            time.sleep(_POLL_SECONDS)
        return answer

    def _set_alarm(self, name: str, state: _AlarmState, reason: str) -> None:
        self.aws.client("cloudwatch").set_alarm_state(AlarmName=name, StateValue=state, StateReason=reason)
