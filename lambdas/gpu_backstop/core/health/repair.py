"""When Karpenter's own repair takes a node, and when it gives up on a pool."""

from datetime import datetime, timedelta

from gpu_backstop.core.fleet.model import Node
from gpu_backstop.core.health.monitors import GPU_CONDITION
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.policy import AGENT_CONDITIONS

TOLERATION = timedelta(minutes=30)
_GPU_TOLERATION = timedelta(minutes=10)


def repair_times(node: Node, now: datetime) -> list[datetime]:
    """When each of Karpenter's repair policies that matches the node runs out."""
    return [
        min(condition.since or now, now) + (_GPU_TOLERATION if name == GPU_CONDITION else TOLERATION)
        for name, condition in node.conditions.items()
        if (name == "Ready" and condition.status != "True")
        or (name in AGENT_CONDITIONS and condition.status == "False")
    ]


def unhealthy_nodes(snapshot: Snapshot, now: datetime) -> list[Node]:
    return [machine.node for machine in snapshot.everyone() if machine.node and repair_times(machine.node, now)]


def repair_limit(pool_size: int) -> int:
    """With more unhealthy nodes than this, which is 20% rounded up, Karpenter repairs none of the pool."""
    return (pool_size + 4) // 5


def is_repair_blocked(pool: str, snapshot: Snapshot, now: datetime) -> bool:
    unhealthy = sum(node.pool == pool for node in unhealthy_nodes(snapshot, now))
    return unhealthy > repair_limit(snapshot.counts.pools.get(pool, 0))
