"""What the backstop remembers about a machine, and how one more look changes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from gpu_backstop.core.fleet.model import InstanceState, Machine, NodeKind, is_accelerated_type
from gpu_backstop.core.health.clocks import Clock, ScanTimes, tick_failing, tick_well
from gpu_backstop.core.health.findings import Fault, faults_of
from gpu_backstop.core.health.holds import Hold, HoldSource, holds_on_instance, holds_on_object, holds_that_outlive
from gpu_backstop.core.policy import Finding, Policy

CHURN_WINDOW = timedelta(hours=3)


@dataclass(frozen=True, slots=True)
class Identity:
    """Who a machine is, as last known. It outlives the Node object."""

    key: str
    name: str = ""
    instance_id: str | None = None
    claim_name: str | None = None
    kind: NodeKind = NodeKind.PLAIN
    instance_type: str = ""
    pool: str = ""
    group: str = ""  # its Auto Scaling group
    zone: str = ""
    ami: str = ""
    started: datetime | None = None
    reserved: bool = False
    spot: bool = False
    node_uid: str = ""


@dataclass(frozen=True, slots=True)
class Quarantine:
    """It stands until a person readmits the node: the monitoring agent forgets faults when it restarts."""

    identity: Identity
    at: datetime
    evidence: str
    receipt: str | None = None


@dataclass(frozen=True, slots=True)
class MachineRecord:
    identity: Identity
    fault: Fault | None = None  # the one that applies now
    clocks: Mapping[Finding, Clock] = field(default_factory=dict)
    holds: tuple[Hold, ...] = ()
    flaws: tuple[str, ...] = ()
    stopped: bool = False
    quarantined: bool = False
    rebooting_since: datetime | None = None
    never_well: bool = False  # since its launch, it has never been healthy for `recovery`
    lost: bool = False  # it went while failed and never well; remembered only to count churn

    @property
    def key(self) -> str:
        return self.identity.key

    @property
    def finding(self) -> Finding | None:
        return self.fault.finding if self.fault else None

    @property
    def clock(self) -> Clock | None:
        return self.clocks[self.fault.finding] if self.fault else None

    def failed_for(self, now: datetime) -> timedelta:
        return self.clock.elapsed(now) if self.clock else timedelta()

    def is_held(self, now: datetime) -> bool:
        return any(hold.is_active(now) for hold in self.holds)


def observe(
    machine: Machine, before: MachineRecord | None, quarantine: Quarantine | None, times: ScanTimes, policy: Policy
) -> MachineRecord | None:
    """The record after one more look at `machine`; None if there is nothing to remember."""
    if machine.has_ended or (before and before.lost and machine.instance is None):
        return _remember_loss(before, times.now)
    if before and before.lost:
        before = None  # EC2 is eventually consistent, and had not heard of it yet
    identity = _identify(machine, before.identity if before else Identity(machine.key))
    stopped = machine.state is InstanceState.STOPPED if machine.instance else bool(before and before.stopped)
    if machine.node is None and before and before.finding is Finding.SUSPECT and not _is_watched(identity, policy):
        return None  # it was only ever in scope because its Node could not be read
    faults = _faults(machine, before, quarantine, times)
    running_on = before.clocks if before and not _was_started(before, machine) else {}
    clocks = _tick(running_on, faults, machine, identity, times, policy)
    record = MachineRecord(
        identity=identity,
        fault=next((faults[finding] for finding in Finding if finding in faults), None),
        clocks=clocks,
        holds=holds_of(machine, before, policy),
        flaws=machine.node.flaws if machine.node else (),
        stopped=stopped,
        quarantined=quarantine is not None,
        rebooting_since=_rebooting_since(machine, before, times.now),
        never_well=before.never_well and bool(clocks) if before else _failed_at_birth(identity, clocks, policy),
    )
    exists = machine.node is not None or identity.instance_id is not None  # a stopped instance may be started again
    return record if clocks or (exists and remembers_holds(policy) and record.is_held(times.now)) else None


def remembers_holds(policy: Policy) -> bool:
    """Whether a node could be removed after its Node vanished while Ready. If so, its hold must not vanish too."""
    return any(finding is not Finding.DOWN for finding in policy.remove)


def _is_watched(identity: Identity, policy: Policy) -> bool:
    return policy.scope == "all" or is_accelerated_type(identity.instance_type)


def _remember_loss(before: MachineRecord | None, now: datetime) -> MachineRecord | None:
    if not before or not before.identity.started or now - before.identity.started > CHURN_WINDOW:
        return None
    return MachineRecord(before.identity, lost=True) if before.lost or (before.fault and before.never_well) else None


def _identify(machine: Machine, known: Identity) -> Identity:
    if node := machine.node:
        known = replace(
            known,
            name=node.name,
            node_uid=node.uid,
            instance_id=node.instance_id,
            claim_name=node.claim_name or known.claim_name,
            kind=node.kind,
            instance_type=node.instance_type or known.instance_type,
            pool=node.pool or known.pool,
            zone=node.zone or known.zone,
            started=known.started or node.created,
            spot=node.labels.get("karpenter.sh/capacity-type") == "spot" or known.spot,
            reserved=node.labels.get("karpenter.sh/capacity-type") == "reserved" or known.reserved,
        )
    if instance := machine.instance:
        known = replace(
            known,
            name=known.name or instance.hostname or instance.id,
            instance_id=instance.id,
            kind=instance.kind if instance.managed or not known.name else known.kind,
            instance_type=instance.type or known.instance_type,
            pool=known.pool or instance.pool,
            group=instance.group,
            zone=known.zone or instance.zone,
            ami=instance.ami,
            started=instance.launched or known.started,
            spot=instance.spot,
            reserved=instance.reserved,
        )
    return replace(known, claim_name=machine.claim.name) if machine.claim else known


def _faults(
    machine: Machine, before: MachineRecord | None, quarantine: Quarantine | None, times: ScanTimes
) -> dict[Finding, Fault]:
    """The first evidence for each finding."""
    if machine.node is None:
        fault = _fault_without_node(machine, before, times)
        return {fault.finding: fault} if fault else {}
    faults: dict[Finding, Fault] = {}
    for fault in faults_of(machine.node, machine.claim):
        faults.setdefault(fault.finding, fault)
    if quarantine and machine.node.is_ready:
        faults.setdefault(Finding.DEGRADED, Fault(Finding.DEGRADED, quarantine.evidence, since=quarantine.at))
    return faults


def _fault_without_node(machine: Machine, before: MachineRecord | None, times: ScanTimes) -> Fault | None:
    has_instance = machine.instance is not None or (before is not None and before.identity.instance_id is not None)
    if not has_instance or not machine.may_be_running:
        return None
    if before and before.finding is Finding.DOWN:
        return Fault(Finding.DOWN, "its Node was deleted while NotReady, and the instance runs on")
    launched = machine.instance.launched if machine.instance else None
    # An older instance had a Node at the last look, and when it lost it is unknown.
    since = launched if launched and launched >= times.previous else None
    return Fault(Finding.UNJOINED, "the instance runs and has no Node", since=since)


def _was_started(before: MachineRecord, machine: Machine) -> bool:
    if machine.instance is None or machine.instance.state is not InstanceState.RUNNING:
        return False
    launched, known = machine.instance.launched, before.identity.started
    return before.stopped or bool(launched and known and launched > known)


def _tick(
    clocks: Mapping[Finding, Clock],
    faults: Mapping[Finding, Fault],
    machine: Machine,
    identity: Identity,
    times: ScanTimes,
    policy: Policy,
) -> dict[Finding, Clock]:
    ticked = {}
    for finding, fault in faults.items():
        reported = max(fault.since, identity.started) if fault.since and identity.started else fault.since
        ticked[finding] = tick_failing(clocks.get(finding), reported, times, policy.recovery)
    ready = machine.node.conditions.get("Ready") if machine.node else None
    for finding in clocks.keys() - faults.keys():
        reported = ready.since if ready and finding is Finding.DOWN else None
        if clock := tick_well(clocks[finding], reported, times, policy.recovery):
            ticked[finding] = clock
    return ticked


def holds_of(machine: Machine, before: MachineRecord | None, policy: Policy) -> tuple[Hold, ...]:
    """What cannot be read now stands as it was last seen."""
    known = before.holds if before else ()
    if machine.node and machine.node.legible:
        holds = [*holds_on_object(machine.node.labels, machine.node.annotations, policy.exclude)]
        if before and before.clocks:  # once it has recovered, it starts afresh
            is_new = machine.node.uid != before.identity.node_uid
            holds += holds_that_outlive((hold for hold in known if is_new or hold.outlived), machine.node.annotations)
    else:
        holds = [*holds_that_outlive(known, {})]
        holds += (hold for hold in known if hold.source is HoldSource.EXCLUDE and hold.value in policy.exclude)
        if machine.claim:
            holds += holds_on_object(machine.claim.labels, machine.claim.annotations, policy.exclude)
    if machine.instance:
        holds += holds_on_instance(machine.instance.tags)
    else:
        holds += (hold for hold in known if hold.source is HoldSource.TAG)
    return tuple(dict.fromkeys(holds))


def _rebooting_since(machine: Machine, before: MachineRecord | None, now: datetime) -> datetime | None:
    rebooting = machine.claim.conditions.get("Rebooting") if machine.claim else None
    if rebooting is None or rebooting.status != "True":
        return None
    if rebooting.since and rebooting.since <= now:
        return rebooting.since
    return before.rebooting_since or now if before else now


def _failed_at_birth(identity: Identity, clocks: Mapping[Finding, Clock], policy: Policy) -> bool:
    started = identity.started
    return started is not None and any(clock.since - started < policy.recovery for clock in clocks.values())
