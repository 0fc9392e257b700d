"""EC2: the only witness of whether a machine still bills."""

import re
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from gpu_backstop.adapters.aws import (
    AWS_ERRORS,
    Aws,
    Timeouts,
    error_code,
    error_message,
    in_batches,
    is_throttle,
    items_of,
)
from gpu_backstop.core.fleet.model import Impairment, Instance, InstanceState
from gpu_backstop.core.fleet.ownership import is_member, member_tags
from gpu_backstop.core.removal.receipts import failed_checks
from gpu_backstop.core.times import parse_time

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import (
        DescribeInstancesResultTypeDef,
        FilterTypeDef,
        InstanceStatusTypeDef,
        PaginatorConfigTypeDef,
    )

MAX_FILTER_VALUES = 200
# `launch-time` takes wildcards but no range, so we match the current and the previous 10-minute prefix,
# such as `02:1*` and `02:0*`.
RECENTLY = timedelta(minutes=10)
_MOST_ASKED_ALONE = 50
_MOST_STATUSES = 100
_PAGE: "PaginatorConfigTypeDef" = {"PageSize": 1000}
_STATES = {
    "stopping": InstanceState.STOPPED,
    "stopped": InstanceState.STOPPED,
    "shutting-down": InstanceState.SHUTTING_DOWN,
    "terminated": InstanceState.GONE,
}
_REBOOT_REFUSALS = ("UnauthorizedOperation", "IncorrectInstanceState", "IncorrectState", "UnsupportedOperation")
_TRANSITION_TIME = re.compile(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)")


class Ec2Error(Exception):
    pass


class Unreadable(Ec2Error):
    pass


class Throttled(Ec2Error):
    pass


class Protected(Ec2Error):
    pass


class Refused(Ec2Error):
    """The request is certain to have had no effect."""


@contextmanager
def _translated(otherwise: type[Ec2Error] = Unreadable) -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        if is_throttle(error):
            raise Throttled(error_message(error)) from error
        raise otherwise(error_message(error)) from error


@contextmanager
def _dry_run() -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        if error_code(error) != "DryRunOperation":
            raise


