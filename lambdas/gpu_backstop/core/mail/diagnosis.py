"""Why the first line of defence has not repaired a node: with its evidence, or marked as a guess."""

import re
from collections import Counter
from datetime import datetime, timedelta

from gpu_backstop.core.fleet.marks import has_marks
from gpu_backstop.core.fleet.model import Event, Machine, Node, NodeClaim, NodeKind, RepairEvents
from gpu_backstop.core.health.exemptions import REBOOT_GRACE, Reporter
from gpu_backstop.core.health.findings import termination_step
from gpu_backstop.core.health.holds import HoldSource
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.repair import TOLERATION, repair_limit, repair_times, unhealthy_nodes
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.times import format_time

_EVENT_REPEATS = timedelta(minutes=20)  # while it is blocked, Karpenter says so again within this time
_SHORTAGE_LASTS = timedelta(minutes=30)  # a judgement: it spans from a repair that was due to our second mail

_MAX_QUOTE = 200
_NAME_OF_THE_CLAIM = re.compile(r"^NodeClaim \S+ event: ")
_TERMINATION_STEPS = {
    "InstanceTerminating": "It has asked EC2 for the termination",
    "VolumesDetached": "It waits for volumes to detach",
    "Drained": "It waits for pods to leave",
}

_NOT_KARPENTERS = {
    NodeKind.NODE_GROUP: (
        "Karpenter does not manage node groups. Guess: node group repair is off, or over its 20% limit."
    ),
    NodeKind.PLAIN: "Karpenter does not manage plain instances, and nothing else has made a repair.",
    NodeKind.FARGATE: "Karpenter does not manage Fargate.",
    NodeKind.HYBRID: "Karpenter does not manage hybrid nodes.",
    NodeKind.HYPERPOD: "HyperPod has its own repair, which has not acted.",
}


