"""The construct: its parts, and how they are wired together."""

import hashlib
from datetime import timedelta
from typing import Any

import aws_cdk as cdk
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from gpu_backstop.core.rbac import Actor
from gpu_backstop.resource_names import (
    DeployTool,
    ExtraMetrics,
    Resources,
    Variable,
    policy_parameter,
    rbac_parameter,
    resources_parameter,
)
from gpu_backstop.settings import Settings
from gpu_backstop_cdk import permissions
from gpu_backstop_cdk.alarms import Alarms
from gpu_backstop_cdk.cluster_access import add_access_entry, connect_to_vpc
from gpu_backstop_cdk.dashboard import add_dashboard
from gpu_backstop_cdk.forwarding import Forwarder, route_to
from gpu_backstop_cdk.functions import Probe, Round, function_code
from gpu_backstop_cdk.governance import apply_governance
from gpu_backstop_cdk.incidents import Incidents
from gpu_backstop_cdk.mail import Mail
from gpu_backstop_cdk.runbooks import add_runbooks
from gpu_backstop_cdk.storage import Storage
from gpu_backstop_config.documents import validate_arguments
from gpu_backstop_config.environment import policy_json
from gpu_backstop_config.rbac_manifest import rbac_manifest
from gpu_backstop_config.text import BadInput


class GpuBackstop(Construct):
    """The backstop of one EKS cluster.

        GpuBackstop(stack, "Backstop", cluster="prod", emails=["oncall@example.com"], alert_after="1h")

    The keyword arguments are the keys of backstop.yaml; `settings=` takes them ready made. Bad ones raise ValueError.
    """

    def __init__(self, scope: Construct, id: str, *, settings: Settings | None = None, **keys: Any) -> None:
        settings = _choose_settings(settings, keys)
        if keys_left := ", ".join(settings.left_to_terraform):
            raise BadInput(f"GpuBackstop: {keys_left}: `terraform` is a value only for `gpu-backstop export terraform`")
        _check_placement(cdk.Stack.of(scope), settings)
        policy = policy_json(settings.policy)
        super().__init__(scope, id)
        if cdk.Token.is_unresolved(cdk.Stack.of(self).region):
            _add_region_rules(self, settings)
        if cdk.Token.is_unresolved(cdk.Stack.of(self).account):
            _add_account_rules(self, settings)

        storage = Storage(self, "Storage", settings=settings)
        mail = Mail(self, "Mail", settings=settings)
        code = function_code(cdk.Stack.of(self))
        environment = {
            Variable.POLICY: policy,
            Variable.TABLE: storage.table.table_name,
            Variable.BUCKET: storage.bucket.bucket_name,
            Variable.TOPIC: mail.topic.topic_arn,
            Variable.DEPLOY_WITH: settings.deploy_with.value,
        }
        round_ = Round(
            self,
            "Round",
            cluster=settings.cluster,
            code=code,
            environment=environment,
            topic=mail.topic,
            emails=settings.emails,
        )
        incidents = Incidents(
            self, "Incidents", settings=settings, round_=round_, topic=mail.topic, table=storage.table.table_name
        )
        environment[Variable.STATE_MACHINE] = incidents.machine.state_machine_arn
        if settings.metrics or settings.dashboard:
            environment[Variable.METRICS] = ExtraMetrics.ALL.value if settings.metrics else ExtraMetrics.NODES.value
        probe = Probe(self, "Probe", cluster=settings.cluster, code=code, environment=environment)
        forwarders = [
            Forwarder(self, destination, cluster=settings.cluster, code=code, secret_arn=arn)
            for destination, arn in settings.secrets.items()
        ]

        alarms = Alarms(
            self,
            "Alarms",
            settings=settings,
            probe=probe,
            round_=round_,
            incidents=incidents,
            mail=mail,
            forwarders=forwarders,
        )
        if forwarders:
            route_to(self, forwarders, settings.cluster, alarms.forwarded_arns)
        for forwarder in forwarders:
            permissions.grant_forwarder(forwarder, settings)
        incidents.start_on(alarms.trigger_arn)
        permissions.grant_probe(probe, settings, storage=storage, topic=mail.topic, machine=incidents.machine)
        permissions.grant_round(round_, settings, storage=storage, topic=mail.topic)
        permissions.grant_machine(incidents.machine, settings, storage=storage, round_=round_, topic=mail.topic)
        add_access_entry(probe, Actor.PROBE, settings)
        add_access_entry(round_, Actor.ROUND, settings)
        add_runbooks(self, settings.cluster, storage.table.table_name)
        if settings.vpc:
            connect_to_vpc(self, settings.vpc, (probe, round_))
        if settings.dashboard:
            add_dashboard(self, settings, probe=probe, round_=round_, machine=incidents.machine, alarms=alarms)

        self.settings = settings
        self.table = storage.table
        self.failures_table = storage.failures
        self.bucket = storage.bucket
        self.topic = mail.topic
        self.state_machine = incidents.machine
        self.probe_function = probe.function
        self.round_function = round_.function
        self.probe_role = probe.role
        self.round_role = round_.role
        self._publish_parameters(policy, alarms.trigger_name, forwarders)
        apply_governance(self, settings)

    def _publish_parameters(self, policy: str, alarm: str, forwarders: list[Forwarder]) -> None:
        resources = Resources(
            table=self.table.table_name,
            bucket=self.bucket.bucket_name,
            topic_arn=self.topic.topic_arn,
            state_machine_arn=self.state_machine.state_machine_arn,
            alarm=alarm,
            probe_function=self.probe_function.function_name,
            round_function=self.round_function.function_name,
            probe_role_arn=self.probe_role.role_arn,
            round_role_arn=self.round_role.role_arn,
            cluster_access=self.settings.cluster_access,
            forwarder_logs={one.destination: one.logs.log_group_name for one in forwarders},
            deploy_with=self.settings.deploy_with,
        )
        for id, name, value in (
            ("Resources", resources_parameter(self.settings.cluster), resources.model_dump_json()),
            ("Policy", policy_parameter(self.settings.cluster), policy),
            ("Rbac", rbac_parameter(self.settings.cluster), rbac_manifest(self.settings.policy)),
        ):
            description = "Read by the gpu-backstop command. Editing it does not change what the backstop does."
            ssm.StringParameter(self, id, parameter_name=name, string_value=value, description=description)


