"""EC2's view of the fleet. moto has no shutting-down state, managed instances, reservations or console text."""

import base64
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta

from gpu_backstop_drill.aws.iam import like
from gpu_backstop_drill.aws.requests import AwsError, AwsRequest, NotModelled
from gpu_backstop_drill.clock import Clock
from gpu_backstop_drill.fleet.fleet import Fleet
from gpu_backstop_drill.fleet.machine import VCPUS, Machine
from gpu_backstop_drill.site import ACCOUNT, ZONE_IDS, Json

MAX_FILTER_VALUES = 200
MAX_STATUS_IDS = 100
LISTED_AFTER_TERMINATION = timedelta(hours=1)
CONSOLE_BYTES = 64 * 1024
_STATE_CODES = {"running": 16, "shutting-down": 32, "terminated": 48, "stopped": 80}
_PAGING = ("Filters", "MaxResults", "NextToken")

Test = Callable[[str], bool]

_INSTANCE_FILTERS: dict[str, Callable[[Machine], Iterable[str]]] = {
    "instance-id": lambda machine: [machine.instance_id],
    "instance-state-name": lambda machine: [machine.state],
    "instance-type": lambda machine: [machine.instance_type],
    "availability-zone": lambda machine: [machine.pool.zone],
    "launch-time": lambda machine: [f"{machine.launched:%Y-%m-%dT%H:%M:%S}.000Z"],
    "operator.managed": lambda machine: [str(_is_managed(machine)).lower()],
    "private-dns-name": lambda machine: [machine.name],
    "performance-status.status": lambda machine: ["impaired" if "performance" in machine.impaired_since else "ok"],
    "tag-key": lambda machine: machine.tags,
}
_TAG_FILTERS = {"resource-type": "ResourceType", "resource-id": "ResourceId", "key": "Key", "value": "Value"}


def _filters(params: Json) -> list[tuple[str, Test]]:
    filters = [(one["Name"], one.get("Values", [])) for one in params.get("Filters", [])]
    if sum(len(values) for _, values in filters) > MAX_FILTER_VALUES:
        message = f"The maximum number of filter values specified on a single call is {MAX_FILTER_VALUES}"
        raise AwsError("FilterLimitExceeded", message)
    return [(name, _matching(values)) for name, values in filters]


def _matching(patterns: list[str]) -> Test:
    exact, wild = set(patterns), [pattern for pattern in patterns if "*" in pattern or "?" in pattern]
    return lambda text: text in exact or any(like(pattern, text) for pattern in wild)


def _passes(machine: Machine, name: str, test: Test) -> bool:
    if name.startswith("tag:"):
        return name[4:] in machine.tags and test(machine.tags[name[4:]])
    if name not in _INSTANCE_FILTERS:
        raise NotModelled(f"the filter {name}")
    return any(map(test, _INSTANCE_FILTERS[name](machine)))


def _page(params: Json, key: str, items: list[Json]) -> Json:
    size = params.get("MaxResults")
    if size is None:
        return {key: items}
    if params.get("InstanceIds"):
        message = "The parameter instancesSet cannot be used with the parameter maxResults"
        raise AwsError("InvalidParameterCombination", message)
    if not 5 <= size <= 1000:
        raise AwsError("InvalidParameterValue", f"Value ( {size} ) for parameter maxResults is invalid.")
    start = int(params.get("NextToken", 0))
    return {key: items[start : start + size], **({"NextToken": str(start + size)} if start + size < len(items) else {})}


def _state(machine: Machine) -> Json:
    return {"Code": _STATE_CODES[machine.state], "Name": machine.state}


def _is_managed(machine: Machine) -> bool:
    return machine.pool.kind == "auto-mode"


