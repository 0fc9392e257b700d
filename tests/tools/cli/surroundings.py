"""What `doctor` asks about and the drill does not model. Each answer is checked against botocore's model of the API."""

from botocore.validate import validate_parameters

from gpu_backstop_drill.aws.gateway import client_of
from gpu_backstop_drill.site import OPERATOR

VPC, SUBNET, OURS, THE_CLUSTERS = "vpc-0000000a", "subnet-0000000a", "sg-0000000a", "sg-0000000c"
IN_VPC = {"SubnetIds": [SUBNET], "SecurityGroupIds": [OURS]}


def answer(world, service, **answers):
    """Each keyword is a method of the boto3 client, with its answer."""
    meta = client_of(OPERATOR, service).meta
    for method, value in answers.items():
        validate_parameters(value, meta.service_model.operation_model(meta.method_to_api_mapping[method]).output_shape)
        setattr(world.aws.gateway.models[service], method, lambda request, value=value: value)


def subnet(id=SUBNET, zone="a", free=10):
    place = {"VpcId": VPC, "CidrBlock": "10.0.1.0/24", "AvailabilityZone": f"us-east-1{zone}"}
    return {"SubnetId": id, "AvailableIpAddressCount": free, **place}


def route(**hop):
    routes = [{"DestinationCidrBlock": "0.0.0.0/0", "State": "active", **hop}] if hop else []
    return {"RouteTables": [{"RouteTableId": "rtb-0000000a", "Routes": routes, "Associations": [{"Main": True}]}]}


def ingress(**rule):
    https = {"IpProtocol": "tcp", "FromPort": 443, "ToPort": 443}
    return {"SecurityGroups": [{"IpPermissions": [https | rule] if rule else []}]}


def karpenter(version="1.14.1", gates="NodeRepair=true", ready=2, **container):
    env = [{"name": "FEATURE_GATES", "value": f"SpotToSpotConsolidation=false,{gates}"}]
    image = f"registry.example/karpenter/controller:{version}@sha256:0a"
    labels = {"app.kubernetes.io/name": "karpenter", "app.kubernetes.io/instance": "karpenter"}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "karpenter", "namespace": "kube-system", "labels": labels},
        "spec": {
            "template": {"spec": {"containers": [{"name": "controller", "image": image, "env": env, **container}]}}
        },
        "status": {"readyReplicas": ready},
    }


def agent(ready=5):
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "eks-node-monitoring-agent", "namespace": "kube-system"},
        "status": {"numberReady": ready, "desiredNumberScheduled": 5},
    }


def furnish(world):
    """An account and a cluster with nothing wrong."""
    world.client("ssm").put_parameter(Name="/cdk-bootstrap/hnb659fds/version", Value="30", Type="String")
    network = {"vpcId": VPC, "subnetIds": [SUBNET], "clusterSecurityGroupId": THE_CLUSTERS}
    world.aws.eks.cluster["resourcesVpcConfig"] |= network
    world.cluster.store.put(karpenter())
    world.cluster.store.put(agent())
    for machine in world.fleet.machines.values():
        machine.gpu_power_by_minute[world.minute - 15] = 70
    blocks = [
        {"CidrBlock": cidr, "CidrBlockState": {"State": "associated"}} for cidr in ("10.0.0.0/16", "100.64.0.0/16")
    ]
    answer(world, "lambda", get_function_configuration={})
    answer(world, "eks", list_nodegroups={"nodegroups": []})
    answer(
        world,
        "ec2",
        describe_subnets={"Subnets": [subnet()]},
        describe_vpcs={"Vpcs": [{"CidrBlockAssociationSet": blocks}]},
        describe_route_tables=route(NatGatewayId="nat-0000000a"),
        describe_nat_gateways={"NatGateways": [{"NatGatewayAddresses": [{"PublicIp": "203.0.113.7"}]}]},
        describe_security_groups=ingress(UserIdGroupPairs=[{"GroupId": OURS}]),
        describe_vpc_endpoints={"VpcEndpoints": []},
    )
