"""The Lambda entry points. They parse, delegate and report."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import boto3
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit
from aws_lambda_powertools.utilities.data_classes import EventBridgeEvent, SQSEvent
from aws_lambda_powertools.utilities.typing import LambdaContext
from pydantic import AliasPath, BaseModel, Field

from gpu_backstop.adapters.aws import Aws
from gpu_backstop.adapters.executions import Executions
from gpu_backstop.backstop import Backstop, connect, logger
from gpu_backstop.core.mail.watchdog import fire_drill_mail, self_check_mail
from gpu_backstop.core.policy import Policy
from gpu_backstop.forward.requests import Rejected
from gpu_backstop.forward.run import Forwarder
from gpu_backstop.probe.run import Emit, Probe
from gpu_backstop.resource_names import (
    DESTINATION_DIMENSION,
    FIRE_DRILL_REASON,
    METRIC_DIMENSION,
    METRIC_NAMESPACE,
    DeployTool,
    Destination,
    Metric,
    Variable,
    is_published,
)
from gpu_backstop.round import selfcheck
from gpu_backstop.round.execution import IncidentLock, StateMachineReply, mail_reply
from gpu_backstop.round.run import run_round

_UNITS = {Metric.LONGEST_FAILURE: MetricUnit.Seconds, Metric.FAILED_USD_PER_HOUR: MetricUnit.NoUnit}


class Request(BaseModel):
    """A running execution keeps its old definition and calls the new code, so this may only ever grow."""

    step: Literal["claim", "round", "mailed", "crashed", "self-check"]
    execution: str = ""
    emails: tuple[str, ...] = ()  # for the self-check
    alarm_reason: str = Field(default="", validation_alias=AliasPath("trigger", "detail", "state", "reason"))


@logger.inject_lambda_context
def probe(_: object, context: LambdaContext) -> None:
    """The event is only a tick, and may be late. The time is never taken from it."""
    aws, backstop = _connect(_Environment.read(context))
    with _metrics(backstop) as emit:
        Probe(backstop, Executions(aws, os.environ[Variable.STATE_MACHINE]), emit).run()


@logger.inject_lambda_context
def round(event: dict[str, Any], context: LambdaContext) -> StateMachineReply:
    request = Request.model_validate(event)
    _, backstop = _connect(_Environment.read(context))
    if request.step == "self-check":
        return _self_check(backstop, request.emails)
    if request.alarm_reason.startswith(FIRE_DRILL_REASON):
        return _fire_drill(backstop, request.alarm_reason)
    if not request.execution:
        raise ValueError(f"the step {request.step} needs the execution that asks for it")
    lock = IncidentLock(backstop, request.execution)
    if request.step == "round":
        return run_round(backstop, lock)
    return {"claim": lock.claim, "mailed": lock.mailed, "crashed": lock.crashed}[request.step]()


@logger.inject_lambda_context
def forward(event: dict[str, Any], _: LambdaContext) -> None:
    """If it raises, the queue offers the alert again, and holds back later ones."""
    settings = (os.environ[name] for name in (Variable.CLUSTER, Variable.DESTINATION, Variable.SECRET))
    forwarder = _forwarder(*settings)
    for record in SQSEvent(event).records:
        try:
            forwarder.forward(EventBridgeEvent(record.json_body))
        except Rejected as rejection:
            logger.warning("an alert was dropped", why=str(rejection))
            _count_rejection(forwarder)


def _count_rejection(forwarder: Forwarder) -> None:
    """The invocation succeeds, so its alarm has no error to go by."""
    metrics = EphemeralMetrics(namespace=METRIC_NAMESPACE)
    metrics.add_dimension(METRIC_DIMENSION, forwarder.cluster)
    metrics.add_dimension(DESTINATION_DIMENSION, forwarder.destination.value)
    metrics.add_metric(Metric.ALERT_REJECTED.value, MetricUnit.Count, 1)
    metrics.flush_metrics()


@lru_cache(maxsize=1)
def _forwarder(cluster: str, destination: str, secret_arn: str) -> Forwarder:
    return Forwarder(Aws(boto3.Session()), cluster, Destination(destination), secret_arn)


def _self_check(backstop: Backstop, emails: tuple[str, ...]) -> StateMachineReply:
    checks = selfcheck.daily_check(backstop, emails)
    failed = [check.name for check in checks if check.problem]
    with _metrics(backstop) as emit:
        emit(Metric.SELF_CHECK_FAILED, bool(failed))
    if failed:
        backstop.topic.publish(self_check_mail(backstop.site, checks))
    return {"failed": failed}


def _fire_drill(backstop: Backstop, reason: str) -> StateMachineReply:
    """It never claims the incident, and only the holder of the incident can remove."""
    checks = selfcheck.fire_drill(backstop, test_id=reason.split()[-1])
    results = [
        {"name": check.name, "problem": check.problem, "fix": check.fix if check.problem else ""} for check in checks
    ]
    return {**mail_reply(fire_drill_mail(backstop.site, checks)), "test": {"reason": reason, "checks": results}}


@dataclass(frozen=True)
class _Environment:
    function: str
    policy: str
    table: str
    bucket: str
    topic: str
    deploy_with: str

    @classmethod
    def read(cls, context: LambdaContext) -> "_Environment":
        names = (Variable.POLICY, Variable.TABLE, Variable.BUCKET, Variable.TOPIC, Variable.DEPLOY_WITH)
        return cls(context.invoked_function_arn, *(os.environ[name] for name in names))


@lru_cache(maxsize=2)
def _connect(environment: _Environment) -> tuple[Aws, Backstop]:
    """Kept between invocations, with its clients, token and connections."""
    aws = Aws(boto3.Session())
    return aws, connect(
        aws,
        Policy.model_validate_json(environment.policy),
        table=environment.table,
        bucket=environment.bucket,
        topic_arn=environment.topic,
        account=environment.function.split(":")[4],
        deploy_with=DeployTool(environment.deploy_with),
    )


@contextmanager
def _metrics(backstop: Backstop) -> Iterator[Emit]:
    """Flushed after a crash too: what was measured before it can still open an incident."""
    metrics = EphemeralMetrics(namespace=METRIC_NAMESPACE)
    metrics.add_dimension(METRIC_DIMENSION, backstop.policy.cluster)

    def emit(metric: Metric, value: float) -> None:
        if is_published(metric, os.environ.get(Variable.METRICS)):
            metrics.add_metric(metric.value, _UNITS.get(metric, MetricUnit.Count), float(value))

    try:
        yield emit
    finally:
        if metrics.metric_set:
            metrics.flush_metrics()
