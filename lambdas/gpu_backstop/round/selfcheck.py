"""Proving that the backstop could see, act and be heard, without acting: daily, and in a fire drill."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from gpu_backstop.adapters.aws import AWS_ERRORS, error_message
from gpu_backstop.adapters.ec2 import MAX_FILTER_VALUES, Ec2Error, Protected
from gpu_backstop.adapters.items import STORAGE_ERRORS
from gpu_backstop.adapters.kube_http import ClusterError
from gpu_backstop.adapters.topic import unconfirmed
from gpu_backstop.alerter import send_alerts
from gpu_backstop.backstop import Backstop
from gpu_backstop.core.alerting import alert_of, resolution
from gpu_backstop.core.alerts.alert import Alert, AlertKind
from gpu_backstop.core.alerts.outages import ReadFailureCause
from gpu_backstop.core.fleet.model import InstanceState
from gpu_backstop.core.fleet.ownership import is_owned
from gpu_backstop.core.mail.message import subject_line
from gpu_backstop.core.mail.probe_health import why_dead
from gpu_backstop.core.mail.watchdog import RESTORE, Check, fix_for, self_check_mail
from gpu_backstop.core.rbac import Actor, rights
from gpu_backstop.core.times import write_time
from gpu_backstop.core.wording import join_first
from gpu_backstop.resource_names import SELF_CHECK_OBJECT, DetailType

TERMINATE_CHECK = "EC2: terminate instances"
_POLICY = "Kubernetes: the admission policy is in force"
_NO_POLICY = "it is missing, so Karpenter can take a node that is kept, and removals wait where they would let it"
_PROBE, _BUS = "The probe runs", "EventBridge: put events"


def daily_check(backstop: Backstop, emails: Sequence[str]) -> list[Check]:
    """It is told on the bus first: what has failed may be the mail."""
    checks, now = _run_checks(backstop, emails), backstop.now()
    failed = [check.name for check in checks if check.problem]
    detail = {"version": 1, "cluster": backstop.policy.cluster, "failed": failed}
    checks.append(Check(_BUS, backstop.bus.put(DetailType.SELF_CHECK, detail), _check_the_way(backstop)))
    if any(check.problem for check in checks):
        alert = alert_of(self_check_mail(backstop.site, checks), AlertKind.SELF_CHECK, "", now)
        send_alerts(backstop, [replace(alert, action_needed=True)])
    else:
        _resolve(backstop)
    return checks


def fire_drill(backstop: Backstop, test_id: str) -> list[Check]:
    """Its alert pages only if the probe runs, since it is the probe that resolves it."""
    checks = _run_checks(backstop, ())
    can_resolve = not any(check.problem for check in checks if check.name == _PROBE)
    summary = subject_line(backstop.policy.cluster, "TEST: a page from `gpu-backstop test`; it resolves by itself")
    alert = Alert(AlertKind.TEST, test_id, backstop.now(), summary, action_needed=can_resolve)
    checks.append(Check(_BUS, send_alerts(backstop, [alert]), _check_the_way(backstop)))
    if not any(check.problem for check in checks):
        _resolve(backstop)
    return checks


def _resolve(backstop: Backstop) -> None:
    if earlier := backstop.ledger.alert(AlertKind.SELF_CHECK):
        send_alerts(backstop, [resolution(earlier, backstop.policy, backstop.now())])


def _run_checks(backstop: Backstop, emails: Sequence[str]) -> list[Check]:
    probe, cluster_rights = _probe(backstop), list(_cluster_rights(backstop))
    can_try_policy = backstop.policy.removes_nodes and not any(check.problem for check in cluster_rights)
    return [
        probe,
        *cluster_rights,
        *(_admission_policy(backstop) if can_try_policy else ()),
        *_ec2_rights(backstop),
        *_storage(backstop),
        *_subscribers(backstop, emails),
    ]


def _probe(backstop: Backstop) -> Check:
    """Its alarm mails only once, when it changes state."""
    try:
        dead = why_dead(backstop.ledger.read().probe, backstop.now())
    except STORAGE_ERRORS as error:
        return Check(_PROBE, f"the ledger cannot be read: {error_message(error)}", _check_the_way(backstop))
    return Check(_PROBE, dead.what, f"{dead.fix} `gpu-backstop doctor` prints the commands.") if dead else Check(_PROBE)


def _storage(backstop: Backstop) -> Iterator[Check]:
    now = backstop.now()
    yield _reach(
        backstop, "DynamoDB: read the records of failures", lambda: list(backstop.failures.that_began(now, now))
    )
    yield _reach(
        backstop, "S3: store a receipt", lambda: backstop.bucket.put(SELF_CHECK_OBJECT, {"at": write_time(now)})
    )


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


def _admission_policy(backstop: Backstop) -> Iterator[Check]:
    try:
        in_force = backstop.cluster.is_policy_in_force()
    except ClusterError as error:
        yield Check(_POLICY, str(error), fix_for(error.blindness.cause), error.blindness.cause)
        return
    if in_force:
        yield Check(_POLICY)
    elif in_force is False:
        fix = "Apply the RBAC manifest, which holds the policy. It needs Kubernetes 1.30 or later."
        yield Check(_POLICY, _NO_POLICY, fix, ReadFailureCause.FORBIDDEN)  # the mail then prints that command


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
    yield _try(backstop, "EC2: read the performance check", lambda _: instances.impairments(), target.id)
    yield _try(backstop, "EC2: read termination protection", instances.is_protected, target.id)
    if backstop.policy.reboots_nodes:
        yield _try(backstop, f"EC2: reboot instances (dry run on {target.id})", instances.try_reboot, target.id)
    if backstop.policy.removes_nodes:
        yield _try(backstop, f"{TERMINATE_CHECK} (dry run on {target.id})", instances.try_terminate, target.id)


def _outside_evidence(backstop: Backstop, instance_id: str) -> Iterator[Check]:
    """A round goes on without these, and may then remove a node that they would have spared."""
    reads: dict[str, Callable[[], object]] = {
        "CloudWatch: read GPU power": lambda: backstop.metrics.gpu_power({instance_id}, backstop.now()),
        "Auto Scaling: read lifecycle states": lambda: backstop.groups.lifecycle_states([instance_id]),
        "ARC: read zonal shifts": backstop.zonal_shifts.away_from,
    }
    return (_reach(backstop, name, read) for name, read in reads.items())


def _reach(backstop: Backstop, name: str, call: Callable[[], object]) -> Check:
    try:
        call()
    except STORAGE_ERRORS as error:
        return Check(name, error_message(error), _check_the_way(backstop))
    return Check(name)


def _try(backstop: Backstop, name: str, call: Callable[[str], object], instance_id: str) -> Check:
    try:
        call(instance_id)
    except Protected:
        pass  # it got past IAM to be told so
    except Ec2Error as error:
        return Check(name, str(error), _deploy_again(backstop))
    return Check(name)


def _deploy_again(backstop: Backstop) -> str:
    return f"{RESTORE[backstop.site.deploy_with]} If that changes nothing, a permissions boundary or an SCP denies it."


def _check_the_way(backstop: Backstop) -> str:
    return f"{_deploy_again(backstop)} In a VPC, run `gpu-backstop doctor`."


def _subscribers(backstop: Backstop, emails: Sequence[str]) -> Iterator[Check]:
    name = "SNS: the topic has a confirmed subscriber"
    try:
        subscriptions = backstop.topic.subscriptions()
    except AWS_ERRORS as error:
        fix = "Check that the topic exists, and that its policy lets the round's role in."
        yield Check(name, error_message(error), fix)
        return
    fix = "Run `gpu-backstop doctor`: it prints how to subscribe again, and safely."
    yield Check(name, None if any(one.arn for one in subscriptions) else "it has none", fix)
    if emails:
        missing = join_first(unconfirmed(emails, subscriptions))
        problem = f"not confirmed, or unsubscribed: {missing}" if missing else None
        yield Check("SNS: every address in `emails` is subscribed", problem, fix)
