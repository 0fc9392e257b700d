"""Reading the cluster and EC2: all of it, or one machine again just before acting on it."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from datetime import datetime

from gpu_backstop.adapters.ec2 import RECENTLY, Ec2Error
from gpu_backstop.backstop import Backstop
from gpu_backstop.core.fleet.model import Instance, InstanceState, Machine, instance_id_of, is_accelerated_type
from gpu_backstop.core.health.clocks import ScanTimes
from gpu_backstop.core.health.records import MachineRecord, observe
from gpu_backstop.core.health.snapshot import NodeListing, Snapshot, assemble, filter_nodes
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail.context import MailContext


@dataclass(frozen=True, slots=True)
class Scan:
    snapshot: Snapshot
    state: LedgerState  # with what the snapshot shows; only the probe stores that
    at: datetime


@dataclass(frozen=True, slots=True)
class FreshRead:
    machine: Machine
    record: MachineRecord | None
    ec2_error: Ec2Error | None


def scan_cluster(backstop: Backstop, state: LedgerState, *, find_unjoined: bool) -> Scan:
    """Raises ClusterError if the cluster cannot be read. EC2's failure is only noted: clocks go on without it."""
    now, policy, known = backstop.now(), backstop.policy, state.known
    listing = backstop.cluster.over_nodes(lambda nodes: filter_nodes(nodes, known, policy))
    nodeless = sorted(key for key in known if key not in listing.joined)
    silent = [key for key, node in listing.out_of_scope.items() if node.ready_status == "Unknown"]
    instances: list[Instance] = []
    ec2_error = None
    try:
        instances = backstop.instances.look_up(
            [key for key in (*listing.kept, *nodeless, *silent) if instance_id_of(key)]
        )
        unjoined = _find_unjoined(backstop, state, listing, known, now) if find_unjoined else []
        instances += unjoined
        nodeless += [instance.id for instance in unjoined]
    except Ec2Error as error:
        ec2_error = str(error)
    wanted = {*listing.kept, *nodeless} - {instance.id for instance in instances if instance.state.is_final}
    claims = backstop.cluster.claims(wanted, _claim_names(wanted, listing, instances)) if wanted else []
    snapshot = assemble(listing, nodeless, claims, instances, ec2_error)
    return Scan(snapshot, state.after_scan(snapshot, policy, now), now)


def _claim_names(keys: Iterable[str], listing: NodeListing, instances: Iterable[Instance]) -> set[str | None]:
    """As each machine's Node or else its instance names its NodeClaim, if it does."""
    tagged = {instance.id: instance.tags.get("karpenter.sh/nodeclaim") for instance in instances}
    return {(listing.kept[key].claim_name if key in listing.kept else None) or tagged.get(key) for key in keys}


def _find_unjoined(
    backstop: Backstop, state: LedgerState, listing: NodeListing, known: Container[str], now: datetime
) -> list[Instance]:
    """List all instances only if the set of Nodes changed; otherwise only recent launches can lack a Node."""

    def is_stray(instance_id: str) -> bool:
        return instance_id not in listing.joined and instance_id not in known

    probe = state.probe
    if probe.swept == listing.counts.fingerprint and probe.last_seen and now - probe.last_seen < RECENTLY:
        found = [instance for instance in backstop.instances.launched_recently(now) if is_stray(instance.id)]
    else:
        found = backstop.instances.look_up(set(filter(is_stray, backstop.instances.tagged_ids())))
    return [
        instance for instance in found if instance.state is InstanceState.RUNNING and is_accelerated_type(instance.type)
    ]


def reread(backstop: Backstop, scan: Scan, record: MachineRecord) -> FreshRead:
    """The Node is read last, as its health is what matters most to be fresh."""
    identity, key = record.identity, record.key
    instance, ec2_error = None, None
    try:
        instance = backstop.instances.look_up_one(key)
    except Ec2Error as error:
        ec2_error = error
    # Names are reused. An object that has this name and another instance is another machine's.
    claim = backstop.cluster.claim(identity.claim_name) if identity.claim_name else None
    node = backstop.cluster.node(identity.name)
    machine = Machine(
        key,
        node if node and (node.key == key or not node.legible) else None,
        claim if claim and claim.instance_id == key else None,
        instance,
    )
    quarantine = backstop.ledger.quarantine(key) if record.quarantined else None
    times = ScanTimes(backstop.now(), scan.at)
    return FreshRead(machine, observe(machine, record, quarantine, times, backstop.policy), ec2_error)


def mail_context(backstop: Backstop, snapshot: Snapshot, state: LedgerState) -> MailContext:
    return MailContext(backstop.site, backstop.policy, backstop.price_book(state), snapshot, state, backstop.now())
