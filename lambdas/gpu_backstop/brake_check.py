"""The pause and the breaker as they stand now, for one round or one probe."""

from dataclasses import replace

from gpu_backstop.backstop import Backstop
from gpu_backstop.core.fleet.model import Purpose
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.removal.brakes import Brakes, Breaker, CountedAction, admit, is_guarded

_MOST_NAMED, _MOST_FAULT = 25, 100  # all counted actions share one item of the ledger


class BrakeCheck:
    def __init__(self, backstop: Backstop, state: LedgerState, what: Purpose, *, will_mail: bool) -> None:
        """`will_mail`: a mail is about to go out, and will tell of a trip."""
        self._backstop = backstop
        self._in_scope = state.probe.in_scope
        self._what = what
        self._will_mail = will_mail
        self.breaker = state.breaker

    def read(self) -> Brakes:
        """The pause is read anew for every node, so that it holds from the very next one."""
        return Brakes(self._backstop.ledger.pause(), self.breaker)

    def acquire(self, record: MachineRecord) -> bool:
        """Count a node's first action against the breaker. False if it has tripped meanwhile."""
        policy, action = self._backstop.policy, CountedAction(self._what, self._backstop.now())
        if record.fault and len(self.breaker.actions) < _MOST_NAMED:
            action = replace(
                action, node=record.identity.name, fault=f"{record.finding}: {record.fault.evidence}"[:_MOST_FAULT]
            )
        if not is_guarded(record, policy.breaker):
            return True

        def ask(before: Breaker) -> Breaker:
            after = admit(before, record.key, action, self._in_scope, policy.breaker)
            return replace(after, mailed=self._will_mail) if after.tripped_at and not before.tripped_at else after

        self.breaker = breaker = ask(self.breaker) if policy.dry_run else self._backstop.ledger.change_breaker(ask)
        return breaker.has_admitted(record.key, self._what, policy.breaker, action.at)
