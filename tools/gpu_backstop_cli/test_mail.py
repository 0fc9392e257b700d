"""A marked test through the real alarm, rule, state machine and topic.

The round function sees the mark in the alarm's reason and never claims the incident, so nothing can be removed.
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeVar
from uuid import uuid4

from gpu_backstop.core.durations import write_duration
from gpu_backstop.resource_names import FIRE_DRILL_REASON
from gpu_backstop.round.selfcheck import TERMINATE_CHECK
from gpu_backstop_cli.checks import Grade, Result, aws_command
from gpu_backstop_cli.connect.deployment import Deployment

_POLL_SECONDS = 2
_RECENT_EXECUTIONS = 20
_Value = TypeVar("_Value")
_AlarmState = Literal["OK", "ALARM", "INSUFFICIENT_DATA"]
_ALARM, _RULE, _ROUND, _TOPIC = "Alarm", "Rule and state machine", "Round function", "Topic"


@dataclass(frozen=True)
class Outcome:
    execution: str | None
    results: Sequence[Result]


class FireDrill:
    def __init__(self, deployment: Deployment, patience: timedelta) -> None:
        self._resources, self._region = deployment.resources, deployment.backstop.site.region
        self._cloudwatch, self._states = deployment.aws.client("cloudwatch"), deployment.aws.client("stepfunctions")
        self._patience = patience
        self._deadline = time.time() + patience.total_seconds()
        self._reason = f"{FIRE_DRILL_REASON} {uuid4().hex}"

    def run(self) -> Outcome:
        name = self._resources.alarm
        if (alarm := self._alarm()) is None:
            return Outcome(None, [Result(_ALARM, Grade.FAIL, f"{name} does not exist.", ["Deploy the stack again."])])
        fired = Result(_ALARM, Grade.PASS, f"{name} was set to ALARM, and put back.")
        seen = set(self._recent_executions())
        with self._alarm_raised(alarm["StateValue"]):
            execution = self._poll(lambda: self._our_execution(seen))
        if execution is None:
            return Outcome(None, [fired, self._never_started()])
        started = Result(_RULE, Grade.PASS, "The alarm's event started an execution.")
        return Outcome(execution, [fired, started, *self._follow(execution)])

    def _alarm(self) -> Mapping[str, Any] | None:
        return next(iter(self._cloudwatch.describe_alarms(AlarmNames=[self._resources.alarm])["MetricAlarms"]), None)

    def _set_alarm(self, state: _AlarmState, reason: str) -> None:
        self._cloudwatch.set_alarm_state(AlarmName=self._resources.alarm, StateValue=state, StateReason=reason)

    @contextmanager
    def _alarm_raised(self, before: _AlarmState) -> Iterator[None]:
        """An alarm sends its event only on a change, so one that is in ALARM is lowered first."""
        try:
            if before == "ALARM":
                self._set_alarm("OK", self._reason)
            self._set_alarm("ALARM", self._reason)
            yield
        finally:
            # If CloudWatch has evaluated it meanwhile, its verdict stands.
            if (alarm := self._alarm()) and alarm.get("StateReason") == self._reason:
                self._set_alarm(before, "Put back after a test.")

    def _recent_executions(self) -> list[str]:
        machine = self._resources.state_machine_arn
        listed = self._states.list_executions(stateMachineArn=machine, maxResults=_RECENT_EXECUTIONS)
        return [execution["executionArn"] for execution in listed["executions"]]

    def _our_execution(self, seen: set[str]) -> str | None:
        for execution in set(self._recent_executions()) - seen:
            described = self._describe(execution)
            if self._reason in described.get("input", ""):
                return execution
            if described:
                seen.add(execution)
        return None

    def _describe(self, execution: str) -> Mapping[str, Any]:
        """Empty while a new execution is listed and not yet known."""
        try:
            return dict(self._states.describe_execution(executionArn=execution))
        except self._states.exceptions.ExecutionDoesNotExist:
            return {}

    def _follow(self, execution: str) -> list[Result]:
        def once_ended() -> Mapping[str, Any] | None:
            described = self._describe(execution)
            return None if described.get("status", "RUNNING") == "RUNNING" else described

        ended = self._poll(once_ended) or {}
        test = json.loads(ended.get("output") or "{}").get("test")
        if test is None:
            return self._broken_hop(execution, ended.get("status"))
        checks = [
            Result(check["name"], Grade.FAIL, check["problem"], [check["fix"]])
            if check["problem"]
            else Result(check["name"], Grade.PASS)
            for check in test["checks"]
        ]
        if not any(check.name.startswith(TERMINATE_CHECK) for check in checks):
            why = "Not tried: the settings remove nothing, or no running instance that it may terminate was found."
            checks.append(Result(TERMINATE_CHECK, Grade.SKIP, why))
        return [Result(_ROUND, Grade.PASS, "It ran."), Result(_TOPIC, Grade.PASS, "SNS accepted the mail."), *checks]

    def _never_started(self) -> Result:
        target = ("--target-arn", self._resources.state_machine_arn)
        return Result(
            _RULE,
            Grade.FAIL,
            f"No execution started within {write_duration(self._patience)}. The rule is disabled or gone, or it may "
            "not start the state machine, in which case the event is in the stack's dead-letter queue.",
            [
                "Find the rule, and enable it or deploy again:",
                aws_command(self._region, "events", "list-rule-names-by-target", *target),
            ],
        )

    def _broken_hop(self, execution: str, status: str | None) -> list[Result]:
        """The first task that never succeeded is the hop at fault."""
        events = self._states.get_execution_history(executionArn=execution, maxResults=200)["events"]
        first = next((event for event in events if event["type"] in ("TaskSucceeded", "TaskStateExited")), None)
        ran = first is not None and first["type"] == "TaskSucceeded"
        failures = [event["taskFailedEventDetails"] for event in events if event["type"] == "TaskFailed"]
        failure = next((f for f in failures if (f.get("resourceType") == "sns") == ran), None)
        if failure:
            problem = f"{failure.get('error')}: {failure.get('cause', '')[:300]}"
        elif status:
            problem = f"The execution ended as {status}, without the test's results."
        else:
            problem = f"No answer within {write_duration(self._patience)}."
        history = aws_command(self._region, "stepfunctions", "get-execution-history", "--execution-arn", execution)
        broken = Result(_TOPIC if ran else _ROUND, Grade.FAIL, problem, ["See what happened:", history])
        return [Result(_ROUND, Grade.PASS, "It ran."), broken] if ran else [broken]

    def _poll(self, ask: Callable[[], _Value | None]) -> _Value | None:
        while (answer := ask()) is None and time.time() < self._deadline:
            time.sleep(_POLL_SECONDS)
        return answer
