"""Why the first line of defence has not repaired a node: with its evidence, or marked as a guess."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta

from gpu_backstop.core.fleet.model import Machine, Node, NodeKind
from gpu_backstop.core.health.findings import AGENT_CONDITIONS, GPU_CONDITION
from gpu_backstop.core.health.holds import HoldSource
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.times import format_time

_TOLERATION = timedelta(minutes=30)
_GPU_TOLERATION = timedelta(minutes=10)
_EVENT_REPEATS = timedelta(minutes=20)  # while it is blocked, Karpenter says so again within this time

_NOT_KARPENTERS = {
    NodeKind.NODE_GROUP: (
        "Karpenter does not manage node groups. Guess: node group repair is off, or over its 20% limit."
    ),
    NodeKind.PLAIN: "Karpenter does not manage this instance, and nothing else has repaired it.",
    NodeKind.FARGATE: "Karpenter does not manage Fargate.",
    NodeKind.HYBRID: "Karpenter does not manage hybrid nodes.",
    NodeKind.HYPERPOD: "HyperPod has its own repair, which has not replaced it.",
}


class Diagnosis:
    def __init__(self, snapshot: Snapshot, blocked_at: Mapping[str, datetime], now: datetime) -> None:
        """`blocked_at` has the time of each node's latest NodeRepairBlocked event, by name."""
        self._snapshot = snapshot
        self._now = now
        unhealthy = [m.node for m in snapshot.everyone() if m.node and _repair_times(m.node, now)]
        self._unhealthy = Counter(node.pool for node in unhealthy)
        # The limit is the pool's, so its latest event speaks for all its nodes. An older node may have had the name.
        events = sorted(
            (blocked_at[node.name], node.pool)
            for node in unhealthy
            if node.name in blocked_at and (node.created is None or blocked_at[node.name] >= node.created)
        )
        self._blocked_at = {pool: at for at, pool in events}

    def why_unrepaired(self, record: MachineRecord, *, deleted_by_us: bool = False) -> str:
        if reason := _NOT_KARPENTERS.get(record.identity.kind):
            return reason
        machine = self._snapshot.machines[record.key]
        if machine.claim and machine.claim.deleting_since:
            return self._still_deleting(machine, machine.claim.deleting_since, deleted_by_us)
        if machine.node is None:
            return "Karpenter repairs only instances that have a Node."
        if any(hold.source is HoldSource.DO_NOT_REPAIR for hold in record.holds):
            return "Karpenter 1.15 and later leave it alone: it is marked do-not-repair."
        if record.rebooting_since:
            began = format_time(record.rebooting_since, self._now)
            return f"Karpenter began to reboot it at {began} (NodeClaim condition)."
        times = _repair_times(machine.node, self._now)
        if not times:
            return "Karpenter has no repair policy for this signal."
        return self._blocked(machine.node) or self._unexplained(record, min(times))

    def _still_deleting(self, machine: Machine, since: datetime, by_us: bool) -> str:
        began = "We deleted the NodeClaim" if by_us else "The NodeClaim was deleted"
        terminate_at = machine.claim.terminate_at if machine.claim else None
        if terminate_at and terminate_at <= self._now:
            guess = "Karpenter is down, or EC2 refuses it"
        else:
            guess = "pods or volumes hold up the drain, or Karpenter is down"
        return f"{began} at {format_time(since, self._now)}, and Karpenter has not finished. Guess: {guess}."

    def _blocked(self, node: Node) -> str | None:
        size = self._snapshot.counts.pools.get(node.pool, 0)
        allowed = (size + 4) // 5
        event_at = self._blocked_at.get(node.pool)
        event = f"NodeRepairBlocked event at {format_time(event_at, self._now)}" if event_at else ""
        if self._unhealthy[node.pool] > allowed:
            evidence = "; ".join(filter(None, (f"{self._unhealthy[node.pool]} of {size}, limit {allowed}", event)))
            return f"Karpenter is blocked: over 20% of the pool is unhealthy ({evidence})."
        if event_at and self._now - event_at <= _EVENT_REPEATS:
            return f"Karpenter was blocked by its 20% limit a short while ago ({event})."
        return None

    def _unexplained(self, record: MachineRecord, repair_at: datetime) -> str:
        if repair_at > self._now:
            restarted = record.clock is not None and record.failed_for(self._now) >= _TOLERATION
            why = "Its timer restarts at each change of status" if restarted else "It waits before it repairs"
            return f"Karpenter is not due until {format_time(repair_at, self._now)}. {why}."
        due = f"Karpenter was due to repair it at {format_time(repair_at, self._now)}."
        if record.identity.kind is NodeKind.AUTO_MODE:
            return f"{due} Guess: Auto Mode's controller is stuck."
        return f"{due} Guess: its NodeRepair gate is off, no replacement fits, or it is down."


def _repair_times(node: Node, now: datetime) -> list[datetime]:
    """When each of Karpenter's repair policies that matches the node runs out."""
    return [
        min(condition.since or now, now) + (_GPU_TOLERATION if name == GPU_CONDITION else _TOLERATION)
        for name, condition in node.conditions.items()
        if (name == "Ready" and condition.status != "True")
        or (name in AGENT_CONDITIONS and condition.status == "False")
    ]
