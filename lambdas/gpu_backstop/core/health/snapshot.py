"""The whole cluster in little memory: the nodes that need a look are kept, the rest only counted."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from zlib import crc32

from gpu_backstop.core.fleet.model import Instance, Machine, Node, NodeClaim
from gpu_backstop.core.health.clocks import ScanTimes
from gpu_backstop.core.health.findings import needs_a_look
from gpu_backstop.core.health.holds import holds_on_object
from gpu_backstop.core.health.records import MachineRecord, Quarantine, observe, remembers_holds
from gpu_backstop.core.policy import Policy


def in_scope(node: Node, policy: Policy) -> bool:
    return policy.scope == "all" or node.is_accelerated or not node.legible


@dataclass(frozen=True, slots=True)
class NodeCounts:
    in_scope: int = 0
    pools: Mapping[str, int] = field(default_factory=dict)  # these count out-of-scope nodes too
    zones: Mapping[str, int] = field(default_factory=dict)
    newest: Mapping[str, datetime] = field(default_factory=dict)  # by pool
    fingerprint: int = 0  # changes when an in-scope node comes or goes


@dataclass(frozen=True, slots=True)
class NodeListing:
    """One pass over the Nodes."""

    counts: NodeCounts
    kept: Mapping[str, Node]  # in scope, and either needing a look or already known
    out_of_scope: Mapping[str, Node]  # out of scope, and needing a look
    joined: Collection[str]  # every key that has a Node


@dataclass(frozen=True, slots=True)
class Snapshot:
    counts: NodeCounts
    machines: Mapping[str, Machine]
    out_of_scope: tuple[Machine, ...] = ()  # counted, never touched
    ec2_error: str | None = None

    def everyone(self) -> list[Machine]:
        return [*self.machines.values(), *self.out_of_scope]


def filter_nodes(nodes: Iterable[Node], known: Container[str], policy: Policy) -> NodeListing:
    pools: Counter[str] = Counter()
    zones: Counter[str] = Counter()
    newest: dict[str, datetime] = {}
    kept: dict[str, Node] = {}
    out_of_scope: dict[str, Node] = {}
    ready_by_key: dict[str, bool] = {}
    watched = fingerprint = 0
    for node in nodes:
        key, pool = node.key, node.pool
        pools[pool] += 1
        zones[node.zone] += 1
        if node.created and node.created >= newest.get(pool, node.created):
            newest[pool] = node.created
        # An instance that registered under a new name leaves a dead Node behind. The Ready one speaks for it.
        if ready_by_key.get(key):
            continue
        ready_by_key[key] = node.is_ready
        kept.pop(key, None)
        if in_scope(node, policy):
            watched += 1
            fingerprint += crc32(key.encode())
            if key in known or needs_a_look(node) or _has_hold_to_remember(node, policy):
                kept[key] = node
        elif needs_a_look(node):
            out_of_scope[key] = node
    return NodeListing(NodeCounts(watched, pools, zones, newest, fingerprint), kept, out_of_scope, ready_by_key)


def _has_hold_to_remember(node: Node, policy: Policy) -> bool:
    return remembers_holds(policy) and any(holds_on_object(node.labels, node.annotations, policy.exclude))


def assemble(
    listing: NodeListing,
    nodeless: Iterable[str] = (),
    claims: Iterable[NodeClaim] = (),
    instances: Iterable[Instance] = (),
    ec2_error: str | None = None,
) -> Snapshot:
    """Join the kept Nodes, and the keys that have no Node, with their NodeClaims and instances."""
    claim_of = {claim.instance_id: claim for claim in claims}
    instance_of = {instance.id: instance for instance in instances}
    machines = {
        key: Machine(key, listing.kept.get(key), claim_of.get(key), instance_of.get(key))
        for key in (*listing.kept, *nodeless)
    }
    out_of_scope = tuple(Machine(key, node, None, instance_of.get(key)) for key, node in listing.out_of_scope.items())
    return Snapshot(listing.counts, machines, out_of_scope, ec2_error)


def observe_all(
    snapshot: Snapshot,
    records: Mapping[str, MachineRecord],
    quarantines: Mapping[str, Quarantine],
    times: ScanTimes,
    policy: Policy,
) -> dict[str, MachineRecord]:
    """Every record after this look. One whose machine is not in the snapshot has left the scope, and is dropped."""
    observed = (
        observe(machine, records.get(key), quarantines.get(key), times, policy)
        for key, machine in snapshot.machines.items()
    )
    return {record.key: record for record in observed if record}
