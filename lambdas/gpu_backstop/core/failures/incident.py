"""The failures of one incident."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_backstop.core.failures.failure import Ending, Failure
from gpu_backstop.core.failures.tracking import Tracker
from gpu_backstop.core.health.losses import CHURN_WINDOW
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.progress import Removal

_MARGIN = timedelta(days=1)  # for the launches that made a pool churn, and for nodes that no round saw


def earliest_failure(incident: Incident, removals: Iterable[Removal], now: datetime) -> datetime:
    """None of its failures began before then."""
    times = (incident.failed_since, incident.opened_at, *(removal.failed_since for removal in removals))
    return min(filter(None, times), default=now) - _MARGIN


def taken_by_others(failures: Iterable[Failure], incident: Incident) -> list[Failure]:
    """Its own that ended with no removal of ours, and any node that had worked and went while it was open."""

    def is_its_own(failure: Failure) -> bool:
        went_meanwhile = failure.until >= (incident.opened_at or failure.until)
        return incident.id in failure.incidents or (went_meanwhile and not failure.never_worked)

    return [one for one in failures if one.outcome in (Ending.REPAIRED, Ending.GONE) and is_its_own(one)]


def late_additions(
    tracker: Tracker, incident: Incident, known: Collection[Failure], pools: Collection[str]
) -> list[Failure]:
    """What only a round can tell is the incident's. `pools` are those that churn, or have had a node due."""
    if incident.opened_at is None or incident.id is None:
        return []
    failed_launches = [
        replace(failure, incidents=(incident.id,))
        for failure in known
        if failure.outcome and failure.never_worked and not failure.incidents and failure.pool in pools
        if failure.until >= incident.opened_at - CHURN_WINDOW
    ]
    certain = (failure for failure in known if not failure.is_suspect)
    latest = {failure.machine: failure.until for failure in sorted(certain, key=lambda failure: failure.until)}
    unrecorded = [
        tracker.of_removal(removal, removal.ended)
        for key, removal in tracker.receipts.removals.items()
        if removal.ended and removal.incident == incident.id
        if latest.get(key, removal.failed_since) <= removal.failed_since
    ]
    return [*failed_launches, *unrecorded]
