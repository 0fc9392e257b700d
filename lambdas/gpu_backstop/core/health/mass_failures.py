"""Failures of many nodes that share one cause, where removing nodes is unlikely to help."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpu_backstop.core.fleet.model import Node
from gpu_backstop.core.health.records import Identity, MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot

_BLACKOUT_PERCENT = 80
_BLACKOUT_NODES = 5
_CHURN_INSTANCES = 3


@dataclass(frozen=True, slots=True)
class Blackout:
    where: str  # "the cluster", "pool gpu" or "zone us-east-1a"
    silent: int
    running: int


@dataclass(frozen=True, slots=True)
class Churn:
    pool: str
    lost: tuple[Identity, ...]


def blackouts(snapshot: Snapshot) -> list[Blackout]:
    """The cluster if it has gone silent; otherwise each zone and pool that has."""
    counts = snapshot.counts
    running = Counter({"the cluster": sum(counts.pools.values())})
    running.update({f"zone {zone}": size for zone, size in counts.zones.items() if zone})
    running.update({f"pool {pool}": size for pool, size in counts.pools.items() if pool})
    silent: Counter[str] = Counter()
    for machine in snapshot.everyone():
        if machine.node and not machine.may_be_running:
            running.subtract(_places(machine.node))
        elif machine.node and machine.node.ready_status == "Unknown":
            silent.update(_places(machine.node))
    found = [
        Blackout(where, silent[where], size)
        for where, size in running.items()
        if silent[where] >= _BLACKOUT_NODES and silent[where] * 100 >= size * _BLACKOUT_PERCENT
    ]
    return [blackout for blackout in found if blackout.where == "the cluster"] or found


def _places(node: Node) -> list[str]:
    return ["the cluster", f"zone {node.zone}", f"pool {node.pool}"]


def churns(records: Iterable[MachineRecord]) -> list[Churn]:
    lost = defaultdict(list)
    for record in records:
        if record.lost:
            lost[record.identity.pool].append(record.identity)
    return [Churn(pool, tuple(lost[pool])) for pool in sorted(lost) if len(lost[pool]) >= _CHURN_INSTANCES]
