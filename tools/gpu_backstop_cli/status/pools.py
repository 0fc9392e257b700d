"""The pools that churn or are capped."""

from collections.abc import Sequence
from datetime import datetime

from gpu_backstop.core.costs.pricing import PriceBook
from gpu_backstop.core.mail.pools import describe_cap, describe_loop, describe_next_trial, headline
from gpu_backstop.core.pools.caps import Cap, CapState
from gpu_backstop.core.pools.churn import Churn
from gpu_backstop_cli.output import stamp


def describe_churn(churn: Churn, prices: PriceBook, now: datetime) -> list[str]:
    lines = [f"{headline(churn)}.", *describe_loop(churn, prices, now)]
    if churn.cap and churn.is_capped:
        has_trials = churn.is_to_be_capped(prices.policy) and not prices.policy.dry_run
        then = describe_next_trial(churn, churn.cap, now) if has_trials else "With these settings it stays so."
        lines += [describe_cap(churn.cap, now), then, "`gpu-backstop uncap` lifts it now."]
    return lines


def pools_json(churns: Sequence[Churn]) -> dict[str, object]:
    return {
        "churning_pools": [churn.pool for churn in churns if churn.failures],
        "caps": [_cap_json(churn.cap) for churn in churns if churn.cap and churn.is_capped],
    }


def _cap_json(cap: Cap) -> dict[str, object]:
    return {
        "pool": cap.pool,
        "target": cap.target,
        "state": cap.state,
        "confirmed": cap.done,
        "limit": cap.limit,
        "value": cap.value and str(cap.value.written),
        "before": cap.before and str(cap.before.written),
        "since": stamp(cap.since),
        "trials": cap.trials,
        "next_trial": stamp(cap.next_trial_at) if cap.state is CapState.CAPPED else None,
    }
