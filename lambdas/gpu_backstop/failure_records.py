"""Keeping the record of each failure that has ended, and reading those of the open incident."""

from collections.abc import Collection
from dataclasses import replace

from gpu_backstop.adapters.items import STORAGE_ERRORS
from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.core.failures.failure import Failure
from gpu_backstop.core.failures.incident import earliest_failure, late_additions
from gpu_backstop.core.ledger_state import LedgerState


def keep(backstop: Backstop, ended: Collection[Failure], waiting: Collection[str] = ()) -> None:
    """If their table refuses them, they wait in the ledger. `waiting` are the ids of those that are there already."""
    try:
        backstop.failures.save(ended)
    except STORAGE_ERRORS:
        logger.exception("the records of failures wait in the ledger")
        backstop.ledger.save_failures(failure for failure in ended if failure.id not in waiting)
    else:
        backstop.ledger.drop_failures(failure for failure in ended if failure.id in waiting)


def with_recorded(backstop: Backstop, state: LedgerState) -> tuple[LedgerState, list[Failure]]:
    """With every ended failure of the open incident; and those of them that are not yet recorded as its own."""
    incident, prices, now = state.incident, backstop.price_book(state), backstop.now()
    if incident.id is None:
        return state, []
    try:
        since = earliest_failure(incident, state.removals.values(), now)
        state = state.with_ended(backstop.failures.that_began(since, now))
    except STORAGE_ERRORS:
        logger.exception("cannot read the records of failures")
        return replace(state, lacks_ended=True), []
    pools = {
        *incident.pools,
        *incident.churned,
        *(churn.pool for churn in state.churns(state.plan(prices.policy, now))),
    }
    additions = late_additions(state.tracker(prices), incident, state.failures(prices, now), pools)
    return state.with_ended(additions), additions
