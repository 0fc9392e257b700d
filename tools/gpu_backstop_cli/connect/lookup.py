"""From the name that a person types to one machine, with whichever of the cluster and EC2 can be read."""

from dataclasses import dataclass

from gpu_backstop.adapters.ec2 import Ec2Error
from gpu_backstop.adapters.kube_http import ClusterError
from gpu_backstop.backstop import Backstop
from gpu_backstop.core.fleet.model import Instance, Machine, Node, instance_id_of
from gpu_backstop.core.fleet.ownership import is_member
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.selectors import selects
from gpu_backstop_cli.exits import Refused


@dataclass(frozen=True)
class Found:
    name: str
    machine: Machine
    cluster_error: ClusterError | None = None  # so its Node or NodeClaim is unknown, not absent
    ec2_error: Ec2Error | None = None


def find_node(backstop: Backstop, name: str) -> Node | None:
    """By its name, or its instance's id."""
    node = backstop.cluster.node(name)
    if node or not instance_id_of(name):
        return node
    of_instance = backstop.cluster.over_nodes(lambda nodes: [node for node in nodes if node.instance_id == name])
    return max(of_instance, key=lambda node: node.is_ready, default=None)


def select_nodes(backstop: Backstop, selector: str) -> list[str]:
    names = backstop.cluster.over_nodes(
        lambda nodes: [node.name for node in nodes if node.legible and selects(selector, node.labels)]
    )
    if not names:
        raise Refused(f"No Node of the cluster {backstop.site.cluster} matches {selector}.")
    return names


def find_machine(backstop: Backstop, state: LedgerState, name: str) -> Found:
    try:
        node = find_node(backstop, name)
    except ClusterError as error:
        if (instance := _find_instance(backstop, state, name)) is None:
            raise
        return Found(name, Machine(instance.id, instance=instance), cluster_error=error)
    if node:
        try:
            instance = backstop.instances.look_up_one(node.instance_id) if node.instance_id else None
        except Ec2Error as error:
            return Found(node.name, Machine(node.key, node), ec2_error=error)
        return Found(node.name, Machine(node.key, node, instance=instance))
    if (instance := _find_instance(backstop, state, name)) is None:
        raise Refused(f"The cluster {backstop.site.cluster} has no node or instance called {name}.")
    try:
        claim = next(iter(backstop.cluster.claims({instance.id})), None)
    except ClusterError as error:
        return Found(name, Machine(instance.id, instance=instance), cluster_error=error)
    return Found(name, Machine(instance.id, claim=claim, instance=instance))


def is_ours(backstop: Backstop, instance: Instance) -> bool:
    return not instance.state.is_final and is_member(instance.tags, backstop.site.cluster)


def _find_instance(backstop: Backstop, state: LedgerState, name: str) -> Instance | None:
    if instance_id_of(name):
        found = [backstop.instances.look_up_one(name)]
    else:
        remembered = [r.key for r in state.records.values() if r.identity.name == name and r.identity.instance_id]
        found = [*backstop.instances.look_up(remembered), *backstop.instances.named(name)]
    ours = {instance.id: instance for instance in found if is_ours(backstop, instance)}
    if len(ours) > 1:
        raise Refused(f"Several instances have had the name {name}; give the id: {', '.join(ours)}")
    return next(iter(ours.values()), None)
