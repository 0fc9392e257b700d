"""What every mail about nodes draws on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from gpu_backstop.core.costs.pricing import PriceBook
from gpu_backstop.core.durations import format_duration
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.health.snapshot import Snapshot
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail import commands
from gpu_backstop.core.mail.listing import MARKED, describe_exemptions, describe_unmarked, describe_wait, list_nodes
from gpu_backstop.core.mail.offers import Offering
from gpu_backstop.core.paging.needs import Need, Why
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.brakes import Breaker, Pause
from gpu_backstop.core.removal.forecast import Due, Forecast, forecast
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.core.removal.reasons import describe_reason, describe_reboot_risk
from gpu_backstop.core.removal.steps import BlockedBy, Wait
from gpu_backstop.core.removal.timing import DueFor, KeptFor, Reason
from gpu_backstop.core.rounds.report import Report
from gpu_backstop.core.site import Site
from gpu_backstop.core.times import format_time
from gpu_backstop.core.wording import count

_BY_ITS_CLOCK = (DueFor.OVERDUE, DueFor.GOING_ALONG, DueFor.LONG_WAIT)
_UNTIL_A_PERSON_ACTS = (
    BlockedBy.PROTECTED,
    BlockedBy.AUTO_MODE,
    BlockedBy.UNTAGGED,
    BlockedBy.BREAKER,
    BlockedBy.UNMARKED,
)


@dataclass(frozen=True)
class MailContext:
    site: Site
    policy: Policy
    prices: PriceBook
    snapshot: Snapshot
    state: LedgerState  # as it will be once this mail has gone
    now: datetime
    marked: Collection[str] = ()  # the machines that Karpenter is known to be kept off
    report: Report | None = None  # of the round that mails
    needs: Sequence[Need] = ()

    def needing(self, *reasons: Why) -> list[Need]:
        return [need for need in self.needs if need.rings and need.why in reasons]

    @property
    def breaker(self) -> Breaker:
        return self.state.breaker

    @property
    def pause(self) -> Pause | None:
        return self.state.active_pause(self.now)

    @cached_property
    def plan(self) -> Plan:
        return self.state.plan(self.policy, self.now, self.report.plan.signs if self.report else None)

    @cached_property
    def forecasts(self) -> Mapping[str, Forecast]:
        if self.report is None:
            return forecast(self.plan, self.state.brakes)
        warned_at = self.report.plan.incident.mail_counts_from(self.now)
        return forecast(self.plan, self.state.brakes, warned_at, {*self.report.waiting_for(*_UNTIL_A_PERSON_ACTS)})

    def warned_of(self, records: Iterable[MachineRecord]) -> list[str]:
        """Of the nodes whose `fate` or `first_of` a mail gives, those for which that is the warning that they await."""
        awaiting = (record.key for record in records if self.plan.awaited_warnings(record))
        return [key for key in awaiting if isinstance(self.forecasts.get(key), Due)]

    def at(self, time: datetime) -> str:
        return format_time(time, self.now)

    def failed(self) -> list[MachineRecord]:
        return self.prices.dearest_first(self.state.failed)

    def fate(self, record: MachineRecord) -> list[str]:
        """Why the node is not removed now, and when it will be."""
        if record.key in self.plan.gone:
            return [f"Would have been removed at {self.at(self.plan.dry_run_steps[record.key].at)}."]
        expected, rule = self.forecasts.get(record.key), record.rule(self.policy)
        lines = describe_exemptions(record, expected, self.policy, self.now)
        match expected:
            case Due() as due:
                verb = f"{'Would' if self.policy.dry_run else 'Will'} be {'rebooted' if due.is_reboot else 'removed'}"
                condition = "if EC2 then shows it dead" if due.only_if_dead else "unless it recovers"
                lines.append(f"{verb} {self.when(due)} ({self.why(record, due.reason)}), {condition}.")
                lines += ["It goes sooner if it is no longer seen working."] if due.reason is KeptFor.WORKING else []
                is_unasked = due.is_reboot and record.key not in self.plan.signs
                lines += ["If its host is dead, it is removed instead."] if is_unasked else []
                lines += describe_reboot_risk(due, record.identity.kind)
            case Wait(reason):
                lines.append(describe_wait(reason, rule))
        if record.identity.kind.has_claim and (record.key in self.marked or self.plan.is_held_or_kept(record)):
            lines.append(self._what_karpenter_may_do(record))
        return lines

    def _what_karpenter_may_do(self, record: MachineRecord) -> str:
        machine = self.snapshot.machines.get(record.key)
        if machine and machine.claim and machine.claim.deleting_since:
            return "Its NodeClaim is deleted, so Karpenter may terminate it at any time."
        return MARKED if record.key in self.marked else describe_unmarked(record)

    def first_of(self, records: Iterable[MachineRecord]) -> list[str]:
        """For nodes whose fates a mail has no room for. They count as warned, so it must give a time."""
        dues = (due.earliest for record in records if isinstance(due := self.forecasts.get(record.key), Due))
        first, verb = min(dues, default=None), "would" if self.policy.dry_run else "may"
        return [f"The first {verb} be removed at {self.at(first)}."] if first else []

    @property
    def _offering(self) -> Offering:
        return Offering(self.policy, self.state, self.snapshot, self.forecasts, self.needs, self.now)

    def offer_pause(self, records: Iterable[MachineRecord]) -> list[str]:
        last = self._offering.last_to_pause(records)
        title = "Extend the pause" if self.pause else "Pause the backstop"
        return commands.pause(self.site, last, self.now, title) if last else []

    def offer_choices(self, records: Sequence[MachineRecord]) -> list[str]:
        """For one node. If a decision about any is asked for, then for that one, and with every choice."""
        if (choice := self._offering.choice(records)) is None:
            return []
        identity = choice.record.identity
        hold = commands.hold(self.site, identity, choice.removal_at, self.now, is_tagged=choice.is_tagged)
        return [*hold, *commands.reboot_or_remove(self.site, identity)] if choice.is_asked_for else hold

    def why(self, record: MachineRecord, reason: Reason) -> str:
        """A threshold must not read as the time for which the node has been failed."""
        return ("once " if reason in _BY_ITS_CLOCK else "") + describe_reason(reason, record.rule(self.policy))

    def when(self, due: Due) -> str:
        earliest, latest = self.at(due.earliest), self.at(due.latest)
        return f"at {earliest}" if earliest == latest else f"between {earliest} and {latest}"

    def list_with_fates(self, title: str, records: Iterable[MachineRecord]) -> list[str]:
        listed = list_nodes(self.prices.dearest_first(records), self.now, self.fate, self.first_of)
        return [title, *listed] if listed else []

    def out_of_scope(self) -> list[str]:
        down = sum(1 for machine in self.snapshot.out_of_scope if machine.node and not machine.node.is_ready)
        return [f"NotReady but out of scope, and never touched: {count(down, 'node')}."] if down else []

    def describe_pause(self) -> str:
        if self.pause is None:
            return "The backstop was paused."
        if self.pause.until is None:
            return f'The backstop is paused with no end: "{self.pause.value[:100]}" is not an RFC 3339 time.'
        return f"The backstop is paused until {self.at(self.pause.until)}."

    def describe_breaker(self) -> str:
        tripped = f" at {self.at(self.breaker.tripped_at)}" if self.breaker.tripped_at else ""
        limit = f"{count(self.breaker.limit, 'node')} in {format_duration(self.policy.breaker.window)}"
        return f"The breaker {'would have ' if self.policy.dry_run else ''}tripped{tripped}, at its limit of {limit}."
