"""The product's core, driven as the probe and the round drive it, with a modelled pool for the cluster and EC2."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from benchmarks.replay.pool import Pool, Server
from gpu_backstop.core.alerts import notices
from gpu_backstop.core.fleet.model import NODEPOOL, Condition, Instance, InstanceState, Machine, Node, NodeClaim
from gpu_backstop.core.fleet.ownership import owner_tags
from gpu_backstop.core.health.snapshot import NodeCounts, Snapshot
from gpu_backstop.core.ledger_state import LedgerState, ProbeState
from gpu_backstop.core.policy import ALARM_LEAD, Policy
from gpu_backstop.core.removal import incidents
from gpu_backstop.core.removal.decision import decide
from gpu_backstop.core.removal.eligibility import longest_failure
from gpu_backstop.core.removal.progress import newly_ended, removal_record_for
from gpu_backstop.core.removal.steps import Act

CLUSTER = "replay"

_MINUTE = timedelta(minutes=1)
_DAY_ZERO = datetime(2024, 3, 30, tzinfo=UTC)
_POOL = "gpu"
_LABELS = {NODEPOOL: _POOL, "node.kubernetes.io/instance-type": "p5.48xlarge"}
_TAGS = owner_tags(CLUSTER)


class Backstop:
    """No brake is on, and the default breaker does not count on-demand nodes that are `down`."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._state = LedgerState(ProbeState(told=notices.NoticeHistory(installed=True)))

    def act(self, pool: Pool, now: int) -> Iterable[int]:
        at = _time(now)
        machines = {key: _machine(pool, pool.servers[key]) for key in sorted({*pool.failed, *self._state.known})}
        snapshot = Snapshot(NodeCounts(in_scope=pool.size, pools={_POOL: pool.size}), machines)
        self._probe(pool, snapshot, at)
        if self._state.incident.due_at and self._state.incident.due_at <= at:
            self._round(pool, snapshot, at)
        # With no failed node, no record and no incident, a probe changes nothing: only such minutes are skipped.
        return [now + 1] if self._state.records or self._state.incident.holder else []

    def _probe(self, pool: Pool, snapshot: Snapshot, at: datetime) -> None:
        policy, state = self._policy, self._state
        state = replace(state, probe=replace(state.probe, last_seen=at - _MINUTE)).after_scan(snapshot, policy, at)
        records, incident = state.records, state.incident
        plan = state.plan(policy, at)
        digest, told = notices.review(plan, state.churns(plan), state.brakes, state.probe.told)
        if digest:
            pool.mails.append(_minute(at))
            records, told = notices.after_sending(digest, records, told, at)
        if longest_failure(records.values(), policy, at) >= policy.alert_after - ALARM_LEAD:
            incident = incidents.claim(
                incident, "execution", incidents.first_due(records.values(), at, policy, at), policy, at
            )
        self._state = replace(state, probe=replace(state.probe, told=told), records=records, incident=incident)

    def _round(self, pool: Pool, snapshot: Snapshot, at: datetime) -> None:
        policy, state = self._policy, self._state
        incident = incidents.open_if_overdue(state.incident, state.failed, policy, at)
        removals = {**state.removals, **newly_ended(state.removals, snapshot, at)}
        if incident.opened_at:
            plan = replace(state, incident=incident, removals=dict(removals)).plan(policy, at)
            for record in plan.due:
                machine = snapshot.machines[record.key]
                step = decide(machine, record, removals.get(record.key), state.brakes, plan, at)
                if isinstance(step, Act):  # Karpenter works in this model, so the first step is the only one
                    pool.delete(pool.servers[record.key], "gpu-backstop", _minute(at))
                    removal = removal_record_for(step.action, machine, record, None, incident, policy, at)
                    removals[record.key] = replace(removal, done=True)
            pool.mails.append(_minute(at))
            incident = incidents.mailed(incidents.await_mail(incident, (), closing=plan.is_over), policy, at)
        self._state = replace(state, incident=incident, removals=removals if incident.opened_at else {})


def _machine(pool: Pool, server: Server) -> Machine:
    key, launched = server.id, _time(server.launched)
    if server.stopped is not None:
        return Machine(
            key, instance=Instance(key, InstanceState.GONE, launched=launched, stopped=_time(server.stopped))
        )
    ready = Condition("Unknown" if key in pool.failed else "True", since=_time(server.since))
    deleted = None if server.deleted is None else _time(server.deleted)
    return Machine(
        key,
        Node(key, key, created=launched, instance_id=key, labels=_LABELS, conditions={"Ready": ready}),
        NodeClaim(key, key, instance_id=key, deleting_since=deleted, terminate_at=deleted),
        Instance(key, InstanceState.RUNNING, launched=launched, tags=_TAGS),
    )


def _time(minute: int) -> datetime:
    return _DAY_ZERO + minute * _MINUTE


def _minute(time: datetime) -> int:
    return (time - _DAY_ZERO) // _MINUTE
