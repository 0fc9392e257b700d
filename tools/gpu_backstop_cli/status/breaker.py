"""The breaker, for people and for scripts."""

from datetime import datetime

from gpu_backstop.core.durations import format_duration
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.policy import BreakerPolicy
from gpu_backstop.core.removal.brakes import breaker_limit
from gpu_backstop.core.wording import count
from gpu_backstop_cli.output import stamp, utc


def breaker_json(state: LedgerState, policy: BreakerPolicy, now: datetime) -> dict[str, object]:
    breaker, reset = state.breaker, state.reset
    return {
        "enabled": policy.enabled,
        "tripped": breaker.tripped_at is not None,
        "tripped_at": stamp(breaker.tripped_at),
        "limit": _limit(state, policy),
        "window_minutes": int(policy.window.total_seconds() // 60),
        "guards": policy.guards,
        "counted": [
            {"machine": key, "action": action.what, "at": stamp(action.at)}
            for key, action in (breaker.actions if breaker.tripped_at else breaker.counted(policy, now)).items()
        ],
        "last_reset": {"by": reset.by, "at": reset.at, "trip": reset.trip} if reset else None,
    }


def describe_breaker(state: LedgerState, policy: BreakerPolicy, now: datetime) -> list[str]:
    breaker, reset = state.breaker, state.reset
    limit = f"{count(_limit(state, policy), 'node')} in {format_duration(policy.window)}"
    if not policy.enabled:
        lines = ["The breaker is off."]
    elif breaker.tripped_at:
        lines = [
            f"The breaker tripped at {utc(breaker.tripped_at, now)}, at its limit of {limit}.",
            "It starts nothing that it guards until: gpu-backstop breaker reset",
        ]
    else:
        lines = [f"The breaker is not tripped: {len(breaker.counted(policy, now))} counted, of a limit of {limit}."]
    return [*lines, f"Last reset at {reset.at} by {reset.by}."] if reset else lines


def _limit(state: LedgerState, policy: BreakerPolicy) -> int:
    return state.breaker.limit if state.breaker.tripped_at else breaker_limit(policy, state.probe.in_scope)