class GpuBackstopStack(cdk.Stack):
    """A stack that holds one backstop, with outputs that say what to do next."""

    def __init__(self, scope: Construct, id: str | None = None, *, settings: Settings, **props: Any) -> None:
        defaults: dict[str, Any] = {
            "env": cdk.Environment(account=settings.account, region=settings.region),
            "description": f"gpu-backstop: stops failed GPU nodes of the EKS cluster {settings.cluster} from billing",
            "tags": settings.tags,
        }
        super().__init__(scope, id or stack_name(settings.cluster), **(defaults | props))
        self.backstop = GpuBackstop(self, "Backstop", settings=settings)
        for number, step in enumerate(self._next_steps(), start=1):
            cdk.CfnOutput(self, f"Step{number}", value=step, description="What to do after the first deploy.")
        for name, value, description in (
            ("Topic", self.backstop.topic.topic_arn, "The ARN of the topic that every mail goes to."),
            ("Receipts", self.backstop.bucket.bucket_name, "The name of the bucket of receipts."),
            ("ProbeRole", self.backstop.probe_role.role_arn, "The ARN of the probe's role."),
            ("RoundRole", self.backstop.round_role.role_arn, "The ARN of the round's role."),
        ):
            cdk.CfnOutput(self, name, value=value, description=description)

    def _next_steps(self) -> list[str]:
        """The subscription comes first: the first probe that can see mails about the nodes that are already failed."""
        settings, steps = self.backstop.settings, []
        where = f"--cluster {settings.cluster} --region {self.region}"
        if settings.emails:
            steps += [
                f"Within 48 hours, copy the link in AWS's confirmation mail, and run: gpu-backstop confirm {where}"
            ]
        if settings.cluster_access == "manual":
            steps += [f"Map ProbeRole to the group {Actor.PROBE.group} and RoundRole to {Actor.ROUND.group}"]
        if settings.cluster_access != "admin" or settings.policy.removes_nodes:
            why = "Apply the admission policy" if settings.cluster_access == "admin" else "Let the backstop in"
            steps += [f"{why}: {self._apply_rbac()}"]
        return [*steps, f"Check it all: gpu-backstop doctor {where}"]

    def _apply_rbac(self) -> str:
        if self.backstop.settings.deploy_with is DeployTool.TERRAFORM:
            return "call this module's rbac submodule"
        return (
            f"aws ssm get-parameter --name {rbac_parameter(self.backstop.settings.cluster)} "
            f"--region {self.region} --query Parameter.Value --output text | kubectl apply -f -"
        )


def stack_name(cluster: str) -> str:
    """Stack names allow no underscore. The digest keeps the clusters `a_b` and `a-b` from sharing a stack."""
    if "_" not in cluster:
        return f"GpuBackstop-{cluster}"
    return f"GpuBackstop-{cluster.replace('_', '-')}-{hashlib.sha256(cluster.encode()).hexdigest()[:8]}"


def _choose_settings(settings: Settings | None, keys: dict[str, Any]) -> Settings:
    if settings and keys:
        raise BadInput(f"GpuBackstop: give either settings= or keys such as {next(iter(keys))}=, not both")
    if cdk.Token.is_unresolved(cluster := keys.get("cluster")) and isinstance(cluster, str):
        raise BadInput("GpuBackstop: cluster: must be a literal name, not a token: it is part of IAM condition keys")
    arguments = {
        key: timedelta(seconds=value.to_seconds()) if isinstance(value, cdk.Duration) else value
        for key, value in keys.items()
    }
    return settings or validate_arguments(Settings, arguments, "GpuBackstop")


def _check_placement(stack: cdk.Stack, settings: Settings) -> None:
    for key, wanted, actual in (
        ("account", settings.account, stack.account),
        ("region", settings.region, stack.region),
    ):
        if wanted and wanted != actual:
            raise BadInput(f"GpuBackstop: {key}: is {wanted}, but the stack's env is not; set it there")
    for key, region in settings.regions.items():
        if region != stack.region and not cdk.Token.is_unresolved(stack.region):
            raise BadInput(f"GpuBackstop: {key}: is in {region}, and must be in the stack's region, {stack.region}")
    check_account(settings, stack.account)


def check_account(settings: Settings, account: str | None) -> None:
    try:
        settings.check_account(account)
    except ValueError as error:
        raise BadInput(f"GpuBackstop: {error}") from None


def _add_region_rules(scope: Construct, settings: Settings) -> None:
    """A stack with no region of its own is checked by CloudFormation, before it makes anything."""
    for key, region in settings.regions.items():
        is_there = cdk.Fn.condition_equals(cdk.Aws.REGION, region)
        cdk.CfnRule(scope, f"Region of {key}").add_assertion(is_there, f"{key} is in {region}, and the stack is not")


def _add_account_rules(scope: Construct, settings: Settings) -> None:
    for key, account in settings.accounts.items():
        is_there = cdk.Fn.condition_equals(cdk.Aws.ACCOUNT_ID, account)
        why = f"the secret for {key} is in account {account}, and the stack is not"
        cdk.CfnRule(scope, f"Account of {key}").add_assertion(is_there, why)
