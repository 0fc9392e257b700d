"""A deployed backstop at a glance. Its nodes are read from the ledger, so they are as fresh as the last probe."""

from datetime import timedelta

from gpu_backstop.backstop import Backstop
from gpu_backstop.core.costs.pricing import Bill
from gpu_backstop.core.durations import format_duration
from gpu_backstop.core.failures.failure import Ending, bill_of
from gpu_backstop.core.mail.listing import list_nodes
from gpu_backstop.core.mail.probe_health import probe_problems
from gpu_backstop.core.wording import cost_lines, count, nodes
from gpu_backstop.failure_records import with_recorded
from gpu_backstop.outside_evidence import signs_of_life
from gpu_backstop_cli.output import say, say_marked, stamp, utc
from gpu_backstop_cli.status.breaker import breaker_json, describe_breaker
from gpu_backstop_cli.status.holds import healthy_holds
from gpu_backstop_cli.status.nodes import FailedNodes, bill_json
from gpu_backstop_cli.status.pools import describe_churn, pools_json


class Status:
    def __init__(self, backstop: Backstop) -> None:
        self._site, self._policy = backstop.site, backstop.policy
        self._state = state = backstop.ledger.read()
        signs = signs_of_life(backstop, state)
        self._now = backstop.now()
        self._failed = FailedNodes(state, backstop.policy, backstop.price_book(state), self._now, signs)
        self._of_incident, _ = with_recorded(backstop, state)
        self._holds = healthy_holds(backstop, state, self._now)
        self._churns = state.churns(state.plan(backstop.policy, self._now, signs))
        self._pages = [alert for alert in state.alerts.values() if alert.action_needed]
        self._unread = [
            *dict.fromkeys(source for one in signs.values() for source in one.unread),
            *(["the records of failures"] if self._of_incident.lacks_ended else ()),
            *(["holds by tag"] if self._holds.tags_error else ()),
        ]
        self.probe_problems = probe_problems(state.probe, self._now)

    @property
    def bill(self) -> Bill:
        return self._failed.bill

    @property
    def failed(self) -> int:
        return len(self._failed.records)

    @property
    def in_scope(self) -> int | None:
        return self._state.probe.in_scope if self._state.probe.last_seen else None

    @property
    def remarks(self) -> list[str]:
        """A few words for each thing that `show` would dwell on."""
        state = self._state
        applies = {
            f"incident {state.incident.id}": state.incident.opened_at,
            count(len(self._pages), "page"): self._pages,
            "dry run": self._policy.dry_run,
            "paused": state.active_pause(self._now),
            "breaker tripped": self._policy.breaker.enabled and state.breaker.tripped_at,
            **{f"{churn.pool} {'capped' if churn.is_capped else 'churns'}": True for churn in self._churns},
        }
        return [remark for remark, does in applies.items() if does]

    def as_json(self) -> dict[str, object]:
        state, failed, incident = self._state, self._failed, self._state.incident
        pause = state.active_pause(self._now)
        return {
            "cluster": self._site.cluster,
            "account": self._site.account,
            "region": self._site.region,
            "now": stamp(self._now),
            "probe": {
                "last_run": stamp(state.probe.last_run),
                "last_seen": stamp(state.probe.last_seen),
                "problems": [{"problem": a.what, "cause": a.cause, "fix": a.fix} for a in self.probe_problems],
            },
            "incident": {
                "id": incident.id,
                "opened_at": stamp(incident.opened_at),
                "mails": incident.mails,
                "removals": len(state.removals),
                "stopped": sum(removal.ended is not None for removal in state.removals.values()),
                "cost_of_stopped": bill_json(self._wasted()),
                "cost": bill_json(self._of_incident.incident_bill(failed.prices, self._now)),
            }
            if incident.opened_at
            else None,
            "pages": [{"alert": alert.name, "summary": alert.summary} for alert in self._pages],
            "next_round": stamp(incident.due_at),
            "dry_run": self._policy.dry_run,
            "pause": {"until": stamp(pause.until), "by": pause.by or None} if pause else None,
            "breaker": breaker_json(state, self._policy.breaker, self._now),
            "in_scope": self.in_scope,
            "nodes": [failed.node_json(record, failed.describe_fate) for record in failed.records],
            "holds_on_healthy_nodes": self._holds.as_json(),
            **pools_json(self._churns),
            "cost": bill_json(failed.bill),
            "unread": self._unread,
        }

    def show(self) -> None:
        site, probe, failed = self._site, self._state.probe, self._failed.records
        say(
            f"The backstop of {site.cluster}, account {site.account}, {site.region}, at {utc(self._now, self._now)}", ""
        )
        for problem in self.probe_problems:
            say_marked("PROBE", "bold red", problem.what, problem.fix)
        if probe.last_run and not self.probe_problems:
            say_marked("PROBE", "bold", f"Last ran at {utc(probe.last_run, self._now)}, and can see.")
        if self._pages:
            say_marked("PAGES", "bold red", *(f"{alert.name}: {alert.summary}" for alert in self._pages))
        say_marked("INCIDENT", "bold", *self._describe_incident())
        say_marked("BRAKES", "bold", *self._describe_brakes())
        for churn in self._churns:
            say_marked(
                "CAP" if churn.is_capped else "CHURN",
                "bold red",
                *describe_churn(churn, self._failed.prices, self._now),
            )
        if holds := self._holds.describe(self._now):
            say_marked("HOLDS", "bold", *holds)
        if cost := self._describe_cost():
            say_marked("COST", "bold", *cost)
        if probe.last_seen is None:
            say_marked("NODES", "bold red", "Unknown: the probe has never seen the cluster.")
            return
        seen = f"{len(failed):,} failed and {nodes(probe.in_scope, self._policy)} in all"
        say_marked("NODES", "bold", f"{seen}, when last seen at {utc(probe.last_seen, self._now)}.")
        if failed:
            say("", *list_nodes(failed, self._now, self._failed.describe_fate))

    def _describe_incident(self) -> list[str]:
        incident, removals, now = self._state.incident, self._state.removals, self._now
        if incident.opened_at is None:
            return [
                f"None open. A first round is due at {utc(incident.due_at, now)}." if incident.due_at else "None open."
            ]
        stopped = sum(removal.ended is not None for removal in removals.values())
        age = format_duration(now - incident.opened_at)
        return [
            f"{incident.id}, open for {age}, {count(incident.mails, 'mail')} sent.",
            f"{count(len(removals), 'removal')} begun; a round has seen {count(stopped, 'instance')} stopped.",
            f"Next round at {utc(incident.due_at or now, now)}.",
        ]

    def _describe_brakes(self) -> list[str]:
        lines = ["Dry run: nothing is changed."] if self._policy.dry_run else []
        if pause := self._state.active_pause(self._now):
            until = f"until {utc(pause.until, self._now)}" if pause.until else f"with no end ({pause.value[:100]!r})"
            lines.append(f"Paused {until}{f' by {pause.by}' if pause.by else ''}.")
        return [*(lines or ["Not paused."]), *describe_breaker(self._state, self._policy.breaker, self._now)]

    def _describe_cost(self) -> list[str]:
        """In an incident, the one total is that of its mails."""
        state, failed, now = self._of_incident, self._failed, self._now
        if state.incident.opened_at is None:
            return cost_lines(failed.bill)
        counted = {record.key for record in state.in_incident(self._policy, now)}
        others = failed.prices.bill_for((record for record in failed.records if record.key not in counted), now)
        parts = {"This incident": state.incident_bill(failed.prices, now), "Other failed nodes": others.only_rates}
        described = {title: cost_lines(bill) for title, bill in parts.items()}
        return [f"{title}: {' '.join(lines)}" for title, lines in described.items() if lines]

    def _wasted(self) -> Bill:
        """Of the instances that this incident has stopped."""
        state, prices = self._of_incident, self._failed.prices
        ours = (one for one in state.ended.values() if one.machine in state.removals and one.outcome is Ending.REMOVED)
        removed = [one for one in ours if state.incident.id in one.incidents]
        rates = prices.bill((state.removals[one.machine].identity, timedelta()) for one in removed)
        return bill_of(removed).at_the_rate_of(rates)
