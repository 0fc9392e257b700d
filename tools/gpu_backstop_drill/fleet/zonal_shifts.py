"""What EKS does to the Nodes of a zone that ARC shifts away from."""

from datetime import datetime

from gpu_backstop_drill.fleet.fleet import Fleet
from gpu_backstop_drill.fleet.machine import Machine

IMPAIRED_ZONE = {"key": "eks-arc-zonal-shift/impaired-zone", "effect": "NoSchedule"}


class ZonalShifts:
    def __init__(self, fleet: Fleet, *, enabled: bool) -> None:
        self.enabled = enabled  # ARC knows the cluster
        self.started: dict[str, datetime] = {}  # the active ones, by zone
        self._fleet = fleet

    def covers(self, machine: Machine) -> bool:
        return machine.pool.zone in self.started

    def start(self, zone: str) -> None:
        self.enabled = True
        self.started.setdefault(zone, self._fleet.store.now())
        self.tick()

    def end(self, zone: str) -> None:
        """A cordon that is someone else's stays."""
        self.started.pop(zone, None)
        for machine in self._fleet.machines.values():
            if machine.pool.zone == zone:
                self._fleet.remove_taint(machine, IMPAIRED_ZONE)
                if machine.cordoned_by_shift:
                    self._fleet.set_cordon(machine, cordoned=False)

    def tick(self) -> None:
        """Nodes that register during a shift are marked too."""
        for machine in filter(self.covers, self._fleet.machines.values()):
            if (node := self._fleet.node(machine)) and IMPAIRED_ZONE not in node["spec"].get("taints", []):
                self._fleet.add_taint(machine, IMPAIRED_ZONE)
                if not node["spec"].get("unschedulable"):
                    self._fleet.set_cordon(machine, cordoned=True)
                    machine.cordoned_by_shift = True
