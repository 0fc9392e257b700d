"""The product's core, driven as the probe and the round drive it, with a modelled pool for the cluster and EC2."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from benchmarks.replay.pool import Pool, Server
from gpu_backstop.core.alerts import notices
from gpu_backstop.core.fleet.model import NODEPOOL, Condition, Instance, InstanceState, Machine, Node, NodeClaim
from gpu_backstop.core.fleet.ownership import owner_tags
from gpu_backstop.core.health.clocks import ScanTimes
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import NodeCounts, Snapshot, observe_all
from gpu_backstop.core.policy import ALARM_LEAD, Policy
from gpu_backstop.core.removal import incidents
from gpu_backstop.core.removal.brakes import Breaker
from gpu_backstop.core.removal.eligibility import is_overdue, longest_failure
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.plan import newly_ended, plan_round
from gpu_backstop.core.removal.steps import Removal, drain_deadline, next_step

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
        self._records: dict[str, MachineRecord] = {}
        self._removals: dict[str, Removal] = {}
        self._incident = Incident()
        self._told = notices.NoticeHistory(installed=True)

    def act(self, pool: Pool, now: int) -> Iterable[int]:
        at = _time(now)
        snapshot = self._look(pool)
        self._probe(pool, snapshot, at)
        if self._incident.due_at and self._incident.due_at <= at:
            self._round(pool, snapshot, at)
        # With no failed node, no record and no incident, a probe changes nothing: only such minutes are skipped.
        return [now + 1] if self._records or self._incident.holder else []

    def _look(self, pool: Pool) -> Snapshot:
        """As in the product, healthy nodes that have no record are only counted."""
        removing = [key for key, removal in self._removals.items() if not removal.ended]
        keys = dict.fromkeys((*pool.failed, *self._records, *removing))
        machines = {key: _machine(pool, pool.servers[key]) for key in keys}
        return Snapshot(NodeCounts(in_scope=pool.size, pools={_POOL: pool.size}), machines)

    def _probe(self, pool: Pool, snapshot: Snapshot, at: datetime) -> None:
        policy = self._policy
        self._records = observe_all(snapshot, self._records, {}, ScanTimes(at, at - _MINUTE), policy)
        digest, self._told = notices.review(snapshot, self._records, Breaker(), self._told, policy, at)
        if digest:
            pool.mails.append(_minute(at))
            self._records, self._told = notices.after_sending(digest, self._records, self._told, at)
        if longest_failure(self._records.values(), policy, at) >= policy.alert_after - ALARM_LEAD:
            due = incidents.first_due(self._records.values(), at, policy, at)
            self._incident = incidents.claim(self._incident, "execution", due, at)

    def _round(self, pool: Pool, snapshot: Snapshot, at: datetime) -> None:
        policy = self._policy
        if not self._incident.opened_at and not any(is_overdue(r, policy, at) for r in self._records.values()):
            self._incident = incidents.release(self._incident)
            return
        self._incident = incidents.open_(self._incident)
        self._removals |= newly_ended(self._removals, snapshot, at)
        plan = plan_round(snapshot, self._records, self._removals, self._incident, policy, at)
        for record in plan.due:
            self._remove(pool, snapshot.machines[record.key], record, at)
        pool.mails.append(_minute(at))
        self._incident = incidents.mailed(incidents.await_mail(self._incident, (), closing=plan.clean), policy, at)
        if plan.clean:
            self._removals = {}

    def _remove(self, pool: Pool, machine: Machine, record: MachineRecord, at: datetime) -> None:
        """Karpenter works in this model, so the first rung always stops the instance before the next round."""
        if rung := next_step(machine, record, None, self._policy, at).rung:
            pool.delete(pool.servers[record.key], "gpu-backstop", _minute(at))
            self._removals[record.key] = Removal(
                identity=record.identity,
                incident=self._incident.id or "",
                failed_since=at - record.failed_for(at),
                started=at,
                drain_until=drain_deadline(record, None, self._policy, at),
                rung=rung,
                round=at,
                at=at,
                done=True,
            )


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
