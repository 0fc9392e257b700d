"""The event that each round puts on the bus. Programs read it, so keys are only ever added."""

from datetime import datetime, timedelta

from gpu_backstop.core.costs.pricing import PriceBook
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.signs_of_life import Verdict
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail.message import Mail
from gpu_backstop.core.removal.steps import Acted, Wait, WouldAct
from gpu_backstop.core.rounds.report import Report
from gpu_backstop.core.rules import rule_name

_MOST_NODES = 100


def round_event(
    state: LedgerState, mail: Mail, report: Report | None, prices: PriceBook, now: datetime
) -> dict[str, object]:
    """`report` is None for a round that could not see."""
    failed = prices.dearest_first(state.failed)
    bill = prices.bill_for(failed, now)

    def entry(record: MachineRecord) -> dict[str, object]:
        step = report.outcomes[record.key].step if report and record.key in report.outcomes else None
        return {
            "name": record.identity.name,
            "instance_id": record.identity.instance_id,
            "instance_type": record.identity.instance_type,
            "pool": record.identity.pool,
            "finding": record.finding,
            "failed_minutes": record.failed_for(now) // timedelta(minutes=1),
            "rule": rule_name(prices.policy, record.rules),
            "verdict": report.plan.verdict(record) if report else Verdict.UNKNOWN,
            "action": step.action if isinstance(step, Acted) else None,
            "held_up_by": step.reason if isinstance(step, Wait) else "dry-run" if isinstance(step, WouldAct) else None,
        }

    return {
        "version": 1,
        "cluster": prices.policy.cluster,
        "incident": state.incident.id,
        "round": state.incident.mails + 1,
        "kind": mail.kind,
        "action_needed": mail.action_needed,
        "subject": mail.subject,
        "blind": report is None,
        "dry_run": prices.policy.dry_run,
        "failed_nodes": len(failed),
        "usd_per_hour": round(bill.usd_per_hour, 2),
        "idle_usd_per_hour": round(bill.idle_usd_per_hour, 2),
        "unpriced_nodes": len(bill.unpriced),
        "churning_pools": [
            {"pool": churn.pool, "cap": churn.cap.state if churn.cap and churn.is_capped else None}
            for churn in state.churns(state.plan(prices.policy, now))
        ],
        "nodes": [entry(record) for record in failed[:_MOST_NODES]],
    }
