"""The names that the stack, the Lambdas and the CLI must agree on."""

import hashlib
from datetime import timedelta
from enum import StrEnum

from pydantic import BaseModel, ConfigDict

METRIC_NAMESPACE = "GpuBackstop"
DESTINATION_DIMENSION = "Destination"
METRIC_DIMENSION = "Cluster"

PROBE_TIMEOUT = timedelta(seconds=110)  # also the length of its lease, so a probe that outlives that is dead

EVENT_SOURCE = "gpu-backstop"
SELF_CHECK_OBJECT = "self-check.json"  # in the bucket

# `gpu-backstop test` sets the alarm with a reason that starts so. Such an execution never holds an incident.
FIRE_DRILL_REASON = "gpu-backstop test"
FORWARDED = "forwarded"  # what a forwarder logs, and `gpu-backstop test` looks for


class DetailType(StrEnum):
    ROUND = "GPU Backstop Round"
    ALERT = "GPU Backstop Alert"
    SELF_CHECK = "GPU Backstop Self-Check"


class Destination(StrEnum):
    """Where alerts can be forwarded. Each is the key of a setting."""

    PAGERDUTY = "pagerduty"
    SLACK = "slack"

    @property
    def watchdog(self) -> str:
        """The alarm on its forwarder."""
        return f"{self}-failed"


class DeployTool(StrEnum):
    """What deploys the stack, and so what advice on repairing it must name."""

    CDK = "cdk"
    TERRAFORM = "terraform"


class Watchdog(StrEnum):
    """The alarms that watch the backstop itself."""

    PROBE_DEAD = "probe-dead"
    INCIDENT_FAILED = "incident-failed"
    SELF_CHECK_FAILED = "self-check-failed"


def alarm_name(cluster: str, what: str) -> str:
    """It is the subject of the alarm's mail."""
    return f"gpu-backstop-{cluster}-{what}"


class Runbook(StrEnum):
    """The SSM Automation documents."""

    PAUSE = "pause"
    RESUME = "resume"
    HOLD = "hold"


_MOST_CLUSTER_IN_RUNBOOK = 95  # what the rest leaves of a document name's 128 characters


def runbook_name(cluster: str, account: str, runbook: Runbook) -> str:
    """A link cannot choose the account. With it in the name, none brakes a namesake in the account that is open."""
    if len(cluster) > _MOST_CLUSTER_IN_RUNBOOK:
        digest = f".{hashlib.sha256(cluster.encode()).hexdigest()[:8]}"  # no cluster's name has a dot
        cluster = cluster[: _MOST_CLUSTER_IN_RUNBOOK - len(digest)] + digest
    return f"gpu-backstop-{cluster}-{runbook}-{account}"


def failures_table(ledger: str) -> str:
    """Derived, as the functions' environment has no room for another name."""
    return f"{ledger}-failures"


class Metric(StrEnum):
    LONGEST_FAILURE = "LongestFailure"  # seconds, among removable nodes; 0 when none, no point when blind
    HEARTBEAT = "Heartbeat"
    BREAKER_TRIPPED = "BreakerTripped"
    SELF_CHECK_FAILED = "SelfCheckFailed"
    ALERT_REJECTED = "AlertRejected"  # by destination, and written only when one is
    FAILED_NODES = "FailedNodes"
    FAILED_USD_PER_HOUR = "FailedUsdPerHour"
    BLIND = "Blind"
    PAUSED = "Paused"
    DRY_RUN = "DryRun"
    CAPPED_POOLS = "CappedPools"


class ExtraMetrics(StrEnum):
    """Each metric costs $0.30 a month, so those that only a dashboard shows are written only when asked for."""

    NODES = "nodes"  # what the CloudWatch dashboard shows
    ALL = "all"


_ASKED_FOR_BY = {
    **dict.fromkeys((Metric.FAILED_NODES, Metric.FAILED_USD_PER_HOUR), (ExtraMetrics.NODES, ExtraMetrics.ALL)),
    **dict.fromkeys((Metric.BLIND, Metric.PAUSED, Metric.DRY_RUN, Metric.CAPPED_POOLS), (ExtraMetrics.ALL,)),
}


def is_published(metric: Metric, extra: str | None) -> bool:
    return metric not in _ASKED_FOR_BY or extra in _ASKED_FOR_BY[metric]


class Variable(StrEnum):
    """Environment variables of the functions."""

    POLICY = "BACKSTOP_POLICY"  # Policy.model_dump_json(exclude_defaults=True)
    TABLE = "BACKSTOP_TABLE"
    TOPIC = "BACKSTOP_TOPIC"
    BUCKET = "BACKSTOP_BUCKET"
    STATE_MACHINE = "BACKSTOP_STATE_MACHINE"  # the probe only
    METRICS = "BACKSTOP_METRICS"  # the probe only; one of `ExtraMetrics`, if any are asked for
    DEPLOY_WITH = "BACKSTOP_DEPLOY_WITH"
    CLUSTER = "BACKSTOP_CLUSTER"  # this and the next two are all that a forwarder has
    DESTINATION = "BACKSTOP_DESTINATION"
    SECRET = "BACKSTOP_SECRET"  # its ARN


PARAMETER_ROOT = "/gpu-backstop"


def resources_parameter(cluster: str) -> str:
    """The SSM parameter that holds `Resources` as JSON, so the CLI finds the backstop in whatever stack it lives."""
    return f"{PARAMETER_ROOT}/{cluster}/resources"


def policy_parameter(cluster: str) -> str:
    """The SSM parameter that holds the deployed policy, as the functions get it."""
    return f"{PARAMETER_ROOT}/{cluster}/policy"


def rbac_parameter(cluster: str) -> str:
    """The SSM parameter that holds the RBAC manifest, so a mail can restore it with only `aws` and `kubectl`."""
    return f"{PARAMETER_ROOT}/{cluster}/rbac"


class Resources(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int = 1
    table: str
    bucket: str
    topic_arn: str
    state_machine_arn: str
    alarm: str  # the name of the alarm that opens incidents
    probe_function: str
    round_function: str
    probe_role_arn: str
    round_role_arn: str
    cluster_access: str
    forwarder_logs: dict[Destination, str] = {}  # the log group of each
    deploy_with: DeployTool = DeployTool.CDK
