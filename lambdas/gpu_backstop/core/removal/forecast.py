"""The round at which each failed node gets its first step if nothing changes: plan and brakes, played forward.

It errs early. Whatever only a fresh read can show, such as termination protection, is taken not to be there.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpu_backstop.core.fleet.model import Purpose
from gpu_backstop.core.health.clocks import Doubt
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.signs_of_life import SignsOfLife, Verdict
from gpu_backstop.core.removal.brakes import Brakes
from gpu_backstop.core.removal.doubt import Warned
from gpu_backstop.core.removal.eligibility import NEVER, exempt_until, overdue_at
from gpu_backstop.core.removal.incidents import PROBE_PERIOD, Incident, Phase, catch_up
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.core.removal.progress import Removal, continuing
from gpu_backstop.core.removal.steps import BlockedBy, Wait
from gpu_backstop.core.removal.timing import KeptFor, Reason, is_only_mailed

_MOST_ROUNDS = 200
_FOR_GOOD = timedelta(days=3650)  # people write the year 9999 for a hold or a pause with no end


@dataclass(frozen=True, slots=True)
class Due:
    """The two times differ if they depend on how long other nodes' removals keep the incident open."""

    earliest: datetime
    latest: datetime
    reason: Reason  # for the earliest
    is_reboot: bool = False  # its first step is a reboot
    only_if_dead: bool = False  # its `action` is `remove-dead`, and EC2 has not been asked


# A `Removal` has had its first step, and nothing keeps it from its next.
# A `Wait` has no end that can be told.
Forecast = Due | Removal | Wait


def forecast(
    plan: Plan, brakes: Brakes, warned_at: datetime | None = None, stuck: Collection[str] = ()
) -> dict[str, Forecast]:
    """`plan` is as of now. A node that is spared for good has no forecast.

    One that awaits a warning is taken to get it at `warned_at`, or now. No step is expected to work on the `stuck`.
    """
    if warned_at is None:
        plan = replace(plan, records={key: _past_its_relapse(record, plan) for key, record in plan.records.items()})
    warning, far = Warned(warned_at or plan.at, plan.policy.dry_run), plan.at + _FOR_GOOD
    unwarned = (key for key, record in plan.records.items() if plan.awaited_warnings(record))
    unasked = {key for key, record in plan.records.items() if _goes_only_if_dead(record, plan)}
    plan = replace(
        plan,
        warned={**plan.warned, **dict.fromkeys(unwarned, warning)},
        signs={**plan.signs, **dict.fromkeys(unasked, SignsOfLife(Verdict.DEAD, ""))},
    )
    forecasts: dict[str, Forecast] = {}
    involved, pending = {}, {}
    for key, record in plan.records.items():
        time, removal = plan.removal_time(record), continuing(plan.removals.get(key), record)
        if time.due > far:
            continue
        involved[key] = record
        if time.at > far:
            forecasts[key] = Wait(BlockedBy.NOTIFY if time.reason is KeptFor.NOTIFY else BlockedBy.WORKING)
        elif plan.is_stalled(record):
            forecasts[key] = Wait(BlockedBy.PROBE_DEAD)
        elif removal and removal.done and time.at <= plan.at:
            forecasts[key] = removal
        elif blocked_by := _blocking(record, plan, brakes, far):
            forecasts[key] = Wait(blocked_by)
        else:
            pending[key] = record
    incident = Incident() if plan.incident.only_watches else plan.incident
    plan = replace(plan, records=involved, incident=incident, kept_open=False)  # that changes nothing for a node
    plays = [_play(plan, brakes, pending, stuck, removals_work=works) for works in (True, False)]
    late = _play(plan, brakes, pending, stuck, removals_work=False, lag=PROBE_PERIOD) if _may_open_late(plan) else {}
    for key, record in pending.items():
        (earliest, reason), (latest, _) = sorted((play[key] for play in plays), key=lambda step: step[0])
        if key in late and late[key][0] < earliest:
            earliest, reason = max(late[key][0] - PROBE_PERIOD, _lower_bound(record, plan, brakes)), late[key][1]
        forecasts[key] = Due(earliest, latest, reason, plan.is_worth_rebooting(record, earliest), key in unasked)
    return forecasts


