"""One step for each pool that churns or is capped: read, decide, store the receipt, read and decide again, act."""

from dataclasses import replace

from gpu_backstop.adapters.aws import error_message
from gpu_backstop.adapters.kube_http import Conflict
from gpu_backstop.backstop import Backstop, logger
from gpu_backstop.brake_check import BrakeCheck
from gpu_backstop.core.pools.capping import PoolReport, blocking, next_change
from gpu_backstop.core.pools.caps import Cap, as_found, may_yet_happen
from gpu_backstop.core.pools.churn import Churn
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.pools import change_cap, read_pool, remove_mark, report_on
from gpu_backstop.receipt_writer import ReceiptWriter
from gpu_backstop.scan import Scan

_ATTEMPTS = 3  # Karpenter writes a NodePool's status whenever a node comes or goes


class Capper:
    """Serves one invocation."""

    def __init__(self, backstop: Backstop, scan: Scan, plan: Plan, brakes: BrakeCheck, writer: ReceiptWriter) -> None:
        self._backstop = backstop
        self._scan = scan
        self._plan = plan
        self._brakes = brakes
        self._writer = writer

    def take_turn(self, churn: Churn) -> PoolReport:
        """Never raises: a pool that cannot be capped must not stop a removal, or the mail."""
        report = report_on(self._backstop, self._scan, churn)
        if not churn.needs_an_incident(self._plan.policy):
            return report
        for attempt in range(_ATTEMPTS):
            try:
                return self._take_step(replace(report, error=""), is_read=not (attempt or report.error))
            except Exception as error:
                logger.exception("cap attempt failed", pool=churn.pool)
                report = replace(report, error=error_message(error))
                if not isinstance(error, Conflict):
                    break
        return report

    def _take_step(self, report: PoolReport, *, is_read: bool) -> PoolReport:
        report, stored, change = self._decide(report if is_read else self._read_again(report))
        if change and report.pool:
            error = self._writer.write_for_pool(report.churn, report.pool, change, self._plan.incident)
            report, stored, change = self._decide(self._read_again(replace(report, receipt_error=error)))
        if change and report.pool:
            cap = change_cap(self._backstop, stored, change, report.pool)
            logger.info("cap", pool=cap.pool, state=cap.state)
            return replace(report, churn=report.churn.with_cap(cap), pool=replace(report.pool, value=cap.value))
        return report

    def _read_again(self, report: PoolReport) -> PoolReport:
        """The ledger first: what `uncap` has written there it has written before it changes the pool."""
        churn = report.churn.with_cap(self._backstop.ledger.cap(report.churn.pool))
        return replace(report, churn=churn, pool=read_pool(self._backstop, churn))

    def _decide(self, report: PoolReport) -> tuple[PoolReport, Cap | None, Cap | None]:
        """With the cap that the ledger now holds, and the change to make."""
        backstop, pool, stored, now = self._backstop, report.pool, report.churn.cap, self._backstop.now()
        found = as_found(stored, pool, now)
        was_undone = stored is not None and found == stored.replaces
        if found != stored and not (was_undone and may_yet_happen(stored, now)):
            backstop.ledger.change_cap(report.churn.pool, stored, found)
            stored = found
        churn = report.churn.with_cap(found)
        if pool is None:
            return replace(report, churn=churn), stored, None
        blocked_by = blocking(churn, pool, self._brakes.read(), self._plan, now)
        change = next_change(churn, pool, self._plan, now)
        if not (change or blocked_by or churn.is_capped) and stored == found and found and pool.mark == found.mark:
            remove_mark(backstop, pool)
        is_held_up = change is not None or churn.is_capped
        report = replace(report, churn=churn, blocked_by=blocked_by if is_held_up else None)
        return report, stored, None if blocked_by else change
