"""Most of a cluster, zone or pool silent at once. The cause is probably shared, and the nodes may still be working."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpu_backstop.core.fleet.model import WHOLE_CLUSTER, Machine
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.policy import Finding

_PERCENT = 80
_FEWEST_NODES = 5
_ONSET = timedelta(minutes=10)  # a node that went silent this long before the threshold was crossed is still part of it


@dataclass(frozen=True, slots=True)
class Blackout:
    where: str  # "the cluster", "pool gpu" or "zone us-east-1a"
    silent: int
    running: int
    since: datetime


def find_blackouts(
    snapshot: Snapshot, records: Mapping[str, MachineRecord], before: Iterable[Blackout], now: datetime
) -> tuple[Blackout, ...]:
    running, silent_since = _count(snapshot, records, now)
    standing, found = {blackout.where: blackout for blackout in before}, []
    for where, size in running.items():
        times = sorted(silent_since.get(where, ()))
        needed = -(-size * _PERCENT // 100)
        threshold = max(needed, _FEWEST_NODES)
        if earlier := standing.get(where):
            # Removing silent nodes mends nothing. It ends when they are all gone, or more nodes answer than before.
            if snapshot.ec2_error:
                found.append(earlier)
            elif times and (len(times) >= needed or size - len(times) <= earlier.running - earlier.silent):
                found.append(Blackout(where, len(times), size, earlier.since))
        elif len(times) >= threshold:
            found.append(Blackout(where, len(times), size, times[threshold - 1]))
        elif times and len(times) + snapshot.counts.returned.get(where, 0) >= threshold:
            found.append(Blackout(where, len(times), size, times[0]))  # it was ending as we began to see again
    return tuple(found)


def _count(
    snapshot: Snapshot, records: Mapping[str, MachineRecord], now: datetime
) -> tuple[Counter[str], dict[str, list[datetime]]]:
    """By place: how many nodes run, and when each silent one went silent."""

    def is_off(machine: Machine) -> bool:
        if machine.instance or not snapshot.ec2_error:
            return not machine.may_be_running
        return machine.key not in records or records[machine.key].stopped  # only one that we track is known to run

    counts = snapshot.counts
    running = Counter({WHOLE_CLUSTER: sum(counts.pools.values())})
    running.update({f"zone {zone}": size for zone, size in counts.zones.items() if zone})
    running.update({f"pool {pool}": size for pool, size in counts.pools.items() if pool})
    silent_since = defaultdict(list)
    for machine in snapshot.everyone():
        running.subtract(place for other in machine.other_nodes if other.key == machine.key for place in other.places)
        if machine.node and not machine.node.is_ready and is_off(machine):
            running.subtract(machine.node.places)
        elif machine.node and machine.node.ready_status == "Unknown":
            for place in machine.node.places:
                silent_since[place].append(min(machine.node.conditions["Ready"].since or now, now))
    return running, silent_since


def widest(blackouts: Sequence[Blackout]) -> Sequence[Blackout]:
    """Those worth naming: the cluster alone if it is silent, or else each zone and pool that is."""
    return [blackout for blackout in blackouts if blackout.where == WHOLE_CLUSTER] or blackouts


def mark_silent(
    records: Mapping[str, MachineRecord], snapshot: Snapshot, blackouts: Iterable[Blackout]
) -> dict[str, MachineRecord]:
    """Mark the nodes that went silent with a blackout. The mark lasts as long as their silence, not the blackout."""
    began = {blackout.where: blackout.since - _ONSET for blackout in blackouts}

    def marked(record: MachineRecord) -> MachineRecord:
        node, clock = snapshot.machines[record.key].node, record.clock
        if record.finding is not Finding.DOWN or clock is None:
            return record
        places = node.places if node and node.ready_status == "Unknown" else ()
        if any(clock.since >= began[place] for place in places if place in began):
            clock = replace(clock, in_blackout=True)
        return record if clock is record.clock else record.with_clock(clock)

    return {key: marked(record) for key, record in records.items()}
