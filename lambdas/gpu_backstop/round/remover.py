"""Taking each due machine one rung up the ladder: receipt, fresh read, brakes, ledger, and only then the act."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_backstop.adapters.aws import error_message
from gpu_backstop.adapters.ec2 import Ec2Error, Protected, Throttled
from gpu_backstop.adapters.kube_http import Conflict, Overloaded
from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.brake_check import BrakeCheck
from gpu_backstop.core.fleet.model import Machine, NodeKind
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.removal.brakes import is_guarded
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.plan import Plan, is_due
from gpu_backstop.core.removal.receipts import why_removed
from gpu_backstop.core.removal.steps import (
    ESCALATE_AFTER,
    BlockedBy,
    Outcome,
    ReceiptSummary,
    Removal,
    RemovalAction,
    Step,
    is_leftover,
    next_step,
    removal_record_for,
)
from gpu_backstop.receipt_writer import ReceiptDecision, ReceiptWriter
from gpu_backstop.round.actions import delete_leftover, perform, unstamp
from gpu_backstop.scan import FreshRead, Scan, reread

_WORKERS = 16
_ATTEMPTS = 3


class Remover:
    """Serves one slice of one round."""

    def __init__(
        self,
        backstop: Backstop,
        scan: Scan,
        incident: Incident,
        plan: Plan,
        brakes: BrakeCheck,
        receipt_writer: ReceiptWriter,
    ) -> None:
        self._backstop = backstop
        self._policy = backstop.policy
        self._scan = scan
        self._incident = incident
        self._mark = incident.due_at or scan.at
        self._settle = plan.settle
        self._brakes = brakes
        self._receipt_writer = receipt_writer
        self.removals = dict(scan.state.removals)

    def remove(self, due: Sequence[MachineRecord], until: datetime) -> dict[str, Outcome]:
        """One outcome for each of `due`. Those not begun by `until` are queued."""
        guarded = [record for record in due if is_guarded(record, self._policy.breaker)]
        # The guarded go one at a time, so the breaker lets the first of them through and not the fastest.
        lanes = [guarded, *([record] for record in due if not is_guarded(record, self._policy.breaker))]
        with ThreadPoolExecutor(_WORKERS) as workers:
            done = workers.map(lambda lane: [(record.key, self._remove(record, until)) for record in lane], lanes)
            return dict(outcome for lane in done for outcome in lane)

    def tidy(self, until: datetime) -> None:
        """Clear up what our removals left behind. No bill hangs on it, so a failure is only logged."""

        def clear_up(machine: Machine) -> None:
            removal = self.removals[machine.key]
            try:
                if machine.claim and not removal.done:  # a crash came between the timestamp and the deletion
                    unstamp(self._backstop, machine.claim, removal.drain_until)
                if is_leftover(machine) and self._backstop.now() < until and not self._brakes.is_paused():
                    delete_leftover(self._backstop, machine)
            except Exception:
                logger.exception("not cleared up", machine=machine.key)

        machines = self._scan.snapshot.machines
        if self._policy.removes_nodes:
            with ThreadPoolExecutor(_WORKERS) as workers:
                workers.map(clear_up, [machines[key] for key in self.removals if key in machines])

    def _remove(self, record: MachineRecord, until: datetime) -> Outcome:
        """Never raises: one node's failure must not stop another's removal."""
        removal = self._removal_of(record)
        traces = removal.traces if removal else ReceiptSummary()
        if removal and removal.done and removal.round == self._mark:
            return Outcome(_as_taken(removal), traces)
        if self._backstop.now() >= until:
            return Outcome(Step(halt=BlockedBy.QUEUED), traces)
        step, filed = Step(halt=BlockedBy.FAILED), bool(traces.receipt)
        for _ in range(_ATTEMPTS):
            try:
                machine, step = self._foresee(record)
                if step.rung and not step.halt and not filed:
                    traces, filed = self._receipt_writer.write(machine, record, self._decision(record, step.rung)), True
                if step.rung and not step.halt:
                    step = self._rehearse(record, step) if self._policy.dry_run else self._act(record, traces)
                break
            except Protected:
                step = Step(halt=BlockedBy.PROTECTED)
                break
            except (Throttled, Overloaded) as error:
                step = Step(halt=BlockedBy.QUEUED, detail=str(error))
                break
            except Exception as error:
                logger.exception("removal attempt failed", machine=record.key)
                step = Step(halt=BlockedBy.FAILED, detail=error_message(error))
        logger.info("removal", machine=record.key, node=record.identity.name, rung=step.rung, halt=step.halt)
        return Outcome(step, traces)

    def _foresee(self, record: MachineRecord) -> tuple[Machine, Step]:
        """The step as the opening read has it, so that no receipt is filed for what will not happen."""
        machine, removal = self._scan.snapshot.machines[record.key], self._removal_of(record)
        if machine.instance is None:
            with suppress(Ec2Error):
                machine = replace(machine, instance=self._backstop.instances.look_up_one(record.key))
        if machine.has_ended:
            return machine, self._confirm(removal, Step(halt=BlockedBy.CHANGED), took_effect=True)
        step = next_step(machine, record, removal, self._policy, self._backstop.now())
        if step.rung is None:
            return machine, self._confirm(removal, step)
        halt = BlockedBy.PROTECTED if self._is_protected(machine, record) else None
        return machine, replace(step, halt=halt or self._brakes.would_block(record, begun=removal is not None))

    def _is_protected(self, machine: Machine, record: MachineRecord) -> bool:
        """If we cannot tell we go on: EC2 refuses to terminate a protected instance, for us or for Karpenter."""
        if machine.instance and record.identity.kind is not NodeKind.AUTO_MODE:
            with suppress(Ec2Error):
                return self._backstop.instances.is_protected(record.key)
        return False

    def _rehearse(self, record: MachineRecord, step: Step) -> Step:
        return replace(step, halt=self._brakes.acquire(record, begun=False) or BlockedBy.DRY_RUN)

    def _act(self, seen: MachineRecord, traces: ReceiptSummary) -> Step:
        look = reread(self._backstop, self._scan, seen)
        record, now = look.record, self._backstop.now()
        if look.machine.has_ended:
            return self._confirm(self._removal_of(seen), Step(halt=BlockedBy.CHANGED), took_effect=True)
        removal = self._removal_of(record) if record else None
        if record is None or not is_due(record, removal, self._settle, self._policy, now):
            return Step(halt=BlockedBy.CHANGED)
        step = next_step(look.machine, record, removal, self._policy, now)
        if step.halt is BlockedBy.EC2_UNREADABLE and look.ec2_error:
            raise look.ec2_error  # to be tried again, or one failed read would cost a whole round
        if step.rung is None:
            return self._confirm(removal, step)
        if halt := self._brakes.acquire(record, begun=removal is not None):
            return replace(step, halt=halt)
        intent = removal_record_for(step.rung, look.machine, record, removal, self._incident, self._policy, now)
        self._climb(look, record, replace(intent, traces=traces))
        return step

    def _climb(self, look: FreshRead, record: MachineRecord, intent: Removal) -> None:
        earlier = self.removals.get(record.key)
        self._save(intent)
        try:
            perform(self._backstop, intent.rung, look.machine, record.identity.name, intent.drain_until)
        except (Conflict, Protected):
            self._withdraw(record.key, earlier)  # certain to have had no effect, unlike a time-out
            raise
        self._save(replace(intent, done=True))

    def _confirm(self, removal: Removal | None, step: Step, *, took_effect: bool = False) -> Step:
        """A rung of this round whose answer we never heard is done if the machine shows its effect."""
        if removal and removal.round == self._mark and (took_effect or step.halt is BlockedBy.UNDER_WAY):
            self._save(replace(removal, done=True))
            return _as_taken(removal)
        return step

    def _decision(self, record: MachineRecord, rung: RemovalAction) -> ReceiptDecision:
        return ReceiptDecision(
            rung, why_removed(record, self._policy, self._backstop.now()), self._mark, self._incident.id
        )

    def _removal_of(self, record: MachineRecord) -> Removal | None:
        removal = self.removals.get(record.key)
        return removal if removal and removal.continues(record) else None

    def _save(self, removal: Removal) -> None:
        self._backstop.ledger.save_removal(removal)
        self.removals[removal.identity.key] = removal

    def _withdraw(self, key: str, earlier: Removal | None) -> None:
        if earlier:
            self._save(earlier)
        else:
            self._backstop.ledger.drop_removal(key)
            del self.removals[key]


def _as_taken(removal: Removal) -> Step:
    if removal.rung is RemovalAction.TERMINATE or removal.identity.kind is NodeKind.AUTO_MODE:
        return Step(removal.rung)
    return Step(
        removal.rung,
        then=removal.drain_until + (ESCALATE_AFTER if removal.rung is RemovalAction.DELETE_CLAIM else timedelta()),
    )
