"""Finding a deployed backstop, and reaching what it reaches, with the user's own rights."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

import boto3
from botocore.exceptions import ProfileNotFound
from pydantic import ValidationError

from gpu_backstop import resource_names
from gpu_backstop.adapters.aws import Aws
from gpu_backstop.adapters.cluster import Cluster
from gpu_backstop.adapters.eks import connect_to_eks
from gpu_backstop.adapters.kube_http import Kube
from gpu_backstop.backstop import Backstop, connect
from gpu_backstop.core.mail.watchdog import RESTORE
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.wording import join_first
from gpu_backstop.settings import REGION_NAME, Settings
from gpu_backstop_cli.connect.choice import MOST_NAMED, Choice, choose_one
from gpu_backstop_cli.connect.kubeconfig import check_same_cluster, open_kubeconfig
from gpu_backstop_cli.exits import Unable
from gpu_backstop_cli.options import Target
from gpu_backstop_config.text import BadInput


@dataclass(frozen=True)
class Place:
    """An account and Region, and the cluster if the user or backstop.yaml names one."""

    aws: Aws
    target: Target  # with what backstop.yaml and the environment add to the flags
    settings: Settings | None  # backstop.yaml's

    @property
    def cluster(self) -> str | None:
        return self.target.cluster

    @property
    def region(self) -> str:
        return self.aws.session.region_name

    def check_account(self, account: str) -> None:
        if self.settings and self.settings.account not in (None, account):
            wanted = self.settings.account
            raise Unable(f"backstop.yaml is for account {wanted}, and your credentials are for {account}.")


@dataclass(frozen=True)
class Deployment:
    aws: Aws
    resources: resource_names.Resources
    backstop: Backstop
    target: Target

    def whoami(self) -> str:
        return str(self.aws.client("sts").get_caller_identity()["Arn"])


def open_deployment(target: Target) -> Deployment:
    return open_at(locate(choose_one(target)))


def open_at(place: Place) -> Deployment:
    cluster = place.cluster or only_backstop(place)
    deployment = find_deployment(place, cluster)
    if deployment is None:
        others = deployed_clusters(place.aws)
        hint = (
            f"There is one for {join_first(others, MOST_NAMED)}."
            if others
            else "Deploy it, or check --region and --profile."
        )
        raise Unable(f"No backstop is deployed for the cluster {cluster} in {place.region}. {hint}")
    kube = reach_cluster(place.target, place.aws, cluster)
    return replace(deployment, backstop=replace(deployment.backstop, cluster=Cluster(kube)))


def reach_cluster(target: Target, aws: Aws, cluster: str) -> Kube:
    """A kubeconfig is checked at once, so that one for another cluster is refused before anything is written."""
    if not target.uses_kubeconfig:
        return Kube(lambda: connect_to_eks(aws, cluster))
    connection = open_kubeconfig(target)
    check_same_cluster(connection, describe_cluster(aws, cluster))
    return Kube(lambda: connection)


def locate(choice: Choice) -> Place:
    """Each place has a session of its own."""
    target = choice.target
    region = target.region or os.environ.get("AWS_REGION") or None
    try:
        session = boto3.Session(profile_name=target.profile or None, region_name=region)
    except ProfileNotFound:
        if not (choice.settings and target.profile and choice.settings.profile == target.profile):
            raise
        raise Unable(
            f"Your AWS config lacks backstop.yaml's profile {target.profile}. Add it, or give --profile ('' for none)."
        ) from None
    if not session.region_name:
        raise Unable("No AWS Region is set. Give --region, or set AWS_REGION.")
    if not re.fullmatch(REGION_NAME, session.region_name):
        raise Unable(f"{session.region_name[:200]!a}, from your environment or profile, is not a Region.")
    return Place(Aws(session), replace(target, region=session.region_name), choice.settings)


def only_backstop(place: Place) -> str:
    clusters = deployed_clusters(place.aws)
    if not clusters:
        raise none_deployed(place)
    if len(clusters) > 1:
        raise BadInput(
            f"{place.region} has several backstops; choose one with --cluster: {join_first(clusters, MOST_NAMED)}"
        )
    return clusters[0]


def none_deployed(place: Place) -> Unable:
    return Unable(f"No backstop is deployed in {place.region}. Deploy one, or check --region and --profile.")


def deployed_clusters(aws: Aws) -> list[str]:
    paginator = aws.client("ssm").get_paginator("get_parameters_by_path")
    names = paginator.paginate(Path=resource_names.PARAMETER_ROOT, Recursive=True).search("Parameters[].Name")
    return sorted(
        cluster for name in names if name == resource_names.resources_parameter(cluster := name.split("/")[2])
    )


def find_deployment(place: Place, cluster: str) -> Deployment | None:
    names = [resource_names.resources_parameter(cluster), resource_names.policy_parameter(cluster)]
    found = place.aws.client("ssm").get_parameters(Names=names)["Parameters"]
    values = {parameter["Name"]: parameter["Value"] for parameter in found}
    if names[0] not in values:
        return None
    try:
        resources = resource_names.Resources.model_validate_json(values[names[0]])
        policy = Policy.model_validate_json(values.get(names[1], ""))
    except ValidationError:
        restore = RESTORE[place.settings.deploy_with if place.settings else resource_names.DeployTool.CDK]
        raise Unable(
            f"The SSM parameters under {resource_names.PARAMETER_ROOT}/{cluster} cannot be read. "
            f"Use the release of gpu-backstop that deployed them. If they were edited: {restore}"
        ) from None
    account = resources.state_machine_arn.split(":")[4]
    place.check_account(account)
    backstop = connect(
        place.aws,
        policy,
        table=resources.table,
        bucket=resources.bucket,
        topic_arn=resources.topic_arn,
        account=account,
        deploy_with=resources.deploy_with,
    )
    return Deployment(place.aws, resources, backstop, place.target)


def describe_cluster(aws: Aws, cluster: str) -> dict[str, Any]:
    return dict(aws.client("eks").describe_cluster(name=cluster)["cluster"])
