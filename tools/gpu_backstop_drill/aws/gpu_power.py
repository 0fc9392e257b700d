"""The metric GPUPowerUtilization, which EC2 publishes with no agent for each GPU, and for the instance as a whole."""

import re
from collections import defaultdict
from datetime import datetime, timedelta
from statistics import fmean

from botocore.utils import parse_to_aware_datetime

from gpu_backstop_drill.aws.metrics import Series
from gpu_backstop_drill.aws.requests import AwsError, AwsRequest, NotModelled
from gpu_backstop_drill.clock import Clock, moment_of
from gpu_backstop_drill.fleet.fleet import Fleet
from gpu_backstop_drill.fleet.machine import NVIDIA, Machine
from gpu_backstop_drill.site import Json

NAMESPACE, NAME = "AWS/EC2", "GPUPowerUtilization"
PERIOD = timedelta(minutes=5)
DELAY = timedelta(minutes=5)  # from the end of a period until its point can be read
RECENTLY = timedelta(hours=3)
PAGE = MAX_QUERIES = 500


def _dimensions(machine: Machine) -> list[dict[str, str]]:
    count = machine.device_count if machine.accelerator == NVIDIA and machine.in_account else 0
    whole = {"InstanceId": machine.instance_id}
    return [*({**whole, "GpuId": str(gpu)} for gpu in range(count)), whole] if count else []


def _require_gpu_power(metric: Json) -> None:
    if (metric.get("Namespace"), metric.get("MetricName")) != (NAMESPACE, NAME):
        raise NotModelled(f"any metric but {NAME} in {NAMESPACE}")


class GpuPower:
    def __init__(self, fleet: Fleet, clock: Clock) -> None:
        self._fleet, self._clock = fleet, clock

    def list_metrics(self, request: AwsRequest) -> Json:
        request.accept_only("Namespace", "MetricName", "Dimensions", "RecentlyActive", "NextToken")
        params = request.params
        _require_gpu_power(params)
        if params.get("RecentlyActive", "PT3H") != "PT3H":
            raise AwsError("InvalidParameterValue", "The parameter RecentlyActive must be PT3H.")
        since = self._clock.now() - RECENTLY
        found = [
            dimensions
            for machine in self._fleet.machines.values()
            if (points := self._points(machine)) and ("RecentlyActive" not in params or max(points) >= since)
            for dimensions in _dimensions(machine)
            if all(
                one["Name"] in dimensions and one.get("Value") in (None, dimensions[one["Name"]])
                for one in params.get("Dimensions", [])
            )
        ]
        page, more = request.page(found, PAGE)
        named = ([{"Name": name, "Value": value} for name, value in dimensions.items()] for dimensions in page)
        return {"Metrics": [{"Namespace": NAMESPACE, "MetricName": NAME, "Dimensions": one} for one in named], **more}

    def get_metric_data(self, request: AwsRequest) -> Json:
        request.accept_only("MetricDataQueries", "StartTime", "EndTime", "ScanBy")
        params, queries = request.params, request.params["MetricDataQueries"]
        start, end = (parse_to_aware_datetime(params[key]) for key in ("StartTime", "EndTime"))
        ids = {query["Id"] for query in queries}
        if not 1 <= len(queries) <= MAX_QUERIES:
            raise AwsError("ValidationError", f"MetricDataQueries must hold 1 to {MAX_QUERIES} queries.")
        if len(ids) < len(queries) or not all(re.fullmatch(r"[a-z][a-zA-Z0-9_]*", one) for one in ids):
            raise AwsError("ValidationError", "Each Id must be unique, and match ^[a-z][a-zA-Z0-9_]*$.")
        if start >= end:
            raise AwsError("ValidationError", "The parameter StartTime must be less than parameter EndTime.")
        start = start.replace(second=0, microsecond=0)
        newest_first = params.get("ScanBy") != "TimestampAscending"
        results = []
        for query in queries:
            points = self._queried(query)
            times = sorted((time for time in points if start <= time < end), reverse=newest_first)
            result = {"Id": query["Id"], "Label": query.get("Label", NAME), "StatusCode": "Complete"}
            results.append({**result, "Timestamps": times, "Values": [points[time] for time in times]})
        return {"MetricDataResults": results, "Messages": []}

    def _queried(self, query: Json) -> dict[datetime, float]:
        """A series is named by all of its dimensions."""
        stat = query.get("MetricStat", {})
        if (stat.get("Period"), stat.get("Stat"), query.get("ReturnData", True)) != (PERIOD.seconds, "Average", True):
            raise NotModelled(f"any query but for the Average over {PERIOD.seconds} seconds")
        _require_gpu_power(stat["Metric"])
        dimensions = dict(Series.named_by(stat["Metric"]).dimensions)
        machine = self._fleet.by_instance_id.get(dimensions.get("InstanceId", ""))
        return self._points(machine) if machine and dimensions in _dimensions(machine) else {}

    def _points(self, machine: Machine) -> dict[datetime, float]:
        """Those that can be read by now, by the start of their period."""
        periods: dict[datetime, list[float]] = defaultdict(list)
        for minute, value in machine.gpu_power_by_minute.items():
            moment = moment_of(minute)
            periods[moment - (moment - moment.replace(minute=0)) % PERIOD].append(value)
        latest = self._clock.now() - DELAY - PERIOD
        return {start: fmean(samples) for start, samples in periods.items() if start <= latest}
