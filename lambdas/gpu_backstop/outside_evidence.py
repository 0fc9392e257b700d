"""What AWS says of machines, besides EC2's listing. A source that fails is unknown, and stops nothing."""

from collections.abc import Mapping
from dataclasses import replace

from gpu_backstop.adapters.aws import AWS_ERRORS, error_message
from gpu_backstop.adapters.ec2 import Ec2Error
from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.core.fleet.model import Impairment, InstanceState, Machine
from gpu_backstop.core.health.findings import is_from_ec2
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.signs_of_life import SignsOfLife, Verdict, judge
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.ledger_state import LedgerState


def find_impairments(backstop: Backstop) -> dict[str, Impairment] | None:
    """One call serves the whole cluster. None if it fails."""
    try:
        return backstop.instances.impairments()
    except Ec2Error as error:
        logger.warning("cannot read the performance check", why=str(error))
        return None


def with_impairments(
    backstop: Backstop, snapshot: Snapshot, found: Mapping[str, Impairment] | None, records: Mapping[str, MachineRecord]
) -> Snapshot:
    """One listing that lacks an instance proves nothing, so a fault that has left it is asked for by id."""
    running = (key for key, machine in snapshot.machines.items() if machine.state is InstanceState.RUNNING)
    missing = [
        key for key in running if key in records and is_from_ec2(records[key].fault) and key not in (found or ())
    ]
    try:
        found = {**found, **backstop.instances.impairments(missing)} if found is not None and missing else found
    except Ec2Error:
        found = None
    machines = {
        key: replace(machine, impairment=(found or {}).get(key), impairment_unknown=found is None)
        for key, machine in snapshot.machines.items()
    }
    return replace(
        snapshot, machines=machines, unread=snapshot.unread + (("the performance check",) if found is None else ())
    )


def with_placement(backstop: Backstop, snapshot: Snapshot) -> Snapshot:
    """Add zonal shifts and Auto Scaling's lifecycle states. With no failed machine, nothing is asked."""
    running = [m.instance for m in snapshot.machines.values() if m.instance and m.state is InstanceState.RUNNING]
    if not running:
        return snapshot
    zones = states = None
    try:
        zones = backstop.zonal_shifts.away_from()
    except AWS_ERRORS as error:
        logger.warning("cannot read zonal shifts", why=error_message(error))
    try:
        states = backstop.groups.lifecycle_states([instance.id for instance in running if instance.group])
    except AWS_ERRORS as error:
        logger.warning("cannot read Auto Scaling", why=error_message(error))

    def placed(machine: Machine) -> Machine:
        if machine.instance is None or machine.state is not InstanceState.RUNNING:
            return machine
        return replace(
            machine,
            zone_shifted=None if zones is None else machine.instance.zone_id in zones,
            lifecycle_state=None if states is None else states.get(machine.key, ""),
        )

    unread = tuple(name for name, found in (("zonal shifts", zones), ("Auto Scaling", states)) if found is None)
    return replace(snapshot, machines={key: placed(one) for key, one in snapshot.machines.items()}, unread=unread)


def with_signs_of_life(backstop: Backstop, state: LedgerState) -> LedgerState:
    """For failed nodes only: CloudWatch bills for each series that is read."""
    ids = {record.key for record in state.failed if record.identity.instance_id and not record.stopped}
    if not ids:
        return state
    now, impaired, power, unread = backstop.now(), {}, {}, []
    no_power = "EC2 has published no recent GPU power for it"
    try:
        impaired = backstop.instances.impaired_checks(ids)
    except Ec2Error as error:
        logger.warning("cannot read status checks", why=str(error))
        unread.append("status checks")
    try:
        power = backstop.metrics.gpu_power({key for key in ids if not impaired.get(key)}, now)
    except AWS_ERRORS as error:
        no_power = f"GPU power cannot be read ({error_message(error)})"
        unread.append("GPU power")
    were_working = set(state.incident.working if "GPU power" in unread else ())

    def judged(record: MachineRecord) -> MachineRecord:
        if record.key not in ids or record.clock is None:
            return record
        checks, threshold = impaired.get(record.key, ()), record.rule(backstop.policy).working_above
        signs = judge(checks, power.get(record.key, no_power), record.clock.first_failed, threshold, now)
        if signs.verdict is Verdict.UNKNOWN and record.key in were_working:
            signs = SignsOfLife(Verdict.WORKING, f"it was at the last reading, and now {no_power}")
        return replace(record, signs=replace(signs, unread=tuple(unread)))

    return replace(state, records={key: judged(record) for key, record in state.records.items()})
