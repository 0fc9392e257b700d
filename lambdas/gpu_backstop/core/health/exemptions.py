"""The reasons to spare a failed node, and those of them that AWS or Karpenter must be asked about."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from gpu_backstop.core.fleet.model import InstanceState, Machine
from gpu_backstop.core.health.holds import Hold
from gpu_backstop.core.health.maintenance import is_set_aside

# Karpenter's own limits for a reboot: 5 minutes to drain, 5 to issue it, 20 to come back.
REBOOT_GRACE = timedelta(minutes=30)


class SpareReason(StrEnum):
    NOT_EC2 = "not-ec2"
    UNIDENTIFIED = "unidentified"
    STOPPED = "stopped"
    HELD = "held"
    LABELS_UNKNOWN = "labels-unknown"  # so `exclude` may match it
    ZONAL_SHIFT = "zonal-shift"
    SET_ASIDE = "set-aside"  # in a warm pool, or in Standby
    BOOTING = "booting"
    REBOOTING = "rebooting"
    FINDING = "finding"  # it is not one of those in `remove`
    UNKNOWN_FAULT = "unknown-fault"  # an agent reports something that is not known to need repair


@dataclass(frozen=True, slots=True)
class Exemption:
    reason: SpareReason
    until: datetime | None = None
    hold: Hold | None = None
    detail: str = ""

    def is_active(self, now: datetime) -> bool:
        return self.until is None or now < self.until


class Reporter(StrEnum):
    """What reports an exemption. Each can fail to be read while the others answer."""

    EC2 = "ec2"
    ARC = "arc"
    TAINTS = "taints"
    AUTO_SCALING = "auto-scaling"
    NODECLAIM = "nodeclaim"


def reported_exemptions(
    machine: Machine, known: Mapping[Reporter, Exemption], now: datetime
) -> dict[Reporter, Exemption]:
    """What cannot be read now stands as it was last seen."""
    shifted = Exemption(SpareReason.ZONAL_SHIFT)
    read: dict[Reporter, Exemption | None] = {Reporter.TAINTS: shifted if machine.zone_tainted else None}
    if machine.instance:
        read[Reporter.EC2] = Exemption(SpareReason.STOPPED) if machine.state is InstanceState.STOPPED else None
    if machine.zone_shifted is not None:
        read[Reporter.ARC] = shifted if machine.zone_shifted else None
    if (state := machine.lifecycle_state) is not None:
        read[Reporter.AUTO_SCALING] = Exemption(SpareReason.SET_ASIDE, detail=state) if is_set_aside(state) else None
    if not machine.claim_unknown:
        read[Reporter.NODECLAIM] = _karpenters_reboot(machine, known.get(Reporter.NODECLAIM), now)
    return {reporter: exemption for reporter, exemption in {**known, **read}.items() if exemption}


def _karpenters_reboot(machine: Machine, known: Exemption | None, now: datetime) -> Exemption | None:
    rebooting = machine.claim.conditions.get("Rebooting") if machine.claim else None
    if rebooting is None or rebooting.status != "True":
        return None
    if rebooting.since and rebooting.since <= now:
        return Exemption(SpareReason.REBOOTING, rebooting.since + REBOOT_GRACE)
    return known or Exemption(SpareReason.REBOOTING, now + REBOOT_GRACE)
