"""The figures that dashboards show. One that is not known is left out: a gap is honest, and a zero is not."""

from collections.abc import Collection
from datetime import datetime

from gpu_backstop.core.costs.pricing import PriceBook
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.policy import Policy
from gpu_backstop.resource_names import Metric


def of_the_backstop(state: LedgerState, policy: Policy, now: datetime, *, is_blind: bool) -> dict[Metric, float]:
    """These need no sight of the cluster."""
    return {
        Metric.BLIND: is_blind,
        Metric.PAUSED: state.brakes.is_paused(now),
        Metric.DRY_RUN: policy.dry_run,
        Metric.CAPPED_POOLS: sum(cap.is_active for cap in state.caps.values()),
    }


def of_failed_nodes(
    failed: Collection[MachineRecord], prices: PriceBook, now: datetime, *, is_blind: bool
) -> dict[Metric, float]:
    """Blind to EC2 or NodeClaims, a probe can still show that nodes have failed, but not that none has."""
    bill = prices.bill_for(failed, now)
    figures: dict[Metric, float] = {Metric.FAILED_NODES: len(failed)}
    if not bill.unpriced:
        figures[Metric.FAILED_USD_PER_HOUR] = bill.usd_per_hour + bill.idle_usd_per_hour
    return {metric: value for metric, value in figures.items() if value or not is_blind}