def _describe(machine: Machine) -> Json:
    left, zone = machine.state != "running", machine.pool.zone
    instance: Json = {
        "InstanceId": machine.instance_id,
        "InstanceType": machine.instance_type,
        "ImageId": machine.image,
        "CpuOptions": {"CoreCount": VCPUS // 2, "ThreadsPerCore": 2},
        "LaunchTime": machine.launched,
        "Placement": {"AvailabilityZone": zone, "AvailabilityZoneId": ZONE_IDS[zone], "Tenancy": "default"},
        "PrivateDnsName": "" if machine.state == "terminated" else machine.name,
        "State": _state(machine),
        "StateTransitionReason": f"User initiated ({machine.state_since:%Y-%m-%d %H:%M:%S} GMT)" if left else "",
        "Operator": {"Managed": True, "Principal": "eks.amazonaws.com"} if _is_managed(machine) else {"Managed": False},
        "Tags": [{"Key": key, "Value": value} for key, value in machine.tags.items()],
    }
    if machine.pool.reserved:
        instance["CapacityReservationId"] = "cr-0a1b2c3d4e5f60001"
    if machine.pool.spot:
        instance["InstanceLifecycle"] = "spot"
    return {"ReservationId": f"r-{machine.instance_id[2:]}", "OwnerId": ACCOUNT, "Instances": [instance]}


def _status_check(machine: Machine, check: str) -> Json:
    if machine.state != "running":
        return {"Status": "not-applicable"}
    if since := machine.impaired_since.get(check):
        return {"Status": "impaired", "Details": [{"Name": "reachability", "Status": "failed", "ImpairedSince": since}]}
    return {"Status": "ok", "Details": [{"Name": "reachability", "Status": "passed"}]}


def _refuse_managed(machines: Iterable[Machine]) -> None:
    for machine in filter(_is_managed, machines):
        message = f"The instance '{machine.instance_id}' is managed by eks.amazonaws.com"
        raise AwsError("UnauthorizedOperation", f"You are not authorized to perform this. {message}", 403)


def _stop_if_dry_run(request: AwsRequest) -> None:
    if request.params.get("DryRun"):
        raise AwsError("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)


class Ec2:
    def __init__(self, fleet: Fleet, clock: Clock) -> None:
        self.spot_prices: dict[str, float] = {}  # by instance type; there are none unless a test sets them
        self.forgetful = False  # listings by filter come back empty
        self._fleet = fleet
        self._clock = clock

    def tags_of(self, instance_id: str) -> Mapping[str, str] | None:
        machine = self._find(instance_id)
        return machine.tags if machine else None

    def describe_instances(self, request: AwsRequest) -> Json:
        return _page(request.params, "Reservations", [_describe(machine) for machine in self._select(request)])

    def describe_instance_status(self, request: AwsRequest) -> Json:
        def status(machine: Machine) -> Json:
            checks = {f"{check.title()}Status": _status_check(machine, check) for check in ("instance", "system")}
            if since := machine.impaired_since.get("performance"):  # most types have no such field
                checks["PerformanceStatus"] = {"Status": "impaired", "ImpairedSince": since, "Remediation": "reboot"}
            place = {"InstanceId": machine.instance_id, "AvailabilityZone": machine.pool.zone}
            return {**place, "InstanceState": _state(machine), **checks}

        if len(request.params.get("InstanceIds", [])) > MAX_STATUS_IDS:
            raise AwsError("InvalidParameterValue", f"At most {MAX_STATUS_IDS} instance IDs may be specified.")
        machines = self._select(request, "IncludeAllInstances")
        shown = [one for one in machines if one.state == "running" or request.params.get("IncludeAllInstances")]
        return _page(request.params, "InstanceStatuses", [status(machine) for machine in shown])

    def describe_tags(self, request: AwsRequest) -> Json:
        request.accept_only(*_PAGING, "DryRun")
        _stop_if_dry_run(request)
        tags = [
            {"ResourceType": "instance", "ResourceId": machine.instance_id, "Key": key, "Value": value}
            for machine in self._fleet.machines.values()
            if self._is_listed(machine) and not self.forgetful
            for key, value in machine.tags.items()
        ]
        for name, test in _filters(request.params):
            if name not in _TAG_FILTERS:
                raise NotModelled(f"the filter {name}")
            tags = [tag for tag in tags if test(tag[_TAG_FILTERS[name]])]
        return _page(request.params, "Tags", tags)

    def describe_instance_attribute(self, request: AwsRequest) -> Json:
        if request.params["Attribute"] != "disableApiTermination":
            raise NotModelled(f"the attribute {request.params['Attribute']}")
        machine = self._get(request.params["InstanceId"])
        _stop_if_dry_run(request)
        return {"InstanceId": machine.instance_id, "DisableApiTermination": {"Value": machine.protected}}

    def modify_instance_attribute(self, request: AwsRequest) -> Json:
        request.accept_only("InstanceId", "DisableApiTermination")
        self._get(request.params["InstanceId"]).protected = request.params["DisableApiTermination"]["Value"]
        return {}

    def get_console_output(self, request: AwsRequest) -> Json:
        machine = self._get(request.params["InstanceId"])
        _stop_if_dry_run(request)
        tail = base64.b64encode(machine.console.encode()[-CONSOLE_BYTES:]).decode()
        return {"InstanceId": machine.instance_id, "Timestamp": self._clock.now(), **({"Output": tail} if tail else {})}

    def describe_spot_price_history(self, request: AwsRequest) -> Json:
        params = request.params
        zones = [params["AvailabilityZone"]] if "AvailabilityZone" in params else []
        history = [
            {"InstanceType": kind, "AvailabilityZone": zone, "SpotPrice": f"{price:f}", "Timestamp": self._clock.now()}
            for kind, price in self.spot_prices.items()
            if kind in params.get("InstanceTypes", [kind])
            for zone in zones or sorted({pool.zone for pool in self._fleet.pools.values()})
        ]
        return {"SpotPriceHistory": history}

    def terminate_instances(self, request: AwsRequest) -> Json:
        machines = [self._get(instance_id) for instance_id in request.params["InstanceIds"]]
        _refuse_managed(machines)
        _stop_if_dry_run(request)
        for machine in machines:
            if machine.protected:
                advice = "Modify its 'disableApiTermination' instance attribute and try again."
                message = f"The instance '{machine.instance_id}' may not be terminated. {advice}"
                raise AwsError("OperationNotPermitted", message)
        changes = []
        for machine in machines:
            before = _state(machine)
            self._fleet.terminate(machine)
            changes.append(
                {"InstanceId": machine.instance_id, "PreviousState": before, "CurrentState": _state(machine)}
            )
        return {"TerminatingInstances": changes}

    def reboot_instances(self, request: AwsRequest) -> Json:
        """A request for an instance that is terminated is ignored."""
        machines = [self._get(instance_id) for instance_id in request.params["InstanceIds"]]
        _refuse_managed(machines)
        _stop_if_dry_run(request)
        if stopped := [machine.instance_id for machine in machines if machine.state == "stopped"]:
            raise AwsError("IncorrectState", f"Cannot reboot instance {stopped[0]} that is currently in stopped state.")
        for machine in machines:
            self._fleet.reboot(machine)
        return {}

    def create_tags(self, request: AwsRequest) -> Json:
        machines = [self._get(instance_id) for instance_id in request.params["Resources"]]
        _stop_if_dry_run(request)
        for machine in machines:
            machine.tags |= {tag["Key"]: tag.get("Value", "") for tag in request.params["Tags"]}
        return {}

    def delete_tags(self, request: AwsRequest) -> Json:
        machines = [self._get(instance_id) for instance_id in request.params["Resources"]]
        _stop_if_dry_run(request)
        for machine in machines:
            for tag in request.params.get("Tags", []):
                if "Value" not in tag or machine.tags.get(tag["Key"]) == tag["Value"]:
                    machine.tags.pop(tag["Key"], None)
        return {}

    def _select(self, request: AwsRequest, *more: str) -> list[Machine]:
        request.accept_only(*_PAGING, "InstanceIds", "IncludeManagedResources", "DryRun", *more)
        _stop_if_dry_run(request)
        params, filters = request.params, _filters(request.params)
        machines = [self._get(instance_id) for instance_id in params.get("InstanceIds", [])] or [
            machine
            for machine in self._fleet.machines.values()
            if self._is_listed(machine) and not self.forgetful
            if (params.get("IncludeManagedResources") or not _is_managed(machine))
        ]
        return [machine for machine in machines if all(_passes(machine, *one) for one in filters)]

    def _is_listed(self, machine: Machine) -> bool:
        if machine.state == "terminated" and machine.state_since:
            return machine.in_account and self._clock.now() - machine.state_since < LISTED_AFTER_TERMINATION
        return machine.in_account

    def _find(self, instance_id: str) -> Machine | None:
        machine = self._fleet.by_instance_id.get(instance_id)
        return machine if machine and self._is_listed(machine) else None

    def _get(self, instance_id: str) -> Machine:
        if not re.fullmatch(r"i-[0-9a-f]{8}([0-9a-f]{9})?", instance_id):
            raise AwsError("InvalidInstanceID.Malformed", f'Invalid id: "{instance_id}"')
        if machine := self._find(instance_id):
            return machine
        raise AwsError("InvalidInstanceID.NotFound", f"The instance ID '{instance_id}' does not exist")
