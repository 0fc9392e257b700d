"""Pods that move off a failed node, and Karpenter's consolidation of the node that they leave empty."""

from datetime import datetime, timedelta
from math import ceil

from gpu_backstop_drill.fleet.fleet import Fleet
from gpu_backstop_drill.fleet.machine import Machine
from gpu_backstop_drill.fleet.manifests import INITIALIZED, condition_of
from gpu_backstop_drill.scenario import Pool

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
POD_TOLERATION = timedelta(minutes=5)
CONSOLIDATE_AFTER = timedelta(minutes=2)
BUDGET_PERCENT = 10


def pods_leave(fleet: Fleet, machine: Machine, now: datetime) -> bool:
    """Whether it is time. A node that never came into service has none."""
    if not machine.pool.pods_move or machine.emptied or machine.left_running or machine.pods_protected:
        return False
    if not _is_in_service(fleet, machine) or fleet.is_ready(machine):
        return False
    since = condition_of(fleet.node(machine), "Ready")["lastTransitionTime"]
    return now - datetime.fromisoformat(since) >= POD_TOLERATION


def to_consolidate(fleet: Fleet, pool: Pool, now: datetime) -> list[Machine]:
    """Each node that is not Ready, or on its way out, uses up one of the budget: even the one to be taken."""
    nodes = [one for one in fleet.machines.values() if one.pool is pool and _is_in_service(fleet, one)]
    disrupted = [one for one in nodes if not fleet.is_ready(one) or _is_deleting(fleet, one)]
    allowed = ceil(len(nodes) * BUDGET_PERCENT / 100) - len(disrupted)
    return [one for one in disrupted if _may_go(fleet, one, now)][: max(allowed, 0)]


def _is_in_service(fleet: Fleet, machine: Machine) -> bool:
    node, claim = fleet.node(machine), fleet.claim(machine)
    if node is None or claim is None:
        return False
    return INITIALIZED in node["metadata"]["labels"] and not condition_of(claim, "InstanceTerminating")


def _is_deleting(fleet: Fleet, machine: Machine) -> bool:
    return "deletionTimestamp" in (fleet.claim(machine) or {}).get("metadata", {})


def _may_go(fleet: Fleet, machine: Machine, now: datetime) -> bool:
    annotations = (fleet.node(machine) or {}).get("metadata", {}).get("annotations", {})
    is_empty = machine.emptied is not None and now - machine.emptied >= CONSOLIDATE_AFTER
    return is_empty and not _is_deleting(fleet, machine) and annotations.get(DO_NOT_DISRUPT) != "true"
