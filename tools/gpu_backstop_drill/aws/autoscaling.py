"""Auto Scaling: the groups, their suspended processes and tags, and their instances."""

from collections.abc import Mapping

from gpu_backstop_drill.aws.requests import AwsError, AwsRequest, NotModelled
from gpu_backstop_drill.clock import Clock
from gpu_backstop_drill.cluster.store import stamp
from gpu_backstop_drill.fleet.fleet import Fleet
from gpu_backstop_drill.fleet.launcher import Group, Launcher
from gpu_backstop_drill.fleet.machine import Machine
from gpu_backstop_drill.site import Json

GROUP_TAG = "aws:autoscaling:groupName"
MAX_INSTANCES = 50


def _describe(machine: Machine) -> Json:
    state = "Standby" if machine.standby else "InService"
    return {
        "InstanceId": machine.instance_id,
        "InstanceType": machine.instance_type,
        "AutoScalingGroupName": machine.tags[GROUP_TAG],
        "AvailabilityZone": machine.pool.zone,
        "LifecycleState": "Terminating" if machine.state == "shutting-down" else state,
        "HealthStatus": "HEALTHY" if machine.state == "running" else "UNHEALTHY",
        "ProtectedFromScaleIn": False,
    }


def _describe_group(group: Group) -> Json:
    return {
        "AutoScalingGroupName": group.name,
        "SuspendedProcesses": [
            {"ProcessName": process, "SuspensionReason": f"User suspended at {stamp(since)}"}
            for process, since in group.suspended.items()
        ],
        "Tags": [{"ResourceId": group.name, "Key": key, "Value": value} for key, value in group.tags.items()],
    }


def _processes(request: AwsRequest) -> list[str]:
    if not request.params.get("ScalingProcesses"):
        raise NotModelled("suspending or resuming every process")
    return list(request.params["ScalingProcesses"])


class AutoScaling:
    def __init__(self, fleet: Fleet, launcher: Launcher, clock: Clock) -> None:
        self._fleet, self._launcher, self._clock = fleet, launcher, clock

    def tags_of(self, name: str) -> Mapping[str, str] | None:
        group = self._launcher.group_named(name)
        return group.tags if group else None

    def describe_auto_scaling_groups(self, request: AwsRequest) -> Json:
        request.accept_only("AutoScalingGroupNames")
        wanted = request.params.get("AutoScalingGroupNames")
        groups = (group for group in self._launcher.groups.values() if not wanted or group.name in wanted)
        return {"AutoScalingGroups": list(map(_describe_group, groups))}

    def suspend_processes(self, request: AwsRequest) -> Json:
        group = self._get(request.params["AutoScalingGroupName"])
        group.suspended |= dict.fromkeys(_processes(request), self._clock.now())
        return {}

    def resume_processes(self, request: AwsRequest) -> Json:
        group = self._get(request.params["AutoScalingGroupName"])
        for process in _processes(request):
            group.suspended.pop(process, None)
        return {}

    def create_or_update_tags(self, request: AwsRequest) -> Json:
        for tag in request.params["Tags"]:
            if "PropagateAtLaunch" not in tag:
                raise AwsError("ValidationError", "Incomplete tags information: PropagateAtLaunch is required")
            self._get(tag["ResourceId"]).tags[tag["Key"]] = tag.get("Value", "")
        return {}

    def delete_tags(self, request: AwsRequest) -> Json:
        for tag in request.params["Tags"]:
            self._get(tag["ResourceId"]).tags.pop(tag["Key"], None)
        return {}

    def _get(self, name: str) -> Group:
        if group := self._launcher.group_named(name):
            return group
        raise AwsError("ValidationError", f"AutoScalingGroup name not found - {name}")

    def describe_auto_scaling_instances(self, request: AwsRequest) -> Json:
        """An id that is in no group is left out, with no error."""
        params = request.params
        wanted, size = params.get("InstanceIds", []), params.get("MaxRecords", MAX_INSTANCES)
        if max(len(wanted), size) > MAX_INSTANCES:
            raise AwsError("ValidationError", f"The number of instances may not be greater than {MAX_INSTANCES}")
        members = [
            machine
            for machine in self._fleet.machines.values()
            if GROUP_TAG in machine.tags and machine.state != "terminated"
            if not wanted or machine.instance_id in wanted
        ]
        page, more = request.page(members, size)
        return {"AutoScalingInstances": [_describe(machine) for machine in page], **more}
