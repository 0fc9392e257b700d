"""Most of a cluster, zone or pool silent at once. The cause is probably shared, and the nodes may still be working."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpu_backstop.core.fleet.model import Node
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.policy import Finding

_PERCENT = 80
_FEWEST_NODES = 5
_ONSET = timedelta(minutes=10)  # a node that went silent this long before the threshold was crossed is still part of it
_CLUSTER = "the cluster"


@dataclass(frozen=True, slots=True)
class Blackout:
    where: str  # "the cluster", "pool gpu" or "zone us-east-1a"
    silent: int
    running: int
    since: datetime


def find_blackouts(snapshot: Snapshot, before: Iterable[Blackout], now: datetime) -> tuple[Blackout, ...]:
    counts = snapshot.counts
    running = Counter({_CLUSTER: sum(counts.pools.values())})
    running.update({f"zone {zone}": size for zone, size in counts.zones.items() if zone})
    running.update({f"pool {pool}": size for pool, size in counts.pools.items() if pool})
    silent_since = defaultdict(list)
    for machine in snapshot.everyone():
        running.subtract(place for other in machine.other_nodes if other.key == machine.key for place in _places(other))
        if machine.node and not machine.may_be_running:
            running.subtract(_places(machine.node))
        elif machine.node and machine.node.ready_status == "Unknown":
            for place in _places(machine.node):
                silent_since[place].append(min(machine.node.conditions["Ready"].since or now, now))

    standing, found = {blackout.where: blackout for blackout in before}, []
    for where, size in running.items():
        silent, needed = len(silent_since[where]), -(-size * _PERCENT // 100)
        if earlier := standing.get(where):
            # Removing silent nodes mends nothing. It ends when they are all gone, or more nodes answer than before.
            if silent and (silent >= needed or size - silent <= earlier.running - earlier.silent):
                found.append(Blackout(where, silent, size, earlier.since))
        elif silent >= (threshold := max(needed, _FEWEST_NODES)):
            found.append(Blackout(where, silent, size, sorted(silent_since[where])[threshold - 1]))
    return tuple(found)


def widest(blackouts: Sequence[Blackout]) -> Sequence[Blackout]:
    """Those worth naming: the cluster alone if it is silent, or else each zone and pool that is."""
    return [blackout for blackout in blackouts if blackout.where == _CLUSTER] or blackouts


def mark_silent(
    records: Mapping[str, MachineRecord], snapshot: Snapshot, blackouts: Iterable[Blackout]
) -> dict[str, MachineRecord]:
    """Mark the nodes that went silent with a blackout. The mark lasts as long as their silence, not the blackout."""
    began = {blackout.where: blackout.since - _ONSET for blackout in blackouts}

    def marked(record: MachineRecord) -> MachineRecord:
        node, clock = snapshot.machines[record.key].node, record.clock
        if record.finding is not Finding.DOWN or not (clock and node and node.ready_status == "Unknown"):
            return record
        went_with_it = any(clock.since >= began[place] for place in _places(node) if place in began)
        return record.with_clock(replace(clock, in_blackout=True)) if went_with_it else record

    return {key: marked(record) for key, record in records.items()} if began else dict(records)


def _places(node: Node) -> list[str]:
    return [_CLUSTER, f"zone {node.zone}", f"pool {node.pool}"]
