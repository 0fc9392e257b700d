"""Every action passes here: the pause, then the breaker."""

from dataclasses import replace

from gpu_backstop.backstop import Backstop
from gpu_backstop.core.health.records import Record
from gpu_backstop.core.removal.brakes import Action, Breaker, admit, is_guarded
from gpu_backstop.core.removal.steps import Halt
from gpu_backstop.scan import Survey


class Gate:
    def __init__(self, backstop: Backstop, survey: Survey, what: str, *, will_mail: bool) -> None:
        """`will_mail`: a mail is about to go out, and will tell of a trip."""
        self._backstop = backstop
        self._policy = backstop.policy.breaker
        self._in_scope = survey.snapshot.census.in_scope
        self._what = what
        self._will_mail = will_mail
        self.breaker = survey.books.breaker

    def is_paused(self) -> bool:
        """Read anew for every node, so a pause holds from the very next one."""
        pause = self._backstop.ledger.pause()
        return pause is not None and pause.is_active(self._backstop.now())

    def is_shut(self, record: Record, *, begun: bool) -> Halt | None:
        """A look ahead that counts nothing. What has `begun` is finished whatever the breaker says."""
        if self.is_paused():
            return Halt.PAUSED
        blocks = self.breaker.blocks(record.key, self._what, self._policy, self._backstop.now())
        return Halt.BREAKER if blocks and self._counts(record, begun) else None

    def enter(self, record: Record, *, begun: bool) -> Halt | None:
        """Count the action against the breaker. None means that it may go ahead."""
        if (halt := self.is_shut(record, begun=begun)) or not self._counts(record, begun):
            return halt
        action = Action(self._what, self._backstop.now())

        def ask(before: Breaker) -> Breaker:
            after = admit(before, record.key, action, self._in_scope, self._policy)
            return replace(after, mailed=self._will_mail) if after.tripped_at and not before.tripped_at else after

        dry_run = self._backstop.policy.dry_run
        self.breaker = breaker = ask(self.breaker) if dry_run else self._backstop.ledger.change_breaker(ask)
        return None if breaker.has_admitted(record.key, self._what, self._policy, action.at) else Halt.BREAKER

    def _counts(self, record: Record, begun: bool) -> bool:
        return not begun and is_guarded(record, self._policy)
