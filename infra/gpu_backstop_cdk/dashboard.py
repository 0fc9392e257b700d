"""The optional dashboard: what is failed and what it costs, above the backstop's own health."""

import aws_cdk as cdk
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from gpu_backstop.resource_names import Metric
from gpu_backstop.settings import Settings
from gpu_backstop_cdk.alarms import Alarms, backstop_metric
from gpu_backstop_cdk.functions import Probe, Round


def add_dashboard(
    scope: Construct, settings: Settings, *, probe: Probe, round_: Round, machine: sfn.StateMachine, alarms: Alarms
) -> None:
    def own(name: Metric, statistic: str = "Maximum") -> cloudwatch.Metric:
        return backstop_metric(name, settings.cluster, statistic)

    overdue = cloudwatch.HorizontalAnnotation(value=settings.alert_after.total_seconds(), label="overdue")
    cluster = [
        _graph("Failed nodes", own(Metric.FAILED_NODES)),
        _graph("Dollars an hour on failed nodes (estimate)", own(Metric.FAILED_USD_PER_HOUR)),
        _graph("Longest failure of a removable node, seconds", own(Metric.LONGEST_FAILURE), marks=[overdue]),
    ]
    backstop = [
        _graph("Probes finished, breaker tripped", own(Metric.HEARTBEAT, "Sum"), own(Metric.BREAKER_TRIPPED)),
        _graph("Executions", machine.metric_started(), machine.metric_failed()),
        _graph(
            "Function errors", probe.function.metric_errors(label="probe"), round_.function.metric_errors(label="round")
        ),
    ]
    cloudwatch.Dashboard(
        scope,
        "Dashboard",
        dashboard_name=f"gpu-backstop-{settings.cluster}-{cdk.Stack.of(scope).region}",  # dashboards are global
        default_interval=cdk.Duration.hours(12),
        widgets=[[cloudwatch.AlarmStatusWidget(alarms=alarms.all, width=24, height=2)], cluster, backstop],
    )


def _graph(
    title: str, *metrics: cloudwatch.Metric, marks: list[cloudwatch.HorizontalAnnotation] | None = None
) -> cloudwatch.GraphWidget:
    from_zero = cloudwatch.YAxisProps(min=0, show_units=False)
    return cloudwatch.GraphWidget(
        title=title, left=list(metrics), left_y_axis=from_zero, left_annotations=marks, width=8
    )
