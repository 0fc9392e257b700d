"""What the cluster and EC2 say about a machine, parsed and frozen."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

NODEPOOL = "karpenter.sh/nodepool"
TERMINATION_TIMESTAMP = "karpenter.sh/nodeclaim-termination-timestamp"
CORDONED_FOR = "gpu-backstop/cordoned-for"
WHOLE_CLUSTER = "the cluster"
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
ZONAL_SHIFT_TAINT = "eks-arc-zonal-shift/impaired-zone"
CORDON_TAINT = "node.kubernetes.io/unschedulable"
# What each autoscaler puts on a node that it has decided to delete. A mere candidate has another taint.
DELETION_TAINTS = {
    "ToBeDeletedByClusterAutoscaler": "Cluster Autoscaler",
    "karpenter.sh/disrupted": "Karpenter",
    "karpenter.sh/disruption": "Karpenter",  # before 1.0
    "atlassian.com/escalator": "Escalator",
    "autoscaling.cast.ai/draining": "CAST AI",
}

_INSTANCE_ID = re.compile(r"i-(?:[0-9a-f]{8}|[0-9a-f]{17})")
# Anchored, with at most a zone before the id: HyperPod's ids end in `-i-…` too, and those machines are not ours.
_EC2_PROVIDER_ID = re.compile(rf"(?:aws://(?:/[a-z0-9-]*)?/)?({_INSTANCE_ID.pattern})")
_ACCELERATED_TYPE = re.compile(r"(?:ml\.)?(?:g|gr|p|dl|inf|trn)[0-9]")
_ACCELERATOR_LABELS = (
    "karpenter.k8s.aws/instance-gpu-manufacturer",
    "karpenter.k8s.aws/instance-accelerator-manufacturer",
    "eks.amazonaws.com/instance-gpu-manufacturer",
    "eks.amazonaws.com/instance-accelerator-manufacturer",
)
ACCELERATOR_RESOURCES = ("nvidia.com/gpu", "nvidia.com/mig-", "amd.com/gpu", "aws.amazon.com/neuron", "habana.ai/gaudi")
# Plugins that share, split or pass through a device name it as they like, but keep its maker or say what it is.
_ACCELERATOR_NAME = re.compile(
    r"gpu|cuda|neuron|^(?:[^/]*\.)?(?:nvidia\.com|amd\.com|habana\.ai|qualcomm\.com)/|^directx\."
)
_NETWORK_NAME = re.compile(r"rdma|roce|sriov|hostdev|mlnx|infiniband|[/_-](?:ib|nics?|vfs?)(?:[0-9_-]|$)")


def instance_id_of(provider_id: str) -> str | None:
    match = _EC2_PROVIDER_ID.fullmatch(provider_id)
    return match[1] if match else None


def is_accelerator_resource(name: str) -> bool:
    """Under any name. Not every extended resource is one, or an EFA would hide a dead device plugin."""
    name = name.lower()
    return "/" in name and _ACCELERATOR_NAME.search(name) is not None and not _NETWORK_NAME.search(name)


def is_accelerated_type(instance_type: str) -> bool:
    return _ACCELERATED_TYPE.match(instance_type) is not None


def places_of(zone: str, pool: str) -> list[str]:
    """Each part of the cluster that a node is in, and that can fail as a whole."""
    return [WHOLE_CLUSTER, *(f"{what} {name}" for what, name in (("zone", zone), ("pool", pool)) if name)]


class Purpose(StrEnum):
    """Why the backstop acts on a node. It is the value of `CORDONED_FOR`."""

    REMOVAL = "removal"
    QUARANTINE = "quarantine"


class NodeKind(StrEnum):
    """Who launched a node, which decides how it can be removed."""

    KARPENTER = "karpenter"
    AUTO_MODE = "auto-mode"
    NODE_GROUP = "node-group"
    PLAIN = "plain"
    FARGATE = "fargate"
    HYBRID = "hybrid"
    HYPERPOD = "hyperpod"

    @property
    def has_claim(self) -> bool:
        return self in (NodeKind.KARPENTER, NodeKind.AUTO_MODE)

    @property
    def is_in_our_ec2(self) -> bool:
        return self not in (NodeKind.FARGATE, NodeKind.HYBRID, NodeKind.HYPERPOD)


_CAPACITY_TYPES = {"SPOT": "spot", "CAPACITY_BLOCK": "reserved"}
_COMPUTE_TYPES = {"auto": NodeKind.AUTO_MODE, "fargate": NodeKind.FARGATE, "hybrid": NodeKind.HYBRID}


# A probe makes these three for every Node, and a Struct is ten times as quick to make as a frozen dataclass.
class Condition(Struct, frozen=True):
    status: str
    reason: str = ""
    message: str = ""
    since: datetime | None = None


class Accelerators(Struct, frozen=True):
    capacity: int
    allocatable: int


class Slices(StrEnum):
    """Whether a ResourceSlice names a Node. With DRA, that is how it offers its GPUs."""

    SOME = "some"
    NONE = "none"
    UNREADABLE = "unreadable"
    NOT_ASKED = "not-asked"


class Node(Struct, frozen=True):
    name: str
    uid: str
    version: str = ""
    created: datetime | None = None
    provider_id: str = ""
    instance_id: str | None = None
    claim_name: str | None = None
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    conditions: Mapping[str, Condition] = {}
    accelerators: Mapping[str, Accelerators] = {}
    has_renamed_gpus: bool = False  # it offers none of those, and an accelerator under another name
    heartbeat: datetime | None = None  # of a kubelet that reports Ready=False, by its own clock
    cordoned: bool = False
    taints: tuple[str, ...] = ()  # their keys
    tainted_since: Mapping[str, datetime] = {}  # of a cordon and of `DELETION_TAINTS`, if they say
    deleting: bool = False  # even if the time of that cannot be read
    deleting_since: datetime | None = None
    slices: Slices = Slices.NOT_ASKED  # asked only if it `has_no_capacity`
    flaws: tuple[str, ...] = ()  # what was odd about the object
    legible: bool = True  # False: only its name and ids could be read

    @property
    def key(self) -> str:
        """Never the name: names are reused."""
        return self.instance_id or self.uid

    @property
    def ready_status(self) -> str | None:
        ready = self.conditions.get("Ready")
        return ready.status if ready else None

    @property
    def is_ready(self) -> bool:
        return self.ready_status == "True"

    @property
    def instance_type(self) -> str:
        return self.labels.get("node.kubernetes.io/instance-type") or self.labels.get(
            "beta.kubernetes.io/instance-type", ""
        )

    @property
    def zone(self) -> str:
        return self.labels.get("topology.kubernetes.io/zone", "")

    @property
    def pool(self) -> str:
        return (
            self.labels.get(NODEPOOL)
            or self.labels.get("eks.amazonaws.com/nodegroup")
            or self.labels.get("alpha.eksctl.io/nodegroup-name", "")
        )

    @property
    def places(self) -> list[str]:
        return places_of(self.zone, self.pool)

    @property
    def kind(self) -> NodeKind:
        if "sagemaker.amazonaws.com/node-health-status" in self.labels or "/sagemaker/" in self.provider_id:
            return NodeKind.HYPERPOD
        if kind := _COMPUTE_TYPES.get(self.labels.get("eks.amazonaws.com/compute-type", "")):
            return kind
        if self.provider_id.startswith("eks-hybrid:"):
            return NodeKind.HYBRID
        if "/fargate-" in self.provider_id:
            return NodeKind.FARGATE
        if NODEPOOL in self.labels or self.claim_name:
            return NodeKind.KARPENTER
        return NodeKind.NODE_GROUP if "eks.amazonaws.com/nodegroup" in self.labels else NodeKind.PLAIN

    @property
    def capacity_type(self) -> str:
        """`spot`, `reserved` or another word, by Karpenter's label or a node group's."""
        of_group = self.labels.get("eks.amazonaws.com/capacityType", "")
        return self.labels.get("karpenter.sh/capacity-type") or _CAPACITY_TYPES.get(of_group, "")

    @property
    def has_no_capacity(self) -> bool:
        """It is Ready and has accelerators, and shows none as a resource."""
        return not any(one.capacity for one in self.accelerators.values()) and self.is_ready and self.is_accelerated

    @property
    def is_accelerated(self) -> bool:
        """Holds with a dead device plugin too: the labels do not depend on it."""
        return (
            is_accelerated_type(self.instance_type)
            or any(self.labels.get(label) for label in _ACCELERATOR_LABELS)
            or self.labels.get("nvidia.com/gpu.present") == "true"
            or any(resource.capacity for resource in self.accelerators.values())
        )


@dataclass(frozen=True, slots=True)
class NodeClaim:
    """A Karpenter NodeClaim."""

    name: str
    uid: str
    version: str = ""
    instance_id: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    deleting_since: datetime | None = None
    terminate_at: datetime | None = None  # when Karpenter stops waiting for the drain


@dataclass(frozen=True, slots=True)
class GpuPod:
    """A running pod that holds an accelerator, and that a drain would evict."""

    node: str
    killed_at: datetime | None = None  # the end of its grace, once it is deleted

    def works_at(self, now: datetime) -> bool:
        return self.killed_at is None or now < self.killed_at


@dataclass(frozen=True, slots=True)
class Event:
    at: datetime
    message: str = ""


@dataclass(frozen=True, slots=True)
class RepairEvents:
    """Karpenter's latest word on why it leaves something alone, by that object's kind and name."""

    repair_blocked: Mapping[tuple[str, str], Event] = field(default_factory=dict)
    disruption_blocked: Mapping[tuple[str, str], Event] = field(default_factory=dict)
    no_capacity: Mapping[str, Event] = field(default_factory=dict)  # by pool


class InstanceState(StrEnum):
    RUNNING = "running"  # or pending
    STOPPED = "stopped"  # or stopping
    SHUTTING_DOWN = "shutting-down"
    GONE = "gone"  # terminated, or unknown to a lookup by id

    @property
    def is_final(self) -> bool:
        return self in (InstanceState.SHUTTING_DOWN, InstanceState.GONE)


@dataclass(frozen=True, slots=True)
class Instance:
    id: str
    state: InstanceState
    type: str = ""
    zone: str = ""
    ami: str = ""
    hostname: str = ""
    launched: datetime | None = None  # its latest start
    stopped: datetime | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    reserved: bool = False  # on a capacity reservation or a capacity block
    spot: bool = False
    managed: bool = False  # by AWS, as in Auto Mode: the account cannot terminate it
    reservation: str = ""  # its id, if EC2 gives one
    zone_id: str = ""
    vcpus: int = 0

    @property
    def group(self) -> str:
        return self.tags.get("aws:autoscaling:groupName", "")

    @property
    def pool(self) -> str:
        keys = (NODEPOOL, "eks:kubernetes-node-pool-name", "eks:nodegroup-name", "alpha.eksctl.io/nodegroup-name")
        return next((self.tags[key] for key in keys if self.tags.get(key)), self.group)

    @property
    def kind(self) -> NodeKind:
        if self.managed:
            return NodeKind.AUTO_MODE
        if NODEPOOL in self.tags:
            return NodeKind.KARPENTER
        return NodeKind.NODE_GROUP if "eks:nodegroup-name" in self.tags else NodeKind.PLAIN


@dataclass(frozen=True, slots=True)
class Impairment:
    """EC2's performance check has found a fault in an instance's accelerators."""

    since: datetime | None = None
    remediation: str = ""


@dataclass(frozen=True, slots=True)
class Machine:
    """One machine, as its Node, its NodeClaim and EC2 show it."""

    key: str
    node: Node | None = None
    claim: NodeClaim | None = None
    instance: Instance | None = None  # None: it has none, or EC2 could not be asked
    protected: bool = False  # against termination; it is asked only of a node that is due
    other_nodes: tuple[Node, ...] = ()  # that name this instance too, or that name none and have its name
    claim_unknown: bool = False  # it may have a NodeClaim, and those could not be listed
    zone_tainted: bool = False  # a Node in its zone has `ZONAL_SHIFT_TAINT`
    zone_shifted: bool | None = None  # as ARC says; None if it was not or could not be asked
    lifecycle_state: str | None = None  # in its Auto Scaling group; the same
    impairment: Impairment | None = None
    impairment_unknown: bool = False  # the check could not be read
    runs_gpu_pods: bool | None = None  # None if that was not or could not be asked

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node, *self.other_nodes) if self.node else self.other_nodes

    @property
    def state(self) -> InstanceState | None:
        return self.instance.state if self.instance else None

    @property
    def deleting_since(self) -> datetime | None:
        return (self.claim.deleting_since if self.claim else None) or (self.node.deleting_since if self.node else None)

    @property
    def has_ended(self) -> bool:
        return self.instance is not None and self.instance.state.is_final

    @property
    def may_be_running(self) -> bool:
        return self.state in (InstanceState.RUNNING, None)
