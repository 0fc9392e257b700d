"""Quarantine, the probe's only write to the cluster: a `degraded` node is cordoned, and stays so until readmitted."""

from datetime import timedelta

from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.brake_check import Gate
from gpu_backstop.core.health.records import Quarantine, Record
from gpu_backstop.core.removal.brakes import Breaker
from gpu_backstop.core.removal.eligibility import needs_quarantine
from gpu_backstop.receipt_writer import Clerk, Decision
from gpu_backstop.scan import Survey, look_again

_BUDGET = timedelta(seconds=20)  # the next probe takes the rest


def enforce_quarantine(backstop: Backstop, survey: Survey) -> Breaker:
    """Returns the breaker as it stands afterwards."""
    policy, machines = backstop.policy, survey.snapshot.machines
    for key in survey.books.quarantines:
        if key in machines and machines[key].has_ended:
            backstop.ledger.drop_quarantine(key)
    gate = Gate(backstop, survey, "quarantine", will_mail=False)
    if not policy.quarantines_nodes:
        return gate.breaker
    wanted = (r for r in survey.records.values() if needs_quarantine(machines[r.key], r, policy, survey.at))
    until = backstop.now() + _BUDGET
    with Clerk(backstop) as clerk:
        for record in backstop.price_book(survey.books).dearest_first(wanted):
            if backstop.now() >= until:
                break
            try:
                _quarantine(backstop, survey, gate, clerk, record)
            except Exception:
                logger.exception("quarantine failed", machine=record.key)
    return gate.breaker


def _quarantine(backstop: Backstop, survey: Survey, gate: Gate, clerk: Clerk, seen: Record) -> None:
    if gate.is_shut(seen, begun=seen.quarantined) or not (seen.fault and seen.clock):
        return
    receipt = None
    if not seen.quarantined:
        decision = Decision("quarantine", "degraded, and the quarantine setting is on", seen.clock.since)
        receipt = clerk.file(survey.snapshot.machines[seen.key], seen, decision).receipt
    look = look_again(backstop, survey, seen)
    record, node, now = look.record, look.machine.node, backstop.now()
    if not (record and record.fault and node and needs_quarantine(look.machine, record, backstop.policy, now)):
        return
    if look.ec2_error:
        return  # its tags may hold it, or show that it is not ours; the next probe tries again
    if record.quarantined != seen.quarantined or gate.enter(record, begun=record.quarantined):
        return  # readmitted just now, or braked
    if not record.quarantined:
        backstop.ledger.save_quarantine(Quarantine(record.identity, now, record.fault.evidence, receipt))
    if not node.cordoned:
        backstop.cluster.cordon(node, "quarantine")
    logger.info("quarantined", machine=record.key, node=node.name, evidence=record.fault.evidence)
