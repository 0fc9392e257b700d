"""How the functions reach the cluster's API: who they are there, and by which network."""

from collections.abc import Sequence
from typing import cast

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_eks as eks
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from gpu_backstop.core.rbac import Actor
from gpu_backstop.settings import Settings, Vpc
from gpu_backstop_cdk.functions import Function
from gpu_backstop_config.rbac_manifest import access_policy_arn

_HTTPS, _DNS = 443, 53


def add_access_entry(function: Function, actor: Actor, settings: Settings) -> None:
    if settings.cluster_access == "manual":
        return
    entry = eks.CfnAccessEntry(
        function,
        "AccessEntry",
        cluster_name=settings.cluster,
        principal_arn=function.role.role_arn,
        kubernetes_groups=[actor.group],
    )
    if settings.cluster_access == "admin":
        entry.access_policies = [
            eks.CfnAccessEntry.AccessPolicyProperty(
                policy_arn=access_policy_arn(actor, settings.policy, cdk.Stack.of(function).partition),
                access_scope=eks.CfnAccessEntry.AccessScopeProperty(type="cluster"),
            )
        ]


def connect_to_vpc(scope: Construct, vpc: Vpc, functions: Sequence[Function]) -> None:
    """By ids alone. Looking the VPC up would need credentials at synthesis."""
    groups = list(vpc.security_groups) or [_make_security_group(scope, vpc)]
    first_group = cdk.Fn.select(0, groups) if cdk.Token.is_unresolved(groups) else groups[0]
    for function in functions:
        resource = cast("lambda_.CfnFunction", function.function.node.default_child)
        resource.vpc_config = lambda_.CfnFunction.VpcConfigProperty(
            subnet_ids=list(vpc.subnets), security_group_ids=groups
        )
    # The cluster's own group already lets its members in.
    if vpc.cluster_security_group and vpc.cluster_security_group not in groups:
        ec2.CfnSecurityGroupIngress(
            scope,
            "ToTheCluster",
            description="gpu-backstop reads the Kubernetes API",
            group_id=vpc.cluster_security_group,
            source_security_group_id=first_group,
            ip_protocol="tcp",
            from_port=_HTTPS,
            to_port=_HTTPS,
        )


def _make_security_group(scope: Construct, vpc: Vpc) -> str:
    ways_out = [
        ec2.CfnSecurityGroup.EgressProperty(
            description=description, ip_protocol=protocol, from_port=port, to_port=port, cidr_ip="0.0.0.0/0"
        )
        for description, protocol, port in (
            ("The Kubernetes and AWS APIs", "tcp", _HTTPS),
            ("A DNS server other than the Amazon one", "udp", _DNS),
            ("A DNS server other than the Amazon one", "tcp", _DNS),
        )
    ]
    group = ec2.CfnSecurityGroup(
        scope,
        "SecurityGroup",
        group_description="The functions of gpu-backstop",
        vpc_id=vpc.id,
        security_group_egress=ways_out,
    )
    return group.attr_group_id
