"""GPU power, which EC2 publishes for some instance types with no agent."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from gpu_backstop.adapters.aws import Aws, in_batches
from gpu_backstop.core.health.signs_of_life import POWER_HISTORY, POWER_PERIOD, GpuPower
from gpu_backstop.core.wording import grouped

if TYPE_CHECKING:
    from mypy_boto3_cloudwatch.type_defs import DimensionFilterTypeDef, MetricDataQueryTypeDef, MetricOutputTypeDef

_MOST_QUERIES = 500
_READERS = 4
_FEW_INSTANCES = 20  # for more, one listing of the whole Region is quicker than one for each


class Metrics:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def gpu_power(self, ids: Collection[str], now: datetime) -> dict[str, tuple[GpuPower, ...]]:
        """The recent points, oldest first, of each instance that has any. Raises one of `AWS_ERRORS`."""
        points: dict[str, dict[datetime, list[float]]] = defaultdict(lambda: defaultdict(list))
        series = self._series(ids)
        every = [(key, one) for key, of_instance in series.items() for one in of_instance]
        # CloudWatch counts periods from the start time, so that is put on one of EC2's own five-minute boundaries.
        period = POWER_PERIOD.seconds
        start = datetime.fromtimestamp((now - POWER_HISTORY).timestamp() // period * period, UTC)
        read = partial(self._points, start=start, end=now)
        # The first mail waits for this, so batches are read side by side, and none after an error.
        readers = ThreadPoolExecutor(_READERS)
        try:
            for found in readers.map(read, in_batches(every, _MOST_QUERIES)):
                for instance_id, at, value in found:
                    points[instance_id][at].append(value)
        finally:
            readers.shutdown(wait=False, cancel_futures=True)
        gpus = {key: sum(map(_is_of_one_gpu, of_instance)) for key, of_instance in series.items()}
        return {
            key: tuple(GpuPower(at, fmean(values), gpus[key]) for at, values in sorted(by_time.items()))
            for key, by_time in points.items()
        }

    def _points(
        self, batch: "list[tuple[str, MetricOutputTypeDef]]", start: datetime, end: datetime
    ) -> list[tuple[str, datetime, float]]:
        queries: list[MetricDataQueryTypeDef] = [
            {"Id": f"s{index}", "MetricStat": {"Metric": series, "Period": POWER_PERIOD.seconds, "Stat": "Average"}}
            for index, (_, series) in enumerate(batch)
        ]
        paginator = self._aws.client("cloudwatch").get_paginator("get_metric_data")
        pages = paginator.paginate(MetricDataQueries=queries, StartTime=start, EndTime=end)
        results = [result for page in pages for result in page["MetricDataResults"]]
        # One query can fail in an answer that succeeds. `PartialData` is the status of every page but its last.
        if failed := {result.get("StatusCode") for result in results} & {"InternalError", "Forbidden"}:
            code = min(map(str, failed))
            raise ClientError({"Error": {"Code": code, "Message": "a query was not answered"}}, "GetMetricData")
        return [
            (batch[int(result["Id"][1:])][0], at.astimezone(UTC), value)
            for result in results
            for at, value in zip(result["Timestamps"], result["Values"], strict=True)
        ]

    def _series(self, ids: Collection[str]) -> "dict[str, list[MetricOutputTypeDef]]":
        """An instance's own series where it has one, which costs an eighth of its GPUs'."""
        listed = grouped(self._listed(ids), lambda pair: pair[0])
        return {
            key: [one for _, one in pairs if not _is_of_one_gpu(one)] or [one for _, one in pairs]
            for key, pairs in listed.items()
        }

    def _listed(self, ids: Collection[str]) -> "Iterator[tuple[str, MetricOutputTypeDef]]":
        """They are looked up, since AWS does not document the dimension that names a GPU."""
        filters: list[DimensionFilterTypeDef] = [{"Name": "InstanceId", "Value": key} for key in sorted(ids)]
        paginator = self._aws.client("cloudwatch").get_paginator("list_metrics")
        for dimensions in [[one] for one in filters] if len(ids) <= _FEW_INSTANCES else [[]]:
            for page in paginator.paginate(
                Namespace="AWS/EC2", MetricName="GPUPowerUtilization", Dimensions=dimensions, RecentlyActive="PT3H"
            ):
                for series in page["Metrics"]:
                    named = {dimension["Name"]: dimension["Value"] for dimension in series["Dimensions"]}
                    if named.get("InstanceId") in ids:
                        yield named["InstanceId"], series


def _is_of_one_gpu(series: "MetricOutputTypeDef") -> bool:
    return len(series["Dimensions"]) > 1
