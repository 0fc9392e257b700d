"""Proving the round's rights without using them: daily, and in a fire drill."""

from collections.abc import Callable, Iterator
from itertools import islice

from gpu_backstop.adapters.aws import AWS_ERRORS, error_message
from gpu_backstop.adapters.ec2 import MAX_FILTER_VALUES, Ec2Error, Protected
from gpu_backstop.adapters.kube_http import ClusterError
from gpu_backstop.backstop import Backstop
from gpu_backstop.core.alerts.outages import ReadFailureCause
from gpu_backstop.core.fleet.model import InstanceState
from gpu_backstop.core.fleet.ownership import is_owned
from gpu_backstop.core.mail.watchdog import Check, fix_for
from gpu_backstop.core.rbac import Actor, rights

TERMINATE_CHECK = "EC2: terminate instances"
_DEPLOY_AGAIN = "Deploy the stack again. If that does not help, a permissions boundary or an SCP denies it."


def run_checks(backstop: Backstop) -> list[Check]:
    return [*_cluster_rights(backstop), *_ec2_rights(backstop), _subscriber(backstop)]


def _cluster_rights(backstop: Backstop) -> Iterator[Check]:
    for right in (right for right in rights(Actor.ROUND, backstop.policy) if not right.only_for):
        name = f"Kubernetes: {right.verb} {right.resource}"
        try:
            backstop.cluster.try_right(right)
        except ClusterError as error:
            cause = error.blindness.cause
            yield Check(name, str(error), fix_for(cause), cause)
            if cause is not ReadFailureCause.FORBIDDEN:
                return  # the others would fail the same way, each after its time-out
        else:
            yield Check(name)


def _ec2_rights(backstop: Backstop) -> Iterator[Check]:
    instances, cluster = backstop.instances, backstop.policy.cluster
    try:
        found = instances.look_up(set(islice(instances.tagged_ids(), MAX_FILTER_VALUES)))
    except Ec2Error as error:
        yield Check("EC2: describe instances", str(error), fix_for(ReadFailureCause.EC2))
        return
    yield Check("EC2: describe instances")
    # With only Auto Mode instances, or none, there is nothing that we could ever be asked to terminate.
    target = next(
        (i for i in found if i.state is InstanceState.RUNNING and not i.managed and is_owned(i.tags, cluster)), None
    )
    if target is None:
        return
    yield from _outside_evidence(backstop, target.id)
    yield _try("EC2: read termination protection", instances.is_protected, target.id)
    if backstop.policy.reboots_nodes:
        yield _try(f"EC2: reboot instances (dry run on {target.id})", instances.try_reboot, target.id)
    if backstop.policy.removes_nodes:
        yield _try(f"{TERMINATE_CHECK} (dry run on {target.id})", instances.try_terminate, target.id)


def _outside_evidence(backstop: Backstop, instance_id: str) -> Iterator[Check]:
    """A round goes on without these, and may then remove a node that they would have spared."""
    reads: dict[str, Callable[[], object]] = {
        "CloudWatch: read GPU power": lambda: backstop.metrics.gpu_power({instance_id}, backstop.now()),
        "Auto Scaling: read lifecycle states": lambda: backstop.groups.lifecycle_states([instance_id]),
        "ARC: read zonal shifts": backstop.zonal_shifts.away_from,
    }
    for name, read in reads.items():
        try:
            read()
        except AWS_ERRORS as error:
            yield Check(name, error_message(error), f"{_DEPLOY_AGAIN} In a VPC, run `gpu-backstop doctor`.")
        else:
            yield Check(name)


def _try(name: str, call: Callable[[str], object], instance_id: str) -> Check:
    try:
        call(instance_id)
    except Protected:
        pass  # it got past IAM to be told so
    except Ec2Error as error:
        return Check(name, str(error), _DEPLOY_AGAIN)
    return Check(name)


def _subscriber(backstop: Backstop) -> Check:
    name = "SNS: the topic has a confirmed subscriber"
    try:
        if backstop.topic.has_confirmed_subscriber():
            return Check(name)
    except AWS_ERRORS as error:
        return Check(
            name, error_message(error), "Check that the topic exists, and that its policy lets the round's role in."
        )
    return Check(
        name, "it has none", "Follow the link in SNS's confirmation mail, or subscribe again if it has lapsed."
    )
