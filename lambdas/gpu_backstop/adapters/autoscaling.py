"""Auto Scaling, which knows the instances that a group keeps out of service on purpose."""

from collections.abc import Collection

from gpu_backstop.adapters.aws import Aws, Timeouts, in_batches

_MOST_IDS = 50


class Groups:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def lifecycle_states(self, ids: Collection[str]) -> dict[str, str]:
        """Of those that are in a group. Raises one of `AWS_ERRORS`."""
        states: dict[str, str] = {}
        for batch in in_batches(sorted(ids), _MOST_IDS):
            answer = self._aws.client("autoscaling", Timeouts.BRIEF).describe_auto_scaling_instances(InstanceIds=batch)
            states |= {one["InstanceId"]: one["LifecycleState"] for one in answer["AutoScalingInstances"]}
        return states
