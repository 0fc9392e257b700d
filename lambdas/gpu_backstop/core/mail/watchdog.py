"""Mails about the backstop itself: it cannot see, it can again, or a check of its rights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpu_backstop.core.alerts.outages import Outage, ReadFailure, ReadFailureCause
from gpu_backstop.core.costs.pricing import PriceBook
from gpu_backstop.core.durations import format_duration
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.mail import commands
from gpu_backstop.core.mail.incident import reference
from gpu_backstop.core.mail.listing import list_nodes
from gpu_backstop.core.mail.message import Mail, MailKind, compose, section
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.site import Site
from gpu_backstop.core.times import format_time
from gpu_backstop.core.wording import cost_lines

# Each cause: its words in a subject, and its fix.
_CAUSES = {
    ReadFailureCause.FORBIDDEN: ("RBAC missing", "Apply the backstop's RBAC manifest again."),
    ReadFailureCause.UNAUTHORIZED: (
        "no access entry",
        "Set the cluster's authentication mode to API or API_AND_CONFIG_MAP, and restore both roles' access entries.",
    ),
    ReadFailureCause.UNREACHABLE: (
        "endpoint unreachable",
        "Check the control plane. A private endpoint, or one with an allow-list, needs the backstop's `vpc` setting.",
    ),
    ReadFailureCause.UNTRUSTED: (
        "certificate not trusted",
        "Find what answers in the endpoint's place: its certificate is not signed by the cluster's CA.",
    ),
    ReadFailureCause.NO_CLUSTER: (
        "EKS does not describe it",
        "Check that the cluster exists in this account and Region. In a VPC, the functions need a route to EKS.",
    ),
    ReadFailureCause.API_ERROR: ("API server errors", "Check the control plane's health and load."),
    ReadFailureCause.EC2: (
        "EC2 unreadable",
        "Check the AWS Health Dashboard. In a VPC, the functions need a route to the EC2 API.",
    ),
}


@dataclass(frozen=True, slots=True)
class Check:
    """One thing that the self-check tried."""

    name: str
    problem: str | None = None
    fix: str = ""
    cause: ReadFailureCause | None = None


def fix_for(cause: ReadFailureCause) -> str:
    return _CAUSES[cause][1]


def blind_mail(site: Site, outage: Outage, blindness: ReadFailure, policy: Policy, now: datetime) -> Mail:
    since = outage.since or now
    if blindness.cause is ReadFailureCause.EC2:
        subject = "The backstop cannot read EC2: action needed"
        effect = "Clocks, mails and NodeClaim deletions go on. No instance can be terminated or confirmed stopped."
    else:
        subject = f"The backstop is blind, {_CAUSES[blindness.cause][0]}: action needed"
        effect = "Failed nodes are neither seen nor removed meanwhile."
    lead = f"The backstop has not been able to read {_system(blindness)} since {format_time(since, now)} UTC"
    return compose(
        MailKind.WATCHDOG,
        site,
        subject,
        [
            [f"{lead}, {format_duration(now - since)} ago.", effect],
            _cause_and_fix(blindness, f"This mail repeats every {format_duration(policy.remind_every)}."),
            _commands(site, blindness.cause),
        ],
        action_needed=True,
    )


def sight_mail(site: Site, ended: Outage, now: datetime) -> Mail:
    system = _system(ended.blindness)
    lead = f"The backstop can read {system} again, after {format_duration(now - (ended.since or now))}."
    lines = [lead, "If a node is overdue, an incident mail follows."]
    subject = f"The backstop can read {system} again: no action needed"
    return compose(MailKind.WATCHDOG, site, subject, [lines], action_needed=False)


def blind_round_mail(
    site: Site,
    incident: Incident,
    blindness: ReadFailure,
    last_known: Iterable[MachineRecord],
    prices: PriceBook,
    now: datetime,
) -> Mail:
    failed = prices.dearest_first(record for record in last_known if record.fault)
    next_round = format_time(incident.next_round_at(prices.policy, now), now)
    return compose(
        MailKind.INCIDENT,
        site,
        f"Incident open and the backstop is blind, {_CAUSES[blindness.cause][0]}: action needed",
        [
            ["This round could not read the cluster, so it removed nothing and cannot call the cluster clean."],
            [
                *_cause_and_fix(blindness, f"Next mail at {next_round}."),
                *section("COST", cost_lines(prices.bill_for(failed, now))),
            ],
            ["FAILED WHEN LAST SEEN", *list_nodes(failed, now, lambda _: ())] if failed else [],
            _commands(site, blindness.cause),
        ],
        action_needed=True,
        ref=reference(incident),
    )


def self_check_mail(site: Site, checks: Sequence[Check]) -> Mail:
    lead = [
        "The backstop's daily check of its own rights failed. In an incident it might not remove nodes, or reach you."
    ]
    subject = "The backstop's self-check failed: action needed"
    return compose(MailKind.WATCHDOG, site, subject, [lead, *_results(site, checks)], action_needed=True)


def fire_drill_mail(site: Site, checks: Sequence[Check]) -> Mail:
    failed = any(check.problem for check in checks)
    lead = [
        "This is a test, started with `gpu-backstop test`. No node has failed, and nothing was removed.",
        "It came to you the way a real incident does: alarm, rule, state machine, topic.",
    ]
    subject = f"TEST: {'mail works, but a check failed' if failed else 'the backstop works, no action needed'}"
    return compose(MailKind.WATCHDOG, site, subject, [lead, *_results(site, checks)], action_needed=failed, ref="test")


def _results(site: Site, checks: Sequence[Check]) -> list[list[str]]:
    failed = [check for check in checks if check.problem]
    causes = dict.fromkeys(check.cause for check in failed if check.cause)
    return [
        [
            *section("FAILED", [f"{check.name}: {check.problem}" for check in failed]),
            *section("YOU", dict.fromkeys(check.fix for check in failed)),
            *section("PASSED", [check.name for check in checks if not check.problem]),
        ],
        [line for cause in causes for line in _commands(site, cause)],
    ]


def _system(blindness: ReadFailure | None) -> str:
    return "EC2" if blindness and blindness.cause is ReadFailureCause.EC2 else "the cluster"


def _cause_and_fix(blindness: ReadFailure, then: str) -> list[str]:
    summary, fix = _CAUSES[blindness.cause]
    return [*section("CAUSE", [f"{summary[0].upper()}{summary[1:]}.", blindness.detail]), *section("YOU", [fix, then])]


def _commands(site: Site, cause: ReadFailureCause) -> list[str]:
    if cause is ReadFailureCause.FORBIDDEN:
        return commands.apply_rbac(site)
    if cause is ReadFailureCause.UNAUTHORIZED:
        return commands.show_cluster(site, "See the authentication mode", "cluster.accessConfig")
    if cause is ReadFailureCause.EC2:
        return []
    return commands.show_cluster(site, "See the cluster's state and endpoint", "cluster.[status,resourcesVpcConfig]")
