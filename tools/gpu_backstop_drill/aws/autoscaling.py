"""Auto Scaling's view of the instances that belong to a group."""

from gpu_backstop_drill.aws.requests import AwsError, AwsRequest
from gpu_backstop_drill.fleet.fleet import Fleet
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


class AutoScaling:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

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