class Diagnosis:
    def __init__(self, snapshot: Snapshot, events: RepairEvents, now: datetime) -> None:
        self._events = events
        self._snapshot = snapshot
        self._now = now
        unhealthy = unhealthy_nodes(snapshot, now)
        self._uninitialised = Counter(
            m.node.pool for m in snapshot.machines.values() if m.node and _is_uninitialised(m)
        )
        self._unhealthy = Counter(node.pool for node in unhealthy)
        # The limit is the pool's, so its latest event speaks for all its nodes. An older node may have had the name.
        blocked = sorted(
            (event.at, node.pool)
            for node in unhealthy
            if (event := events.repair_blocked.get(("Node", node.name))) and event.at >= (node.created or event.at)
        )
        self._blocked_at = {pool: at for at, pool in blocked}

    def why_unrepaired(self, record: MachineRecord, *, deleted_by_us: bool = False) -> str:
        if reason := _NOT_KARPENTERS.get(record.identity.kind):
            return reason
        why, shortage = self._why_karpenter_has_not(record, deleted_by_us), self._shortage(record)
        if shortage is None:
            return why
        message = _NAME_OF_THE_CLAIM.sub("", shortage.message)[:_MAX_QUOTE]
        said = f'"{message}" (InsufficientCapacityError event at {format_time(shortage.at, self._now)})'
        return f"{why} It finds no capacity for the pool: {said}. Our removal of a node may leave the pool short."

    def _shortage(self, record: MachineRecord) -> Event | None:
        event = self._events.no_capacity.get(record.identity.pool)
        return event if event and self._now - event.at <= _SHORTAGE_LASTS else None

    def _why_karpenter_has_not(self, record: MachineRecord, deleted_by_us: bool) -> str:
        machine = self._snapshot.machines[record.key]
        if machine.claim and machine.claim.deleting_since:
            return self._still_deleting(machine.claim, machine.claim.deleting_since, deleted_by_us)
        if machine.node is None:
            return "Karpenter repairs only instances that have a Node."
        if any(hold.source is HoldSource.DO_NOT_REPAIR for hold in record.holds):
            return "Karpenter 1.15 and later leave alone what is marked do-not-repair."
        if (reboot := record.exemptions.get(Reporter.NODECLAIM)) and reboot.until:
            began = format_time(reboot.until - REBOOT_GRACE, self._now)
            return f"Karpenter began a reboot at {began} (NodeClaim condition)."
        if has_marks(machine):
            return "Our marks stop Karpenter's repair while our admission policy is in force."
        disruption = machine.claim.conditions.get("DisruptionReason") if machine.claim else None
        if disruption and (disruption.status, disruption.reason) == ("True", "Unhealthy"):
            return (
                "Karpenter's repair is under way, and waits for a replacement (NodeClaim DisruptionReason=Unhealthy)."
            )
        times = repair_times(machine.node, self._now)
        if not times and _is_uninitialised(machine):
            return f"Karpenter waits for ever to initialise such a node.{self._fate_of_a_replacement(machine.node)}"
        if not times:
            return "Karpenter has no repair policy for this signal."
        return self._blocked(machine.node) or self._unexplained(record, min(times))

    def _still_deleting(self, claim: NodeClaim, since: datetime, by_us: bool) -> str:
        began = "We began the deletion" if by_us else "The deletion began"
        lead = f"{began} at {format_time(since, self._now)}, and Karpenter has not finished."
        if step := termination_step(claim):
            return f"{lead} {_TERMINATION_STEPS[step.partition('=')[0]]} (NodeClaim {step})."
        if claim.terminate_at and claim.terminate_at <= self._now:
            return f"{lead} Guess: Karpenter is down, or EC2 refuses."
        return f"{lead} Guess: pods or volumes hold up the drain, or Karpenter is down."

    def _fate_of_a_replacement(self, node: Node) -> str:
        waiting = self._uninitialised[node.pool]
        if waiting > 1:
            return f" A replacement would probably fail alike: {waiting:,} nodes of the pool wait so."
        if self._snapshot.counts.pools.get(node.pool, 0) <= 1:
            return " A replacement would probably fail alike: the pool has no node that got further."
        return " Other nodes of the pool got further. A replacement would fail alike if the pool has changed since."

    def _blocked(self, node: Node) -> str | None:
        size = self._snapshot.counts.pools.get(node.pool, 0)
        allowed = repair_limit(size)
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
            restarted = record.clock is not None and record.failed_for(self._now) >= TOLERATION
            why = "Its timer restarts at each change of status" if restarted else "It waits before it repairs"
            return f"Karpenter is not due until {format_time(repair_at, self._now)}. {why}."
        due = f"Karpenter's repair was due at {format_time(repair_at, self._now)}."
        if event := self._objection(record, repair_at):
            said = f'"{event.message[:_MAX_QUOTE]}" (DisruptionBlocked event at {format_time(event.at, self._now)})'
            return f"{due} It says {said}."
        if self._shortage(record):
            return due
        if record.identity.kind is NodeKind.AUTO_MODE:
            return f"{due} Guess: Auto Mode's controller is stuck."
        return f"{due} Guess: its NodeRepair gate is off, no replacement fits, or it is down."

    def _objection(self, record: MachineRecord, repair_at: datetime) -> Event | None:
        """Since 1.15 a repair is a disruption like any other. A pool has such events for each kind, by its name."""
        events, identity = self._events.disruption_blocked, record.identity
        of_pool = events.get(("NodePool", identity.pool))
        candidates = (
            of_pool if of_pool and "Unhealthy" in of_pool.message else None,
            events.get(("Node", identity.name)),
        )
        return next((event for event in candidates if event and event.at >= repair_at), None)


def _is_uninitialised(machine: Machine) -> bool:
    initialised = machine.claim.conditions.get("Initialized") if machine.claim else None
    return bool(initialised and initialised.status != "True" and machine.node and machine.node.is_ready)
