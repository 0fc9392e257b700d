"""Where the functions are in a VPC, where its routes lead, and whom its security groups admit."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network
from typing import Any

from gpu_backstop.adapters.aws import AWS_ERRORS, error_code, items_of
from gpu_backstop_cli.doctor.subject import Json, NotDeployed, Subject

EVERYWHERE = "0.0.0.0/0"
HTTPS = 443


@dataclass(frozen=True)
class Placement:
    """Where the functions are, or will be."""

    vpc: str
    subnets: Sequence[Json]
    groups: list[str]
    opens: str | None  # the security group that deploying will let them into


class NoSuchSubnet(Exception):
    pass


def find_placement(subject: Subject) -> Placement | None:
    if subject.found:
        function = subject.aws.client("lambda").get_function_configuration(
            FunctionName=subject.found.resources.probe_function
        )
        config = function.get("VpcConfig", {})
        ids, groups, opens = config.get("SubnetIds", []), config.get("SecurityGroupIds", []), None
    elif subject.settings and (vpc := subject.settings.vpc):
        if any(key.startswith("vpc.") for key in subject.settings.left_to_terraform):
            raise NotDeployed
        ids, groups, opens = [*vpc.subnets], [*vpc.security_groups], vpc.cluster_security_group
    else:
        return None
    if not ids:
        return None
    try:
        subnets = from_ec2(subject, "describe_subnets", "Subnets", SubnetIds=ids)
    except AWS_ERRORS as error:
        if error_code(error) == "InvalidSubnetID.NotFound":
            raise NoSuchSubnet(f"Not all of vpc.subnets exist in this account and Region: {', '.join(ids)}.") from None
        raise
    return Placement(subnets[0]["VpcId"], subnets, groups, opens)


def route_tables(subject: Subject, vpc: str, subnets: Sequence[Json]) -> list[Json]:
    """Each subnet's own, or else the VPC's main one."""
    by_subnet = {
        None if association.get("Main") else association.get("SubnetId", ""): table
        for table in in_vpc(subject, vpc, "describe_route_tables", "RouteTables")
        for association in table.get("Associations", ())
    }
    return [by_subnet.get(subnet["SubnetId"]) or by_subnet.get(None, {}) for subnet in subnets]


def default_route(table: Json) -> str:
    """The next hop to everywhere, or "". An internet gateway is none: a function has no public address."""
    for route in table.get("Routes", ()):
        if route.get("DestinationCidrBlock") == EVERYWHERE and route.get("State") != "blackhole":
            hop = next((value for key, value in route.items() if key.endswith(("Id", "Arn"))), "")
            return "" if hop.startswith("igw-") else hop
    return ""


def subnets_with_nat(subject: Subject, vpc: str) -> list[str]:
    """In each zone that has any, the one with the most free addresses."""
    subnets = sorted(
        in_vpc(subject, vpc, "describe_subnets", "Subnets"), key=lambda one: one["AvailableIpAddressCount"]
    )
    tables = route_tables(subject, vpc, subnets)
    routed = (one for one, table in zip(subnets, tables, strict=True) if default_route(table).startswith("nat-"))
    return [subnet for _, subnet in sorted({one["AvailabilityZone"]: one["SubnetId"] for one in routed}.items())]


def move_into_vpc(subject: Subject) -> list[str]:
    """The cluster's own subnets are its control plane's, and often have no way out."""
    config = subject.described["resourcesVpcConfig"]
    with_nat = subnets_with_nat(subject, config["vpcId"]) if config.get("vpcId") else []
    advice = "These subnets have a route to NAT." if with_nat else "No subnet has a route to NAT; keep private ones."
    return [
        f"{advice} Put this in backstop.yaml, run doctor again, and deploy:",
        "vpc:",
        f"  id: {config.get('vpcId')}",
        f"  subnets: [{', '.join(with_nat or config.get('subnetIds', ()))}]",
        f"  cluster_security_group: {config.get('clusterSecurityGroupId')}",
    ]


def admits(subject: Subject, group_ids: Sequence[str], placement: Placement) -> bool | None:
    """Whether one of these groups lets the functions in on 443. None if that hangs on a prefix list."""
    if placement.opens in group_ids:
        return True
    groups = from_ec2(subject, "describe_security_groups", "SecurityGroups", GroupIds=group_ids) if group_ids else []
    rules = [rule for group in groups for rule in group["IpPermissions"] if _admits_https(rule)]
    sources = {pair["GroupId"] for rule in rules for pair in rule.get("UserIdGroupPairs", ())}
    ranges = [IPv4Network(one["CidrIp"], strict=False) for rule in rules for one in rule.get("IpRanges", ())]
    by_address = all(any(IPv4Network(s["CidrBlock"]).subnet_of(r) for r in ranges) for s in placement.subnets)
    if by_address or sources & set(placement.groups):
        return True
    return None if any(rule.get("PrefixListIds") for rule in rules) else False


def in_vpc(subject: Subject, vpc: str, listing: Any, key: str) -> list[Json]:
    return from_ec2(subject, listing, key, Filters=[{"Name": "vpc-id", "Values": [vpc]}])


def from_ec2(subject: Subject, listing: Any, key: str, **request: object) -> list[Json]:
    return list(items_of(subject.aws.client("ec2").get_paginator(listing).paginate(**request), key))


def _admits_https(rule: Json) -> bool:
    return rule["IpProtocol"] == "-1" or (
        rule["IpProtocol"] in ("tcp", "6") and rule["FromPort"] <= HTTPS <= rule["ToPort"]
    )
