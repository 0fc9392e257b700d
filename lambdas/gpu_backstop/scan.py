"""Reading the cluster and EC2: all of it, or one machine again just before acting on it."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from datetime import datetime

from gpu_backstop.adapters.ec2 import RECENTLY, Ec2Error
from gpu_backstop.backstop import Backstop
from gpu_backstop.core.fleet.model import Instance, Machine, State, instance_id_of, is_accelerated_type
from gpu_backstop.core.health.clocks import Sight
from gpu_backstop.core.health.records import Record, observe
from gpu_backstop.core.health.snapshot import Roll, Snapshot, assemble, call_roll, observe_all
from gpu_backstop.core.ledger_state import Books
from gpu_backstop.core.mail.context import Situation
from gpu_backstop.core.removal.brakes import Breaker


@dataclass(frozen=True, slots=True)
class Survey:
    books: Books  # as they were before it
    snapshot: Snapshot
    records: dict[str, Record]
    at: datetime


@dataclass(frozen=True, slots=True)
class Look:
    machine: Machine
    record: Record | None
    ec2_error: Ec2Error | None


def take_survey(backstop: Backstop, books: Books, *, find_unjoined: bool) -> Survey:
    """Raises ClusterError if the cluster cannot be read. EC2's failure is only noted: clocks go on without it."""
    now, policy, known = backstop.now(), backstop.policy, books.known
    roll = backstop.cluster.over_nodes(lambda nodes: call_roll(nodes, known, policy))
    nodeless = sorted(key for key in known if key not in roll.joined)
    silent = [key for key, node in roll.bystanders.items() if node.ready_status == "Unknown"]
    instances: list[Instance] = []
    ec2_error = None
    try:
        instances = backstop.instances.look_up([key for key in (*roll.kept, *nodeless, *silent) if instance_id_of(key)])
        unjoined = _find_unjoined(backstop, books, roll, known, now) if find_unjoined else []
        instances += unjoined
        nodeless += [instance.id for instance in unjoined]
    except Ec2Error as error:
        ec2_error = str(error)
    wanted = {*roll.kept, *nodeless} - {instance.id for instance in instances if instance.state.is_final}
    claims = backstop.cluster.claims(wanted, _claim_names(wanted, roll, instances)) if wanted else []
    snapshot = assemble(roll, nodeless, claims, instances, ec2_error)
    records = observe_all(snapshot, books.records, books.quarantines, Sight(now, books.watch.last_seen), policy)
    return Survey(books, snapshot, records, now)


def _claim_names(keys: Iterable[str], roll: Roll, instances: Iterable[Instance]) -> set[str | None]:
    """As each machine's Node or else its instance names its NodeClaim, if it does."""
    tagged = {instance.id: instance.tags.get("karpenter.sh/nodeclaim") for instance in instances}
    return {(roll.kept[key].claim_name if key in roll.kept else None) or tagged.get(key) for key in keys}


def _find_unjoined(
    backstop: Backstop, books: Books, roll: Roll, known: Container[str], now: datetime
) -> list[Instance]:
    """An instance lacks a Node because it is new or because a Node left. While none leaves, the new ones are enough."""

    def is_stray(instance_id: str) -> bool:
        return instance_id not in roll.joined and instance_id not in known

    watch = books.watch
    if watch.swept == roll.census.fingerprint and watch.last_seen and now - watch.last_seen < RECENTLY:
        found = [instance for instance in backstop.instances.launched_recently(now) if is_stray(instance.id)]
    else:
        found = backstop.instances.look_up(set(filter(is_stray, backstop.instances.tagged_ids())))
    return [instance for instance in found if instance.state is State.RUNNING and is_accelerated_type(instance.type)]


def look_again(backstop: Backstop, survey: Survey, record: Record) -> Look:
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
    sight = Sight(backstop.now(), survey.at)
    return Look(machine, observe(machine, record, quarantine, sight, backstop.policy), ec2_error)


def describe(backstop: Backstop, survey: Survey, breaker: Breaker) -> Situation:
    now = backstop.now()
    prices, pause = backstop.price_book(survey.books), survey.books.active_pause(now)
    return Situation(backstop.site, backstop.policy, prices, survey.snapshot, survey.records, breaker, pause, now)
