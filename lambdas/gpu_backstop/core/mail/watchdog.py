"""Mails about the backstop itself: it cannot see, it can again, or a check of its rights."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from gpu_backstop.core.alerts.outages import Outage, ReadFailure, ReadFailureCause, System
from gpu_backstop.core.costs.pricing import Bill
from gpu_backstop.core.durations import format_duration
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail import commands
from gpu_backstop.core.mail.listing import describe_blackouts, list_nodes
from gpu_backstop.core.mail.message import Mail, MailKind, compose, section
from gpu_backstop.core.mail.pools import headline
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.doubt import BLIND_FOR
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.site import Site
from gpu_backstop.core.times import format_time
from gpu_backstop.core.wording import cost_lines
from gpu_backstop.resource_names import DeployTool

RESTORE = {
    # A plain deploy compares templates, and would find nothing to do. One without `-c dry_run=true` would go live.
    DeployTool.CDK: "Undo changes to the stack with `npx cdk deploy --revert-drift` and every `-c` of its last deploy.",
    DeployTool.TERRAFORM: "Undo changes to the stack with `terraform apply`, or `tofu apply`.",
}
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
_EFFECTS = {
    System.CLUSTER: "Failed nodes are neither seen nor removed meanwhile.",
    System.NODECLAIMS: "Clocks and mails go on. Karpenter's nodes are not removed meanwhile; other nodes are.",
    System.EC2: "Clocks and mails go on. No node is removed meanwhile, and no instance is confirmed stopped.",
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


def blind_mail(site: Site, system: System, outage: Outage, failure: ReadFailure, policy: Policy, now: datetime) -> Mail:
    since = outage.since or now
    problem = f"is blind, {_CAUSES[failure.cause][0]}" if system is System.CLUSTER else f"cannot read {system}"
    lead = f"The backstop has not been able to read {system} since {format_time(since, now)} UTC"
    return compose(
        MailKind.WATCHDOG,
        site,
        f"The backstop {problem}: action needed",
        [
            [f"{lead}, {format_duration(now - since)} ago.", _EFFECTS[system]],
            _when_sight_returns(policy) if system is System.CLUSTER else [],
            _cause_and_fix(failure, f"This mail repeats every {format_duration(policy.remind_every)}."),
            [*_commands(site, failure.cause), *_pause(site, policy, now)],
        ],
        action_needed=True,
    )


def sight_mail(site: Site, system: System, state: LedgerState, policy: Policy, now: datetime) -> Mail:
    probe = state.probe
    unseen = format_duration(now - (probe.outages[system].since or now))
    lines = [
        f"The backstop can read {system} again, after {unseen}.",
        "If a node is overdue, an incident mail follows.",
    ]
    if system is System.CLUSTER and state.failed and policy.removes_nodes:
        lines.append(f"No failed node goes until {format_duration(policy.repeat_every)} after a mail gives its time.")
    churning = [f"{headline(churn)}." for churn in state.churns(state.plan(policy, now))]
    trouble = "blackout" if probe.blackouts else "churn" if churning else ""
    return compose(
        MailKind.WATCHDOG,
        site,
        f"The backstop can read {system} again: {f'{trouble}, ' if trouble else 'no '}action needed",
        [lines, describe_blackouts(probe.blackouts), churning, _pause(site, policy, now) if probe.blackouts else []],
        action_needed=bool(trouble),
    )


def blind_round_mail(
    site: Site,
    policy: Policy,
    incident: Incident,
    failure: ReadFailure,
    failed: Sequence[MachineRecord],
    bill: Bill,
    now: datetime,
    *,
    action_needed: bool,
) -> Mail:
    next_round = incident.next_round_at(policy, now)
    verdict = "action needed" if action_needed else "paused"
    return compose(
        MailKind.INCIDENT,
        site,
        f"Incident open and the backstop is blind, {_CAUSES[failure.cause][0]}: {verdict}",
        [
            ["This round could not read the cluster, so it removed nothing and cannot call the cluster clean."],
            _when_sight_returns(policy),
            [
                *_cause_and_fix(failure, f"Next mail at {format_time(next_round, now)}."),
                *section("COST", cost_lines(bill)),
            ],
            ["FAILED WHEN LAST SEEN", *list_nodes(failed, now, lambda _: ())] if failed else [],
            [*_commands(site, failure.cause), *_pause(site, policy, now)],
        ],
        action_needed=action_needed,
        ref=incident.next_mail_reference,
    )


def self_check_mail(site: Site, checks: Sequence[Check]) -> Mail:
    lead = ["The backstop's daily check of itself failed. It might not see a failed node, remove it, or reach you."]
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


def _when_sight_returns(policy: Policy) -> list[str]:
    if not policy.removes_nodes:
        return []
    blind_for, warning = format_duration(BLIND_FOR), format_duration(policy.repeat_every)
    return [
        "Once it can see again, this gap counts as failed time for a node whose conditions show that it was failed.",
        f"If it was blind for over {blind_for}, a mail first gives each node's time, at least {warning} ahead.",
        "To keep such nodes, pause the backstop (below).",
    ]


def _pause(site: Site, policy: Policy, now: datetime) -> list[str]:
    return commands.pause(site, now, now) if policy.removes_nodes else []


def _cause_and_fix(failure: ReadFailure, then: str) -> list[str]:
    summary, fix = _CAUSES[failure.cause]
    return [*section("CAUSE", [f"{summary[0].upper()}{summary[1:]}.", failure.detail]), *section("YOU", [fix, then])]


def _commands(site: Site, cause: ReadFailureCause) -> list[str]:
    if cause is ReadFailureCause.FORBIDDEN:
        return commands.apply_rbac(site)
    if cause is ReadFailureCause.UNAUTHORIZED:
        return commands.show_cluster(site, "See the authentication mode", "cluster.accessConfig")
    if cause is ReadFailureCause.EC2:
        return []
    return commands.show_cluster(site, "See the cluster's state and endpoint", "cluster.[status,resourcesVpcConfig]")
