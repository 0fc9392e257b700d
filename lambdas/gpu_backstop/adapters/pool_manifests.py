"""The parts of NodePools and of unscheduled Pods that tell whether a pool can launch, and whether it needs to."""

import msgspec
from kubernetes.utils.quantity import parse_quantity

from gpu_backstop.adapters.manifests import Json, Metadata, Status, Wire, conditions_of
from gpu_backstop.core.fleet.model import ACCELERATOR_RESOURCES
from gpu_backstop.core.fleet.pools import CAP_MARK, Limit, Pool, Quantity

Quantities = dict[str, str | int]


class _PoolSpec(Wire):
    replicas: int | None = None
    limits: Quantities | None = None


class _PoolStatus(Status):
    resources: Quantities | None = None


class _NodePool(Wire):
    metadata: Metadata
    spec: _PoolSpec = msgspec.field(default_factory=_PoolSpec)
    status: _PoolStatus = msgspec.field(default_factory=_PoolStatus)


class _Resources(Wire):
    limits: Quantities | None = None  # Kubernetes demands a limit for every extended resource


class _Container(Wire):
    resources: _Resources = msgspec.field(default_factory=_Resources)


class _PodSpec(Wire):
    containers: tuple[_Container, ...] = ()
    resource_claims: tuple[msgspec.Raw, ...] = ()


class _Pod(Wire):
    metadata: msgspec.Raw
    spec: _PodSpec = msgspec.field(default_factory=_PodSpec)
    status: Status = msgspec.field(default_factory=Status)


def parse_node_pool(raw: Json) -> Pool:
    """Raises ValueError, or one of `MALFORMED`."""
    wire = msgspec.json.decode(raw, type=_NodePool)
    limit = Limit.CPU if wire.spec.replicas is None else Limit.NODES
    written = (wire.spec.limits or {}).get(limit)
    return Pool(
        name=wire.metadata.name,
        limit=limit,
        value=None if written is None else Quantity(_amount(written), written),
        mark=(wire.metadata.annotations or {}).get(CAP_MARK),
        in_use=_amount((wire.status.resources or {}).get(limit, 0)),
        registration=conditions_of(wire.status, []).get("NodeRegistrationHealthy"),
        uid=wire.metadata.uid,
        version=wire.metadata.resource_version,
    )


def metadata_if_waiting_for_gpus(raw: Json) -> msgspec.Raw | None:
    """A pod that a queue holds back has another reason than `Unschedulable`."""
    pod = msgspec.json.decode(raw, type=_Pod)
    scheduled = conditions_of(pod.status, []).get("PodScheduled")
    limits = (limit for container in pod.spec.containers for limit in (container.resources.limits or {}).items())
    needs_gpus = pod.spec.resource_claims or any(
        name.startswith(ACCELERATOR_RESOURCES) and str(amount) != "0" for name, amount in limits
    )
    return pod.metadata if needs_gpus and scheduled and scheduled.reason == "Unschedulable" else None


def _amount(quantity: str | int) -> float:
    return float(parse_quantity(quantity))  # type: ignore[no-untyped-call]
