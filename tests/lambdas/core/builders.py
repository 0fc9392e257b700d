"""Machines for the core's tests. Times are minutes from the moment the trouble starts."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from msgspec import structs

from gpu_backstop.core.fleet.model import (
    Accelerators,
    Condition,
    Event,
    Instance,
    InstanceState,
    Machine,
    Node,
    NodeClaim,
    RepairEvents,
)
from gpu_backstop.core.health.clocks import Doubt, ScanTimes
from gpu_backstop.core.health.observation import observe
from gpu_backstop.core.health.snapshot import assemble, filter_nodes, observe_all
from gpu_backstop.core.ledger_state import LedgerState, ProbeState
from gpu_backstop.core.policy import Finding, Policy
from gpu_backstop.core.removal.progress import Removal
from gpu_backstop.core.scanning import after_scan

START = datetime(2026, 12, 9, 2, 14, tzinfo=UTC)
A_DAY_AGO = -24 * 60


def minutes(amount):
    return timedelta(minutes=amount)


def at(minute):
    return START + minutes(minute)


def policy(**settings):
    return Policy(cluster="prod", **settings)


def instance_id(number):
    return f"i-{0x0A1B2C3D4E5F60000 + number:017x}"


def condition(status, since=0, reason="", message=""):
    return Condition(status, reason, message, None if since is None else at(since))


def node(number=1, ready="True", since=0, *, pool="gpu", type="p5.48xlarge", zone="us-east-1a", gpus=(8, 8), **fields):
    labels = {"node.kubernetes.io/instance-type": type, "topology.kubernetes.io/zone": zone}
    if pool:
        labels |= {"karpenter.sh/nodepool": pool, "karpenter.sh/initialized": "true"}
    reason = {"Unknown": "NodeStatusUnknown", "False": "KubeletNotReady"}.get(ready, "")
    conditions = {"Ready": condition(ready, since, reason)} if ready else {}
    return Node(
        **{
            "name": f"{pool or 'plain'}-{number}",
            "uid": f"uid-{number}",
            "created": at(A_DAY_AGO),
            "instance_id": instance_id(number),
            "accelerators": {"nvidia.com/gpu": Accelerators(*gpus)} if gpus else {},
            **fields,
            "labels": labels | fields.get("labels", {}),
            "conditions": conditions | fields.get("conditions", {}),
        }
    )


def cpu_node(number, ready="True", **fields):
    return node(number, ready, pool="cpu", type="m6i.large", gpus=None, **fields)


def gpu_fault(reason="NvidiaXID79Error", message="", since=0):
    return {"AcceleratedHardwareReady": condition("False", since, reason, message)}


def instance(number=1, state=InstanceState.RUNNING, launched=A_DAY_AGO, **fields):
    defaults = {"zone": "us-east-1a", "ami": "ami-0123abcd", "tags": {"kubernetes.io/cluster/prod": "owned"}}
    return Instance(instance_id(number), state, launched=at(launched), **defaults | fields)


def claim(number=1, deleted=None, terminate_at=None, **fields):
    return NodeClaim(
        f"claim-{number}",
        f"claim-uid-{number}",
        instance_id=instance_id(number),
        deleting_since=None if deleted is None else at(deleted),
        terminate_at=None if terminate_at is None else at(terminate_at),
        **fields,
    )


def machine(number=1, ready="Unknown", since=0, **fields):
    """A Karpenter machine, silent unless `ready` says otherwise."""
    return Machine(instance_id(number), node(number, ready, since, **fields), claim(number), instance(number))


def degraded(number=1, **fault):
    return machine(number, "True", A_DAY_AGO, conditions=gpu_fault(**fault))


def changed(value, **fields):
    return (structs.replace if isinstance(value, Node) else replace)(value, **fields)


def watch(*spells, until, settings=None, quarantine=None):
    """The record after a probe each minute. A spell is `(minute, machine)`; a machine of None is blindness."""
    record, last, upcoming = None, at(spells[0][0] - 1), dict(spells)
    seen = None
    for minute in range(spells[0][0], until + 1):
        seen = upcoming.get(minute, seen)
        if seen:
            record, last = (
                observe(seen, record, quarantine, ScanTimes(at(minute), last), settings or policy()),
                at(minute),
            )
    return record


def scan(machines, now, settings=None, *, records=None, last=-1, ec2_error=None):
    """The snapshot and records that one look at `machines` gives, the look before having been at `last`."""
    settings, records = settings or policy(), records or {}
    listing = filter_nodes([m.node for m in machines if m.node], records, settings)
    snapshot = assemble(
        listing,
        records,
        [m.key for m in machines if m.node is None],
        [m.claim for m in machines if m.claim],
        [m.instance for m in machines if m.instance],
        ec2_error,
    )
    return snapshot, observe_all(snapshot, records, {}, ScanTimes(at(now), at(last)), settings)


def removal(rung, minute=45, drain_until=None, done=True, finding=Finding.DOWN):
    return Removal(
        identity=watch((0, machine()), until=0).identity,
        incident="20261209-0259",
        failed_since=at(0),
        started=at(minute),
        drain_until=at(drain_until or minute),
        rung=rung,
        round=at(minute),
        at=at(minute),
        done=done,
        was_overdue=minute >= 45,
        finding=finding,
    )


def ledger(machines, now, settings=None, *, removals=(), ec2_error=None, **stored):
    """The snapshot, and the ledger after one look at `machines`, by a probe that has been watching since minute -1."""
    snapshot, _ = scan(machines, now, settings, ec2_error=ec2_error)
    before = LedgerState(ProbeState(last_seen=at(-1)), removals={r.identity.key: r for r in removals}, **stored)
    state = after_scan(before, snapshot, settings or policy(), at(now))
    return snapshot, replace(state, records={key: _without_the_gap(one) for key, one in state.records.items()})


def _without_the_gap(record):
    def seen(clock):
        return replace(clock, doubts={doubt: since for doubt, since in clock.doubts.items() if doubt is not Doubt.GAP})

    clocks = {finding: seen(clock) for finding, clock in record.clocks.items()}
    return replace(record, clocks=clocks, was_ready=record.was_ready or not record.never_well)


def probed(state, machines, minute, settings=None):
    """The ledger after one more probe."""
    snapshot, _ = scan(machines, minute, settings, records=state.records)
    return after_scan(state, snapshot, settings or policy(), at(minute))


def repair_blocked(times):
    return RepairEvents({("Node", name): Event(time) for name, time in (times or {}).items()})


def plain(number, **fields):
    return changed(machine(number, pool="", **fields), claim=None)


def deleted(number, minute=45):
    return changed(machine(number), claim=claim(number, minute, minute))
