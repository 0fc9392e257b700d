"""The probe and the round, each with its own role, log group and schedule."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import aws_cdk as cdk
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from constructs import Construct

from gpu_backstop.resource_names import PROBE_TIMEOUT, Variable
from gpu_backstop_cdk import bundle

_A_MINUTE = cdk.Duration.minutes(1)


def function_code(stack: cdk.Stack) -> lambda_.Code:
    """The real bundle, unless the CDK is only listing, bootstrapping or destroying stacks."""
    if not stack.bundling_required:
        return lambda_.Code.from_asset(str(bundle.PACKAGE), exclude=["*", "!requirements.txt"])
    stage = cdk.Stage.of(stack)
    built = bundle.cached_archive(Path(stage.asset_outdir if stage else "cdk.out"))
    if not built.has_bytecode:
        cdk.Annotations.of(stack).add_info(bundle.no_bytecode_advice("deploy"))
    return lambda_.Code.from_asset(str(built.path))


class Function(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        description: str,
        code: lambda_.Code,
        environment: Mapping[Variable, str],
        memory_mb: int,
        timeout: cdk.Duration,
        handler: str,
    ) -> None:
        super().__init__(scope, id)
        self.logs = logs.LogGroup(
            self, "Logs", retention=logs.RetentionDays.ONE_MONTH, removal_policy=cdk.RemovalPolicy.DESTROY
        )
        self.role = iam.Role(
            self, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"), description=description
        )
        self.function = lambda_.Function(
            self,
            "Function",
            description=description,
            code=code,
            handler=f"gpu_backstop.handlers.{handler}",
            runtime=lambda_.Runtime(f"python{bundle.LAMBDA.python}", lambda_.RuntimeFamily.PYTHON),
            architecture=lambda_.Architecture.ARM_64,
            memory_size=memory_mb,
            timeout=timeout,
            role=self.role,
            log_group=self.logs,
            environment={name.value: value for name, value in environment.items()},
        )


class Probe(Function):
    def __init__(
        self, scope: Construct, id: str, *, cluster: str, code: lambda_.Code, environment: Mapping[Variable, str]
    ) -> None:
        super().__init__(
            scope,
            id,
            description=f"gpu-backstop: reads the nodes of {cluster} each minute, and keeps their clocks",
            code=code,
            environment=environment,
            handler="probe",
            memory_mb=512,
            timeout=cdk.Duration.seconds(PROBE_TIMEOUT.seconds),
        )
        # A late or repeated probe is worth nothing: the next is a minute away.
        self.function.configure_async_invoke(retry_attempts=0, max_event_age=_A_MINUTE)
        self.schedule = events.Rule(
            self,
            "EachMinute",
            description=f"gpu-backstop: probe {cluster}",
            schedule=events.Schedule.rate(_A_MINUTE),
            targets=[targets.LambdaFunction(self.function, retry_attempts=0, max_event_age=_A_MINUTE)],
        )


class Round(Function):
    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        cluster: str,
        code: lambda_.Code,
        environment: Mapping[Variable, str],
        topic: sns.ITopic,
        emails: Sequence[str],
    ) -> None:
        super().__init__(
            scope,
            id,
            description=f"gpu-backstop: runs the rounds of an incident in {cluster}, and the daily self-check",
            code=code,
            environment=environment,
            handler="round",
            memory_mb=1024,
            timeout=cdk.Duration.seconds(300),
        )
        # The daily call also keeps a function in a VPC awake: Lambda lets one that idles for 14 days go inactive.
        self_check = events.RuleTargetInput.from_object({"step": "self-check", "emails": list(emails)})
        events.Rule(
            self,
            "Daily",
            description=f"gpu-backstop: prove that it could still act in {cluster}",
            schedule=events.Schedule.expression("cron(0 14 * * ? *)"),
            targets=[targets.LambdaFunction(self.function, event=self_check)],
        )
        # A self-check that crashes writes no metric, so Lambda reports it. No other call is asynchronous.
        lambda_.CfnEventInvokeConfig(
            self,
            "CrashedSelfCheck",
            function_name=self.function.function_name,
            qualifier="$LATEST",
            destination_config={"onFailure": {"destination": topic.topic_arn}},
        )
