"""The module's variables: the cluster's name, and each id or ARN that the settings use."""

import json
from dataclasses import dataclass
from typing import Any

from gpu_backstop.settings import (
    GROUP_ID,
    KEY_ARN,
    SECRET_ARN,
    SUBNET_ID,
    TOPIC_ARN,
    VPC_ID,
    Identifier,
    Settings,
)
from gpu_backstop_terraform.properties import Json

CLUSTER_NAME = "cluster_name"
ACCOUNT = "data.aws_caller_identity.this.account_id"
PARTITION = "data.aws_partition.this.partition"
REGION = "data.aws_region.this.region"


@dataclass(frozen=True)
class Variable:
    name: str
    key: str  # in backstop.yaml
    form: Identifier
    description: str
    most: int | None = None  # items, for a list

    @property
    def is_list(self) -> bool:
        return self.most is not None

    def value_in(self, settings: Settings) -> Any:
        section, _, key = self.key.rpartition(".")
        return getattr(settings.vpc if section else settings, key, None)


_VARIABLES = (
    Variable("vpc_id", "vpc.id", VPC_ID, "The VPC in which the functions' security group is made."),
    Variable("subnet_ids", "vpc.subnets", SUBNET_ID, "Private subnets for the functions, with a route to NAT.", 16),
    Variable("security_group_ids", "vpc.security_groups", GROUP_ID, "Your security groups for the functions.", 5),
    Variable(
        "cluster_security_group_id",
        "vpc.cluster_security_group",
        GROUP_ID,
        "The cluster's security group. It gets a rule that lets the functions in on 443.",
    ),
    Variable("topic_arn", "topic_arn", TOPIC_ARN, "The SNS topic that every mail goes to."),
    Variable("kms_key_arn", "kms_key_arn", KEY_ARN, "The KMS key for the topic, the tables and the receipts."),
    Variable("pagerduty_secret_arn", "pagerduty", SECRET_ARN, "The secret that holds a PagerDuty Events API v2 key."),
    Variable("slack_secret_arn", "slack", SECRET_ARN, "The secret that holds the URL of a Slack incoming webhook."),
)


def variables_of(settings: Settings) -> list[Variable]:
    """Whether a key is set decides which resources and rights there are. So only a key that is set has a variable."""
    return [variable for variable in _VARIABLES if variable.value_in(settings)]


def declarations(settings: Settings) -> Json:
    cluster = {
        "type": "string",
        "description": "The EKS cluster. Give your cluster resource's name, so that the functions wait for it.",
        "default": settings.cluster,
        "nullable": False,
        "validation": [
            _check(
                f'var.{CLUSTER_NAME} == "{settings.cluster}"',
                f"This module was exported for the cluster {settings.cluster}. Export one for each cluster.",
            )
        ],
    }
    return {CLUSTER_NAME: cluster} | {one.name: _declaration(one, settings) for one in variables_of(settings)}


def _declaration(variable: Variable, settings: Settings) -> Json:
    is_required = variable.key in settings.left_to_terraform
    return {
        "type": "list(string)" if variable.is_list else "string",
        "description": variable.description,
        **({} if is_required else {"default": variable.value_in(settings)}),
        "nullable": False,
        "validation": _validations(variable),
    }


def _validations(variable: Variable) -> list[Json]:
    """What `Settings` would have checked, had it seen the value."""
    value, form = f"var.{variable.name}", variable.form
    pattern = json.dumps(f"^{form.pattern}$")
    if variable.is_list:
        return [
            _check(f"length({value}) >= 1 && length({value}) <= {variable.most}", f"List 1 to {variable.most}."),
            _check(f"alltrue([for id in {value} : can(regex({pattern}, id))])", f"Each must be {form.what}."),
        ]
    checks = [_check(f"can(regex({pattern}, {value}))", f"It must be {form.what}.")]
    if form in (TOPIC_ARN, KEY_ARN, SECRET_ARN):
        checks.append(_check(f'strcontains({value}, ":${{{REGION}}}:")', "It must be in the provider's Region."))
    if form is SECRET_ARN:
        checks.append(_check(f'strcontains({value}, ":${{{ACCOUNT}}}:")', "It must be in the provider's account."))
    return checks


def _check(condition: str, message: str) -> Json:
    return {"condition": f"${{{condition}}}", "error_message": message}


def data_sources(settings: Settings) -> Json:
    """As `cdk deploy` does, they refuse another account or Region than the settings name."""

    def source(attribute: str, key: str, wanted: str | None) -> Json:
        why = f"backstop.yaml has {key}: {wanted}, and the provider is for ${{self.{attribute}}}."
        check = _check(f'self.{attribute} == "{wanted}"', why)
        return {"this": {"lifecycle": {"postcondition": [check]}} if wanted else {}}

    return {
        "aws_caller_identity": source("account_id", "account", settings.account),
        "aws_partition": {"this": {}},
        "aws_region": source("region", "region", settings.region),
    }
