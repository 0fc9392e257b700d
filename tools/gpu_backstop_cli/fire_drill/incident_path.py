"""A marked test through the real alarm, rule, state machine and topic.

The round function sees the mark in the alarm's reason and never claims the incident, so nothing can be removed.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from gpu_backstop.adapters.aws import items_of
from gpu_backstop.round.selfcheck import TERMINATE_CHECK
from gpu_backstop_cli.checks import Grade, Result
from gpu_backstop_cli.fire_drill.trial import Trial

_RECENT_EXECUTIONS = 20
_ALARM, _RULE, _ROUND, _TOPIC = "Alarm", "Rule and state machine", "Round function", "Topic"


@dataclass(frozen=True)
class Outcome:
    execution: str | None
    results: Sequence[Result]


class IncidentPath:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._resources = trial, trial.resources
        self._states = trial.aws.client("stepfunctions")

    def run(self) -> Outcome:
        name = self._resources.alarm
        if (alarm := self._trial.alarm(name)) is None:
            return Outcome(None, [Result(_ALARM, Grade.FAIL, f"{name} does not exist.", [self._trial.restore])])
        fired = Result(_ALARM, Grade.PASS, f"{name} was set to ALARM, and put back.")
        seen = set(self._recent_executions())
        with self._trial.alarm_raised(name, alarm["StateValue"]):
            execution = self._trial.poll(lambda: self._our_execution(seen))
        if execution is None:
            return Outcome(None, [fired, self._never_started()])
        started = Result(_RULE, Grade.PASS, "The alarm's event started an execution.")
        return Outcome(execution, [fired, started, *self._follow(execution)])

    def _recent_executions(self) -> list[str]:
        machine = self._resources.state_machine_arn
        paginator = self._states.get_paginator("list_executions")
        pages = paginator.paginate(stateMachineArn=machine, PaginationConfig={"PageSize": _RECENT_EXECUTIONS})
        return [execution["executionArn"] for execution in islice(items_of(pages, "executions"), _RECENT_EXECUTIONS)]

    def _our_execution(self, seen: set[str]) -> str | None:
        for execution in set(self._recent_executions()) - seen:
            described = self._describe(execution)
            if self._trial.reason in described.get("input", ""):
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

        ended = self._trial.poll(once_ended) or {}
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
        target = ("--target-arn", self._resources.state_machine_arn, "--query", "RuleNames[0]", "--output", "text")
        find = self._trial.command("events", "list-rule-names-by-target", *target)
        return Result(
            _RULE,
            Grade.FAIL,
            f"No execution started within {self._trial.patience}. The rule is disabled or gone, or it may "
            "not start the state machine, in which case the event is in the stack's dead-letter queue.",
            [
                "Enable the rule:",
                f'{self._trial.command("events", "enable-rule")} --name "$({find})"',
                f"If that does not help: {self._trial.restore}",
            ],
        )

    def _broken_hop(self, execution: str, status: str | None) -> list[Result]:
        """The first task that never succeeded is the hop at fault."""
        pages = self._states.get_paginator("get_execution_history").paginate(executionArn=execution)
        events = list(items_of(pages, "events"))
        first = next((event for event in events if event["type"] in ("TaskSucceeded", "TaskStateExited")), None)
        ran = first is not None and first["type"] == "TaskSucceeded"
        failures = [event["taskFailedEventDetails"] for event in events if event["type"] == "TaskFailed"]
        failure = next((f for f in failures if (f.get("resourceType") == "sns") == ran), None)
        if failure:
            problem = f"{failure.get('error')}: {failure.get('cause', '')[:300]}"
        elif status:
            problem = f"The execution ended as {status}, without the test's results."
        else:
            problem = f"No answer within {self._trial.patience}."
        history = self._trial.command("stepfunctions", "get-execution-history", "--execution-arn", execution)
        broken = Result(_TOPIC if ran else _ROUND, Grade.FAIL, problem, ["See what happened:", history])
        return [Result(_ROUND, Grade.PASS, "It ran."), broken] if ran else [broken]