class Instances:
    def __init__(self, aws: Aws, cluster: str) -> None:
        self._aws = aws
        self._cluster = cluster
        self._member_tags = member_tags(cluster)

    def look_up(self, ids: Collection[str], known: Container[str] = ()) -> list[Instance]:
        """By filter first, since one unknown id in `InstanceIds` fails the whole call.

        A listing can lack an instance that runs, so each that is missing is confirmed by id. If there are too many that
        EC2 has long forgotten, the rest of those in `known` are left out, for the next scan. The others count as gone:
        they are Nodes left behind, and would otherwise be asked for each minute.
        """
        wanted = sorted(ids)
        found = {
            one.id: one
            for batch in in_batches(wanted, MAX_FILTER_VALUES)
            for one in self._describe({"instance-id": batch})
        }
        refused = []
        for batch in in_batches([key for key in wanted if key not in found], MAX_FILTER_VALUES):
            answer = self._describe_ids(batch)
            found |= {instance.id: instance for instance in answer or ()}
            refused += batch if answer is None and len(batch) > 1 else []
        refused.sort(key=lambda key: key not in known)
        found |= {key: self.look_up_one(key) for key in refused[:_MOST_ASKED_ALONE]}
        unconfirmed = {key for key in refused[_MOST_ASKED_ALONE:] if key in known}
        return [found.get(key) or Instance(key, InstanceState.GONE) for key in wanted if key not in unconfirmed]

    def look_up_one(self, instance_id: str) -> Instance:
        """By `InstanceIds`, which goes on working for healthy zones while another is disrupted."""
        return next(iter(self._describe_ids([instance_id]) or ()), Instance(instance_id, InstanceState.GONE))

    def launched_recently(self, now: datetime) -> list[Instance]:
        """The cluster's running instances that started in the last `RECENTLY`, and perhaps some a little older."""
        spans = [f"{time.astimezone(UTC):%Y-%m-%dT%H:%M}"[:-1] + "*" for time in (now - RECENTLY, now)]
        filters = {"launch-time": spans, "tag-key": [*self._member_tags], "instance-state-name": ["pending", "running"]}
        return [instance for instance in self._describe(filters) if is_member(instance.tags, self._cluster)]

    def named(self, hostname: str) -> list[Instance]:
        """The cluster's instances with this private DNS name, which is their Node's name by default."""
        found = self._describe({"private-dns-name": [hostname]})
        return [instance for instance in found if is_member(instance.tags, self._cluster)]

    def with_tag(self, key: str) -> list[Instance]:
        """The cluster's instances that have this tag, and are not on their way out."""
        found = self._describe({"tag-key": [key]})
        return [one for one in found if not one.state.is_final and is_member(one.tags, self._cluster)]

    def tagged_ids(self) -> Iterator[str]:
        """The cluster's instances, some terminated and some twice. Tags are far smaller than descriptions."""
        filters = _filters({"resource-type": ["instance"], "key": [*self._member_tags]})
        filters += _filters({"value": sorted(set(self._member_tags.values()))})
        with _translated():
            paginator = self._aws.client("ec2").get_paginator("describe_tags")
            for page in paginator.paginate(Filters=filters, PaginationConfig=_PAGE):
                yield from (
                    tag["ResourceId"] for tag in page["Tags"] if self._member_tags.get(tag["Key"]) == tag["Value"]
                )

    def managed_ids(self) -> list[str]:
        """The cluster's Auto Mode instances. An account may hide them, and DescribeTags has no way to show them."""
        filters = {"operator.managed": ["true"], "tag:eks:eks-cluster-name": [self._cluster]}
        return [instance.id for instance in self._describe(filters)]

    def is_protected(self, instance_id: str) -> bool:
        with _translated():
            answer = self._aws.client("ec2").describe_instance_attribute(
                InstanceId=instance_id, Attribute="disableApiTermination"
            )
        return bool(answer["DisableApiTermination"]["Value"])

    def terminate(self, instance_id: str) -> None:
        """One a call, so one refusal stops no other. Never through Auto Scaling, which ignores protection."""
        with self._terminating(instance_id):
            self._aws.client("ec2").terminate_instances(InstanceIds=[instance_id])

    def reboot(self, instance_id: str) -> None:
        """Never a stop and a start, which Karpenter and Auto Scaling answer by replacing the instance."""
        with _translated(Ec2Error):
            try:
                self._aws.client("ec2", Timeouts.ONCE).reboot_instances(InstanceIds=[instance_id])
            except AWS_ERRORS as error:
                if error_code(error) in _REBOOT_REFUSALS:
                    raise Refused(error_message(error)) from error
                raise

    def try_reboot(self, instance_id: str) -> None:
        """Raise if IAM would refuse to reboot this instance."""
        with _translated(Ec2Error), _dry_run():
            self._aws.client("ec2").reboot_instances(InstanceIds=[instance_id], DryRun=True)

    def try_terminate(self, instance_id: str) -> None:
        """Raise if IAM would refuse to terminate this instance."""
        with self._terminating(instance_id), _dry_run():
            self._aws.client("ec2").terminate_instances(InstanceIds=[instance_id], DryRun=True)

    def tag(self, instance_id: str, tags: Mapping[str, str | None]) -> None:
        """None takes a tag away. Only people do this: neither function has the right."""
        ec2 = self._aws.client("ec2")
        with _translated(Ec2Error):
            if kept := {key: value for key, value in tags.items() if value is not None}:
                ec2.create_tags(Resources=[instance_id], Tags=[{"Key": key, "Value": kept[key]} for key in kept])
            if gone := [key for key in tags if key not in kept]:
                ec2.delete_tags(Resources=[instance_id], Tags=[{"Key": key} for key in gone])

    def status_checks(self, instance_id: str) -> dict[str, Any]:
        statuses = self._statuses(Timeouts.BRIEF, InstanceIds=[instance_id], IncludeAllInstances=True)
        if not statuses:
            raise Ec2Error("EC2 has no status for it")
        wanted = ("InstanceState", "InstanceStatus", "SystemStatus", "AttachedEbsStatus", "PerformanceStatus", "Events")
        return {key: value for key, value in statuses[0].items() if key in wanted}

    def impaired_checks(self, ids: Collection[str]) -> dict[str, list[str]]:
        """Which of `system` and `instance` fail, for each running instance."""
        return {
            status["InstanceId"]: [name for name in failed_checks(status) if name in ("system", "instance")]
            for status in self._statuses_of(ids, Timeouts.NORMAL)
        }

    def impairments(self, ids: Collection[str] | None = None) -> dict[str, Impairment]:
        """The faults that the performance check has found: in these instances, or else in all the account's."""
        if ids is None:
            filters = _filters({"performance-status.status": ["impaired"]})
            statuses = self._statuses(Timeouts.BRIEF, Filters=filters, PaginationConfig=_PAGE)
        else:
            statuses = self._statuses_of(ids, Timeouts.BRIEF)
        return {
            status["InstanceId"]: Impairment(check.get("ImpairedSince"), check.get("Remediation", ""))
            for status in statuses
            if (check := status.get("PerformanceStatus")) and check.get("Status") == "impaired"
        }

    def with_performance_check(self, ids: Collection[str]) -> set[str]:
        """EC2 runs it only on some types, and only where it is enabled."""
        return {
            status["InstanceId"]
            for status in self._statuses_of(ids, Timeouts.NORMAL)
            if (check := status.get("PerformanceStatus")) and check.get("Status") != "not-applicable"
        }

    def console_log(self, instance_id: str) -> str:
        ec2 = self._aws.client("ec2", Timeouts.BRIEF)
        with _translated():
            try:
                answer = ec2.get_console_output(InstanceId=instance_id, Latest=True)
            except AWS_ERRORS as error:
                if error_code(error) != "UnsupportedOperation":  # only Nitro instances have the latest output
                    raise
                answer = ec2.get_console_output(InstanceId=instance_id)
        if not answer.get("Output"):
            raise Ec2Error("EC2 has no console output for it")
        return str(answer["Output"])

    @contextmanager
    def _terminating(self, instance_id: str) -> Iterator[None]:
        """EC2 has one code for protection and for rarer refusals, so it means protection unless that is seen off."""
        with _translated(Ec2Error):
            try:
                yield
            except AWS_ERRORS as error:
                if error_code(error) != "OperationNotPermitted":
                    raise
                with suppress(Ec2Error):
                    if not self.is_protected(instance_id):
                        raise
                raise Protected(error_message(error)) from error

    def _statuses_of(self, ids: Collection[str], timeouts: Timeouts) -> list["InstanceStatusTypeDef"]:
        batches = in_batches(sorted(ids), _MOST_STATUSES)
        return [status for batch in batches for status in self._statuses(timeouts, InstanceIds=batch)]

    def _statuses(self, timeouts: Timeouts, **request: Any) -> list["InstanceStatusTypeDef"]:
        with _translated():
            paginator = self._aws.client("ec2", timeouts).get_paginator("describe_instance_status")
            return list(items_of(paginator.paginate(IncludeManagedResources=True, **request), "InstanceStatuses"))

    def _describe_ids(self, ids: list[str]) -> list[Instance] | None:
        """None if EC2 does not know one of them."""
        with _translated():
            try:
                paginator = self._aws.client("ec2").get_paginator("describe_instances")
                pages = list(paginator.paginate(InstanceIds=ids, IncludeManagedResources=True))
            except AWS_ERRORS as error:
                if error_code(error) not in ("InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed"):
                    raise
                return None
        return [instance for page in pages for instance in _instances(page)]

    def _describe(self, filters: Mapping[str, list[str]]) -> list[Instance]:
        with _translated():
            paginator = self._aws.client("ec2").get_paginator("describe_instances")
            pages = paginator.paginate(Filters=_filters(filters), IncludeManagedResources=True, PaginationConfig=_PAGE)
            return [instance for page in pages for instance in _instances(page)]


