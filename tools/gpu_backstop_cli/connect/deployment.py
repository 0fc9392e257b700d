"""Finding a deployed backstop, and reaching what it reaches, with the user's own rights."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

import boto3
from pydantic import ValidationError

from gpu_backstop import resource_names
from gpu_backstop.adapters.aws import Aws
from gpu_backstop.adapters.cluster import Cluster
from gpu_backstop.adapters.eks import connect_to_eks
from gpu_backstop.adapters.kube_http import Kube
from gpu_backstop.backstop import Backstop, connect
from gpu_backstop.core.mail.watchdog import RESTORE
from gpu_backstop.core.policy import CLUSTER_NAME, Policy
from gpu_backstop.core.wording import join_first
from gpu_backstop.settings import REGION_NAME, Settings
from gpu_backstop_cli.connect.kubeconfig import check_same_cluster, open_kubeconfig
from gpu_backstop_cli.exits import Unable
from gpu_backstop_cli.options import Target
from gpu_backstop_config.settings_file import find_config, load_clusters
from gpu_backstop_config.text import BadInput

_MOST_NAMED = 10


@dataclass(frozen=True)
class Place:
    """An account and Region, and the cluster if the user or backstop.yaml names one."""

    aws: Aws
    cluster: str | None
    settings: Settings | None  # backstop.yaml's

    @property
    def region(self) -> str:
        return self.aws.session.region_name


@dataclass(frozen=True)
class Deployment:
    aws: Aws
    resources: resource_names.Resources
    backstop: Backstop

    def whoami(self) -> str:
        return str(self.aws.client("sts").get_caller_identity()["Arn"])


def open_deployment(target: Target) -> Deployment:
    place = locate(target)
    cluster = place.cluster or only_backstop(place)
    deployment = find_deployment(place, cluster)
    if deployment is None:
        others = deployed_clusters(place.aws)
        hint = (
            f"There is one for {join_first(others, _MOST_NAMED)}."
            if others
            else "Deploy it, or check --region and --profile."
        )
        raise Unable(f"No backstop is deployed for the cluster {cluster} in {place.region}. {hint}")
    kube = reach_cluster(target, place.aws, cluster)
    return replace(deployment, backstop=replace(deployment.backstop, cluster=Cluster(kube)))


def reach_cluster(target: Target, aws: Aws, cluster: str) -> Kube:
    """A kubeconfig is checked at once, so that one for another cluster is refused before anything is written."""
    if not target.uses_kubeconfig:
        return Kube(lambda: connect_to_eks(aws, cluster))
    connection = open_kubeconfig(target)
    check_same_cluster(connection, describe_cluster(aws, cluster))
    return Kube(lambda: connection)


def locate(target: Target, *, needs_settings: bool = False) -> Place:
    if target.cluster is not None and not re.fullmatch(CLUSTER_NAME, target.cluster):
        raise BadInput(f"--cluster: {target.cluster[:200]!a} is not a cluster's name, like prod")
    if target.region is not None and not re.fullmatch(REGION_NAME, target.region):
        raise BadInput(f"--region: {target.region[:200]!a} is not a Region, like us-east-1")
    # With both flags, as mails and alarms print them, a broken file in this folder cannot stand in the way of a brake.
    spelled_out = target.cluster and target.region and not needs_settings
    cluster, settings = (target.cluster, None) if spelled_out else _read_config(target.cluster)
    region = target.region or (settings.region if settings else None)
    session = boto3.Session(profile_name=target.profile, region_name=region or os.environ.get("AWS_REGION") or None)
    if not session.region_name:
        raise Unable("No AWS Region is set. Give --region, or set AWS_REGION.")
    if not re.fullmatch(REGION_NAME, session.region_name):
        raise Unable(f"{session.region_name[:200]!a}, from your environment or profile, is not a Region.")
    return Place(Aws(session), cluster, settings)


def only_backstop(place: Place) -> str:
    clusters = deployed_clusters(place.aws)
    if not clusters:
        raise Unable(f"No backstop is deployed in {place.region}. Deploy one, or check --region and --profile.")
    if len(clusters) > 1:
        raise BadInput(
            f"{place.region} has several backstops; choose one with --cluster: {join_first(clusters, _MOST_NAMED)}"
        )
    return clusters[0]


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
        raise Unable(
            f"The SSM parameters under {resource_names.PARAMETER_ROOT}/{cluster} cannot be read. "
            f"Use the release of gpu-backstop that deployed them. If they were edited: {RESTORE}"
        ) from None
    account = resources.state_machine_arn.split(":")[4]
    if place.settings and place.settings.account not in (None, account):
        raise Unable(f"backstop.yaml is for account {place.settings.account}, and your credentials are for {account}.")
    backstop = connect(
        place.aws,
        policy,
        table=resources.table,
        bucket=resources.bucket,
        topic_arn=resources.topic_arn,
        account=account,
    )
    return Deployment(place.aws, resources, backstop)


def describe_cluster(aws: Aws, cluster: str) -> dict[str, Any]:
    return dict(aws.client("eks").describe_cluster(name=cluster)["cluster"])


def _read_config(chosen: str | None) -> tuple[str | None, Settings | None]:
    """The cluster, and what backstop.yaml says of it. The file may leave cluster and emails to `cdk deploy -c`."""
    if (path := find_config()) is None:
        return chosen, None
    by_name = load_clusters(path)
    if chosen and None in by_name:
        by_name = load_clusters(path, {"cluster": chosen})
    if chosen:
        return chosen, by_name.get(chosen)
    if len(by_name) > 1:
        names = join_first([*map(str, by_name)], _MOST_NAMED)
        raise BadInput(f"{path} has several clusters; choose one with --cluster: {names}")
    return next(iter(by_name.items()))
