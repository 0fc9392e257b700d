"""The holds on nodes that are healthy, which no mail shows."""

from dataclasses import dataclass
from datetime import datetime

from gpu_backstop.adapters.ec2 import Ec2Error
from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.core.health.holds import HOLD_UNTIL, Hold, HoldSource, holds_on_instance
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail.listing import describe_hold
from gpu_backstop_cli.output import stamp, utc


@dataclass(frozen=True)
class HealthyHolds:
    holds: list[tuple[str, str, Hold]]  # with the node's name and key
    tags_error: str | None

    def as_json(self) -> list[dict[str, object]]:
        return [
            {
                "name": name,
                "machine": key,
                "source": hold.source,
                "until": stamp(hold.until),
                "reason": hold.reason or None,
            }
            for name, key, hold in self.holds
        ]

    def describe(self, now: datetime) -> list[str]:
        lines = [
            f"{name}: {describe_hold(hold, utc(hold.until, now) if hold.until else '')}" for name, _, hold in self.holds
        ]
        return [*lines, f"Holds by EC2 tag are unknown: {self.tags_error}"] if self.tags_error else lines


def healthy_holds(backstop: Backstop, state: LedgerState, now: datetime) -> HealthyHolds:
    """The probe remembers annotations. It reads no healthy node's tags, so those are asked for here."""
    failed = {record.key for record in state.failed}
    found = [
        (record.identity.name, record.key, hold)
        for record in state.records.values()
        for hold in record.holds
        if hold.source not in (HoldSource.TAG, HoldSource.EXCLUDE)
    ]
    tags_error = None
    try:
        tagged = backstop.instances.with_tag(HOLD_UNTIL)
        found += [(one.hostname or one.id, one.id, hold) for one in tagged for hold in holds_on_instance(one.tags)]
    except Ec2Error as error:
        tags_error = str(error)
        logger.warning("cannot read holds by tag", why=tags_error)
    active = [(name, key, hold) for name, key, hold in found if key not in failed and hold.is_active(now)]
    return HealthyHolds(sorted(active, key=lambda entry: entry[:2]), tags_error)
