"""One deployed backstop: its policy, and its way to each outside system."""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime

from aws_lambda_powertools import Logger

from gpu_backstop.adapters.autoscaling import Groups
from gpu_backstop.adapters.aws import Aws
from gpu_backstop.adapters.bucket import Bucket
from gpu_backstop.adapters.bus import Bus
from gpu_backstop.adapters.cloudwatch import Metrics
from gpu_backstop.adapters.cluster import Cluster
from gpu_backstop.adapters.ec2 import Instances
from gpu_backstop.adapters.eks import connect_to_eks
from gpu_backstop.adapters.failure_table import FailureTable
from gpu_backstop.adapters.kube_http import Kube
from gpu_backstop.adapters.ledger import Ledger
from gpu_backstop.adapters.prices import Prices
from gpu_backstop.adapters.table import Table
from gpu_backstop.adapters.topic import Topic
from gpu_backstop.adapters.zonal_shift import ZonalShifts
from gpu_backstop.core.costs.pricing import PriceBook
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.site import Site
from gpu_backstop.resource_names import DeployTool, failures_table

logger = Logger(service="gpu-backstop")


@dataclass(frozen=True)
class Backstop:
    policy: Policy
    site: Site
    cluster: Cluster
    instances: Instances
    ledger: Ledger
    failures: FailureTable
    topic: Topic
    bucket: Bucket
    bus: Bus
    prices: Prices
    metrics: Metrics
    groups: Groups
    zonal_shifts: ZonalShifts
    now: Callable[[], datetime]
    threads: Callable[[int], Executor] = ThreadPoolExecutor

    def price_book(self, state: LedgerState) -> PriceBook:
        return PriceBook(self.policy, self.site.region, state.quotes)


def connect(
    aws: Aws, policy: Policy, *, table: str, bucket: str, topic_arn: str, account: str, deploy_with: DeployTool
) -> Backstop:
    """Nothing is called until it is used."""
    region = aws.session.region_name
    partition = topic_arn.split(":")[1]
    return Backstop(
        policy=policy,
        site=Site(policy.cluster, account, region, table, bucket, policy.dry_run, deploy_with),
        cluster=Cluster(Kube(lambda: connect_to_eks(aws, policy.cluster))),
        instances=Instances(aws, policy.cluster),
        ledger=Ledger(Table(aws, table)),
        failures=FailureTable(Table(aws, failures_table(table))),
        topic=Topic(aws, topic_arn),
        bucket=Bucket(aws, bucket),
        bus=Bus(aws),
        prices=Prices(aws, partition, region),
        metrics=Metrics(aws),
        groups=Groups(aws),
        zonal_shifts=ZonalShifts(aws, f"arn:{partition}:eks:{region}:{account}:cluster/{policy.cluster}"),
        now=lambda: datetime.now(UTC),
    )
