"""Quarantine: a node with a fault that needs repair is cordoned, and stays so until readmitted."""

from datetime import timedelta

from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.brake_check import BrakeCheck
from gpu_backstop.core.fleet.model import Purpose
from gpu_backstop.core.health.records import MachineRecord, Quarantine
from gpu_backstop.core.removal.brakes import Breaker
from gpu_backstop.core.removal.eligibility import needs_quarantine
from gpu_backstop.receipt_writer import ReceiptDecision, ReceiptWriter
from gpu_backstop.scan import Scan, reread

_BUDGET = timedelta(seconds=20)  # the next probe takes the rest


def enforce_quarantine(backstop: Backstop, scan: Scan) -> Breaker:
    """Returns the breaker as it stands afterwards."""
    policy, machines = backstop.policy, scan.snapshot.machines
    for key in scan.state.quarantines:
        if key in machines and machines[key].has_ended:
            backstop.ledger.drop_quarantine(key)
    brakes = BrakeCheck(backstop, scan.state, Purpose.QUARANTINE, will_mail=False)
    if not policy.quarantines_nodes:
        return brakes.breaker
    wanted = (r for r in scan.state.failed if needs_quarantine(machines[r.key], r, policy, scan.at))
    until = backstop.now() + _BUDGET
    with ReceiptWriter(backstop) as receipt_writer:
        for record in backstop.price_book(scan.state).dearest_first(wanted):
            if backstop.now() >= until:
                break
            try:
                _quarantine(backstop, scan, brakes, receipt_writer, record)
            except Exception:
                logger.exception("quarantine failed", machine=record.key)
    return brakes.breaker


def _quarantine(
    backstop: Backstop, scan: Scan, brakes: BrakeCheck, receipt_writer: ReceiptWriter, seen: MachineRecord
) -> None:
    def is_braked() -> bool:
        now, policy = backstop.now(), backstop.policy
        return brakes.read().blocking(seen, Purpose.QUARANTINE, policy, now, started=seen.quarantined) is not None

    if is_braked() or seen.clock is None or scan.snapshot.machines[seen.key].claim_unknown:
        return
    receipt = None
    if not seen.quarantined:
        decision = ReceiptDecision(Purpose.QUARANTINE, "degraded, and the quarantine setting is on", seen.clock.since)
        receipt = receipt_writer.write(scan.snapshot.machines[seen.key], seen, decision).receipt
    fresh = reread(backstop, scan, seen)  # if it raises, the next probe tries again
    record, node, now = fresh.record, fresh.machine.node, backstop.now()
    if not (record and record.fault and node and needs_quarantine(fresh.machine, record, backstop.policy, now)):
        return
    if record.quarantined != seen.quarantined or is_braked():
        return  # readmitted or paused just now
    if not record.quarantined:
        if not brakes.acquire(record):
            return
        backstop.ledger.save_quarantine(
            Quarantine(record.identity, now, record.fault.evidence, receipt, needs_repair=True)
        )
    if not node.cordoned:
        backstop.cluster.cordon(node, Purpose.QUARANTINE)
    logger.info("quarantined", machine=record.key, node=node.name, evidence=record.fault.evidence)
