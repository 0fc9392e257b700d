"""Whether the functions have a network path to the cluster's API, and to AWS's.

It is judged from routes, endpoints and the cluster's security groups. The last probe is the proof.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, ip_network
from typing import Any

from gpu_backstop.adapters.aws import AWS_ERRORS, error_code
from gpu_backstop_cli.checks import Grade
from gpu_backstop_cli.doctor.subject import Json, Subject, Verdict

_EVERYWHERE = "0.0.0.0/0"
_HTTPS = 443
_INTERFACES = ("ec2", "eks", "sns", "states", "events", "monitoring", "autoscaling", "arc-zonal-shift")
_GATEWAYS = ("dynamodb", "s3")


@dataclass(frozen=True)
class Placement:
    """Where the functions are, or will be."""

    vpc: str
    subnets: Sequence[Json]
    groups: list[str]
    opens: str | None  # the security group that deploying will let them into


class NoSuchSubnet(Exception):
    pass


def endpoint(subject: Subject) -> Verdict:
    config = subject.described["resourcesVpcConfig"]
    is_public, is_private = config.get("endpointPublicAccess"), config.get("endpointPrivateAccess")
    allowed = config.get("publicAccessCidrs") or [_EVERYWHERE]
    try:
        placement = _placement(subject)
    except NoSuchSubnet as error:
        return Verdict(Grade.FAIL, str(error), _move_into_vpc(config))
    if placement and is_private and placement.vpc == config.get("vpcId"):
        return _private_endpoint(subject, placement, config)
    if is_public and _EVERYWHERE in allowed:
        if placement and not all(map(_default_route, _route_tables(subject, placement))):
            return _no_way_out(subject)
        return Verdict(Grade.PASS, "It is public, with no allow-list.")
    kind = "public with an allow-list" if is_public else "private"
    if placement is None:
        fix = [*([] if is_private else _turn_private_on(subject)), *_move_into_vpc(config)]
        return Verdict(Grade.FAIL, f"It is {kind}, and functions outside a VPC have no address that it admits.", fix)
    if is_public:
        return _allow_list(subject, placement, allowed)
    detail = f"It is private, in {config.get('vpcId')}. Whether {placement.vpc} has a route there was not checked."
    return Verdict(Grade.UNKNOWN, detail, _move_into_vpc(config))


def egress(subject: Subject) -> Verdict:
    try:
        placement = _placement(subject)
    except NoSuchSubnet as error:
        return Verdict(Grade.UNKNOWN, f"Could not be checked. {error}")
    if placement is None:
        return Verdict(Grade.SKIP, "The functions are outside any VPC.")
    tables = {table.get("RouteTableId", ""): table for table in _route_tables(subject, placement)}
    without_nat = {key: table for key, table in tables.items() if not _default_route(table).startswith("nat-")}
    if not without_nat:
        return Verdict(Grade.PASS, "Each subnet has a route to a NAT gateway.")
    fixes = _missing_endpoints(subject, placement, [*without_nat])
    if not fixes:
        return Verdict(Grade.PASS, "The VPC has an endpoint for each service.")
    if all(hops := [_default_route(table) for table in without_nat.values()]):
        return Verdict(Grade.UNKNOWN, f"Traffic leaves by {hops[0]}, and where that leads was not checked.")
    detail = f"A subnet has no route to NAT, and no VPC endpoint for: {', '.join(fixes)}."
    return Verdict(Grade.FAIL, detail, ["Use subnets with a route to a NAT gateway, or else:", *fixes.values()])


def _placement(subject: Subject) -> Placement | None:
    if subject.found:
        function = subject.aws.client("lambda").get_function_configuration(
            FunctionName=subject.found.resources.probe_function
        )
        config = function.get("VpcConfig", {})
        ids, groups, opens = config.get("SubnetIds", []), config.get("SecurityGroupIds", []), None
    elif subject.settings and (vpc := subject.settings.vpc):
        ids, groups, opens = [*vpc.subnets], [*vpc.security_groups], vpc.cluster_security_group
    else:
        return None
    if not ids:
        return None
    try:
        subnets = subject.aws.client("ec2").describe_subnets(SubnetIds=ids)["Subnets"]
    except AWS_ERRORS as error:
        if error_code(error) == "InvalidSubnetID.NotFound":
            raise NoSuchSubnet(f"Not all of vpc.subnets exist in this account and Region: {', '.join(ids)}.") from None
        raise
    return Placement(subnets[0]["VpcId"], subnets, groups, opens)


def _private_endpoint(subject: Subject, placement: Placement, config: Json) -> Verdict:
    own = config.get("clusterSecurityGroupId")
    guarding = [group for group in (own, *config.get("securityGroupIds", ())) if group]
    if placement.opens in guarding:
        return Verdict(
            Grade.PASS, f"It is private in the functions' VPC, and deploying opens {placement.opens} to them."
        )
    groups = subject.aws.client("ec2").describe_security_groups(GroupIds=guarding)["SecurityGroups"]
    rules = [rule for group in groups for rule in group["IpPermissions"] if _admits_https(rule)]
    sources = {pair["GroupId"] for rule in rules for pair in rule.get("UserIdGroupPairs", ())}
    ranges = [IPv4Network(one["CidrIp"], strict=False) for rule in rules for one in rule.get("IpRanges", ())]
    by_address = all(any(IPv4Network(s["CidrBlock"]).subnet_of(r) for r in ranges) for s in placement.subnets)
    if by_address or sources & set(placement.groups):
        return Verdict(Grade.PASS, "It is private in the functions' VPC, and its security group lets them in.")
    fix = [f"Set `cluster_security_group: {guarding[0]}` under `vpc` in backstop.yaml, and deploy."]
    if any(rule.get("PrefixListIds") for rule in rules):
        return Verdict(Grade.UNKNOWN, "Its security group admits a prefix list, which was not read.", fix)
    return Verdict(Grade.FAIL, f"It is private, and {guarding[0]} does not let the functions in on port {_HTTPS}.", fix)


def _admits_https(rule: Json) -> bool:
    return rule["IpProtocol"] == "-1" or (
        rule["IpProtocol"] in ("tcp", "6") and rule["FromPort"] <= _HTTPS <= rule["ToPort"]
    )


def _allow_list(subject: Subject, placement: Placement, allowed: list[str]) -> Verdict:
    hops = sorted({_default_route(table) for table in _route_tables(subject, placement)})
    if "" in hops:
        return _no_way_out(subject)
    nats = [hop for hop in hops if hop.startswith("nat-")]
    gateways = (
        subject.aws.client("ec2").describe_nat_gateways(NatGatewayIds=nats)["NatGateways"] if nats == hops else []
    )
    addresses = [one.get("PublicIp", "") for gateway in gateways for one in gateway["NatGatewayAddresses"]]
    if not (addresses and all(addresses)):
        detail = f"It has an allow-list, and the address that traffic has beyond {hops[0]} is not known."
        return Verdict(Grade.UNKNOWN, detail, _turn_private_on(subject))
    shut_out = [
        f"{ip}/32" for ip in addresses if not any(ip_network(ip).overlaps(ip_network(c, False)) for c in allowed)
    ]
    if not shut_out:
        return Verdict(Grade.PASS, "It is public, and its allow-list has the NAT gateways' addresses.")
    wider = f"publicAccessCidrs={','.join((*allowed, *shut_out))}"
    fix = subject.command("eks", "update-cluster-config", "--name", subject.cluster, "--resources-vpc-config", wider)
    return Verdict(Grade.FAIL, f"Its allow-list lacks the NAT gateways' addresses: {', '.join(shut_out)}.", [fix])


def _route_tables(subject: Subject, placement: Placement) -> Iterator[Json]:
    """Each subnet's own, or else the VPC's main one."""

    def find(name: str, value: str) -> Json:
        filters: Any = [{"Name": "vpc-id", "Values": [placement.vpc]}, {"Name": name, "Values": [value]}]
        return next(iter(subject.aws.client("ec2").describe_route_tables(Filters=filters)["RouteTables"]), {})

    for subnet in placement.subnets:
        yield find("association.subnet-id", subnet["SubnetId"]) or find("association.main", "true")


def _default_route(table: Json) -> str:
    """The next hop to everywhere, or "". An internet gateway is none: a function has no public address."""
    for route in table.get("Routes", ()):
        if route.get("DestinationCidrBlock") == _EVERYWHERE and route.get("State") != "blackhole":
            hop = next((value for key, value in route.items() if key.endswith(("Id", "Arn"))), "")
            return "" if hop.startswith("igw-") else hop
    return ""


def _missing_endpoints(subject: Subject, placement: Placement, tables: list[str]) -> dict[str, str]:
    """The command that makes each."""
    paginator = subject.aws.client("ec2").get_paginator("describe_vpc_endpoints")
    pages = paginator.paginate(Filters=[{"Name": "vpc-id", "Values": [placement.vpc]}])
    present = {
        found["ServiceName"].rpartition(".")[2]
        for page in pages
        for found in page["VpcEndpoints"]
        if found["State"].lower() == "available"
        and (found.get("PrivateDnsEnabled") or set(tables) <= set(found.get("RouteTableIds", ())))
    }
    one_per_zone = {subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in placement.subnets}.values()
    gateway = ("--vpc-endpoint-type", "Gateway", "--route-table-ids", *tables)
    interface = ("--vpc-endpoint-type", "Interface", "--private-dns-enabled", "--subnet-ids", *one_per_zone)
    # The cluster's group already has to admit the functions on 443.
    if group := subject.described["resourcesVpcConfig"].get("clusterSecurityGroupId"):
        interface += ("--security-group-ids", group)
    create = ("ec2", "create-vpc-endpoint", "--vpc-id", placement.vpc, "--service-name")
    prefix = f"com.amazonaws.{subject.aws.session.region_name}"
    return {
        service: subject.command(*create, f"{prefix}.{service}", *(gateway if service in _GATEWAYS else interface))
        for service in (*_INTERFACES, *_GATEWAYS)
        if service not in present
    }


def _no_way_out(subject: Subject) -> Verdict:
    detail = "The functions must use the public endpoint, and a subnet of theirs has no route to NAT."
    return Verdict(Grade.FAIL, detail, _turn_private_on(subject))


def _turn_private_on(subject: Subject) -> list[str]:
    change = ("--name", subject.cluster, "--resources-vpc-config", "endpointPrivateAccess=true")
    return [subject.command("eks", "update-cluster-config", *change)]


def _move_into_vpc(config: Json) -> list[str]:
    return [
        "Put this in backstop.yaml, keeping only private subnets, and deploy:",
        "vpc:",
        f"  id: {config.get('vpcId')}",
        f"  subnets: [{', '.join(config.get('subnetIds', ()))}]",
        f"  cluster_security_group: {config.get('clusterSecurityGroupId')}",
    ]