def _filters(filters: Mapping[str, list[str]]) -> list["FilterTypeDef"]:
    return [{"Name": name, "Values": values} for name, values in filters.items()]


def _instances(page: "DescribeInstancesResultTypeDef") -> Iterator[Instance]:
    for described in (instance for reservation in page["Reservations"] for instance in reservation["Instances"]):
        state = _STATES.get(described["State"]["Name"], InstanceState.RUNNING)
        transition = _TRANSITION_TIME.search(described.get("StateTransitionReason") or "")
        lifecycle = described.get("InstanceLifecycle")
        reservation = described.get("CapacityReservationId") or described.get("CapacityBlockId") or ""
        cpus = described.get("CpuOptions", {})
        yield Instance(
            id=described["InstanceId"],
            state=state,
            type=described.get("InstanceType", ""),
            zone=described.get("Placement", {}).get("AvailabilityZone", ""),
            ami=described.get("ImageId", ""),
            hostname=described.get("PrivateDnsName", ""),
            launched=described["LaunchTime"].astimezone(UTC) if "LaunchTime" in described else None,
            stopped=parse_time(f"{transition[1]}Z") if transition and state is not InstanceState.RUNNING else None,
            tags={tag["Key"]: tag["Value"] for tag in described.get("Tags", ())},
            reserved=bool(reservation) or lifecycle == "capacity-block",
            reservation=reservation,
            spot=lifecycle == "spot",
            managed=bool(described.get("Operator", {}).get("Managed")),
            zone_id=described.get("Placement", {}).get("AvailabilityZoneId", ""),
            vcpus=cpus.get("CoreCount", 0) * cpus.get("ThreadsPerCore", 1),
        )