def _past_its_relapse(record: MachineRecord, plan: Plan) -> MachineRecord:
    """That doubt may pass with no mail. To suppose one would restart the wait that an earlier warning began."""
    clock = record.clock
    if clock is None or record.key not in plan.warned or plan.awaited_warnings(record).keys() != {Doubt.RELAPSE}:
        return record
    return record.with_clock(clock.without(Doubt.RELAPSE))


def _goes_only_if_dead(record: MachineRecord, plan: Plan) -> bool:
    is_unasked = record.key not in plan.signs and plan.is_only_mailed(record)
    return is_unasked and not is_only_mailed(record, Verdict.DEAD, plan.policy)


def _may_open_late(plan: Plan) -> bool:
    """No alarm announces the end of a hold or a boot. The next probe opens that incident, when more may be due."""
    policy, records = plan.policy, plan.records.values()
    opening = min((overdue_at(record, policy) for record in records), default=NEVER)
    is_ahead = plan.incident.opened_at is None and opening > plan.at
    return is_ahead and any(exempt_until(record, policy) == opening for record in records)


def _play(
    plan: Plan,
    brakes: Brakes,
    pending: dict[str, MachineRecord],
    stuck: Collection[str],
    *,
    removals_work: bool,
    lag: timedelta = timedelta(),
) -> dict[str, tuple[datetime, Reason]]:
    """If `removals_work`, a node is gone by the round after its first step. If not, it gets a step at every round."""
    policy, incident, now = plan.policy, catch_up(plan.incident, plan.policy, plan.at), plan.at
    begun = {r.key for r in plan.due if (one := continuing(plan.removals.get(r.key), r)) and one.done} - {*pending}
    records = {key: record for key, record in plan.records.items() if not (removals_work and key in begun)}
    pending, steps = dict(pending), {}
    for _ in range(_MOST_ROUNDS):
        if not pending:
            break
        if incident.opened_at is None:
            opening = min(max(overdue_at(record, policy), now) for record in records.values()) + lag
            incident = Incident(opened_at=opening, due_at=opening)
        now = max(incident.due_at or now, now)
        # A round that has mailed goes on only with the nodes that it named.
        named = set(incident.backlog if incident.phase is Phase.BACKLOG else records)
        plan = replace(plan, incident=incident, records=dict(records), at=now)
        overdue = _going(plan, brakes, named)
        if removals_work:  # one that works may turn idle by any round, and take others along
            overdue += (r for r in plan.due if r.key in named and plan.removal_time(r).reason is KeptFor.WORKING)
        plan = plan.supposing_steps_on(record for record in overdue if record.key not in stuck)
        for record in _going(plan, brakes, named & pending.keys()):
            steps[pending.pop(record.key).key] = now, plan.removal_time(record).reason
            if removals_work and record.key not in stuck:
                del records[record.key]
        if plan.is_over:
            incident = Incident()
            continue
        # While a node stays due the incident stays open, so rounds in which nothing can happen are skipped.
        stays_open = any(record.key in records for record in plan.due)
        idle_until = min((_lower_bound(record, plan, brakes) for record in pending.values()), default=now)
        after = max(now, idle_until - timedelta.resolution) if stays_open else now
        incident = replace(incident, phase=Phase.WAITING, due_at=incident.next_round_at(policy, after))
    return steps | {key: (_lower_bound(r, plan, brakes), plan.removal_time(r).reason) for key, r in pending.items()}


def _going(plan: Plan, brakes: Brakes, among: Collection[str]) -> list[MachineRecord]:
    return [r for r in plan.next_to_go if r.key in among and not _blocking(r, plan, brakes, plan.at)]


def _blocking(record: MachineRecord, plan: Plan, brakes: Brakes, at: datetime) -> BlockedBy | None:
    started = continuing(plan.removals.get(record.key), record) is not None
    return brakes.blocking(record, Purpose.REMOVAL, plan.policy, at, started=started)


def _lower_bound(record: MachineRecord, plan: Plan, brakes: Brakes) -> datetime:
    """It goes no sooner, whatever becomes of the other nodes."""
    time, paused_until = plan.removal_time(record), brakes.pause.until if brakes.pause else None
    kept_until = time.at if time.is_kept(plan.at) else None
    exempt = exempt_until(record, plan.policy)
    return max(filter(None, (plan.at, kept_until, paused_until, None if exempt == NEVER else exempt)))
