"""Every action passes here: the pause, then the breaker."""

from dataclasses import replace

from gpu_backstop.backstop import Backstop
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.removal.brakes import Breaker, CountedAction, admit, is_guarded
from gpu_backstop.core.removal.steps import BlockedBy
from gpu_backstop.scan import Scan


class BrakeCheck:
    def __init__(self, backstop: Backstop, scan: Scan, what: str, *, will_mail: bool) -> None:
        """`will_mail`: a mail is about to go out, and will tell of a trip."""
        self._backstop = backstop
        self._policy = backstop.policy.breaker
        self._in_scope = scan.snapshot.counts.in_scope
        self._what = what
        self._will_mail = will_mail
        self.breaker = scan.state.breaker

    def is_paused(self) -> bool:
        """Read anew for every node, so a pause holds from the very next one."""
        pause = self._backstop.ledger.pause()
        return pause is not None and pause.is_active(self._backstop.now())

    def would_block(self, record: MachineRecord, *, begun: bool) -> BlockedBy | None:
        """A look ahead that counts nothing. What has `begun` is finished whatever the breaker says."""
        if self.is_paused():
            return BlockedBy.PAUSED
        blocks = self.breaker.blocks(record.key, self._what, self._policy, self._backstop.now())
        return BlockedBy.BREAKER if blocks and self._counts(record, begun) else None

    def acquire(self, record: MachineRecord, *, begun: bool) -> BlockedBy | None:
        """Count the action against the breaker. None means that it may go ahead."""
        if (halt := self.would_block(record, begun=begun)) or not self._counts(record, begun):
            return halt
        action = CountedAction(self._what, self._backstop.now())

        def ask(before: Breaker) -> Breaker:
            after = admit(before, record.key, action, self._in_scope, self._policy)
            return replace(after, mailed=self._will_mail) if after.tripped_at and not before.tripped_at else after

        dry_run = self._backstop.policy.dry_run
        self.breaker = breaker = ask(self.breaker) if dry_run else self._backstop.ledger.change_breaker(ask)
        return None if breaker.has_admitted(record.key, self._what, self._policy, action.at) else BlockedBy.BREAKER

    def _counts(self, record: MachineRecord, begun: bool) -> bool:
        return not begun and is_guarded(record, self._policy)
