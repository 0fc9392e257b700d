"""Lists of failed nodes. What they share is said once, and a long list is cut with a count."""

from collections.abc import Callable, Sequence
from datetime import datetime

from gpu_backstop.core.durations import format_duration
from gpu_backstop.core.fleet.marks import DO_NOT_REPAIR
from gpu_backstop.core.fleet.model import NodeKind
from gpu_backstop.core.health.blackouts import Blackout, widest
from gpu_backstop.core.health.exemptions import Exemption, SpareReason
from gpu_backstop.core.health.holds import HOLD_UNTIL, Hold, HoldSource
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.policy import NEVER_REMOVED, Action, Policy
from gpu_backstop.core.removal.eligibility import exemptions
from gpu_backstop.core.removal.forecast import Forecast
from gpu_backstop.core.removal.steps import BlockedBy
from gpu_backstop.core.times import format_time
from gpu_backstop.core.wording import grouped

MARKED = "Marked, so that Karpenter neither repairs nor consolidates it. That does not stop the backstop."
_WAITS = {
    BlockedBy.WORKING: "Not removed while it works: reserved capacity bills either way.",
    BlockedBy.NOTIFY: "Not removed: its settings say only to notify.",
    BlockedBy.PAUSED: "Not removed while the backstop is paused.",
    BlockedBy.BREAKER: "Not removed while the breaker is tripped.",
    BlockedBy.PROBE_DEAD: "No removal time can be given while the probe is dead.",
}
_UNKNOWN_FAULT = "Not removed: this fault is not known to need repair. If it does, add it to `conditions`."
_MOST_NODES = 20
_MOST_GROUPS = 10
_MOST_BLACKOUTS = 5
_ELSEWHERE = {NodeKind.FARGATE: "on Fargate", NodeKind.HYBRID: "a hybrid node", NodeKind.HYPERPOD: "a HyperPod node"}


def list_nodes(
    records: Sequence[MachineRecord],
    now: datetime,
    notes: Callable[[MachineRecord], Sequence[str]],
    of_the_rest: Callable[[Sequence[MachineRecord]], Sequence[str]] = lambda _: (),
) -> list[str]:
    """`records` come dearest first. Nodes with the same evidence, type, zone and `notes` share a heading."""
    groups = grouped(records, lambda record: (_heading(record), tuple(notes(record))))
    shown = list(groups.items())[:_MOST_GROUPS]
    each = max(2, _MOST_NODES // max(len(shown), 1))
    lines: list[str] = []
    for (heading, shared), members in shown:
        lines += ["", heading] if lines else [heading]
        lines += [f"  {_row(record, now)}" for record in members[:each]]
        lines += [f"  and {len(members) - each:,} more"] if len(members) > each else []
        detail = members[0].fault.detail if members[0].fault else ""
        lines += [f'  {members[0].identity.name} says: "{detail}"'] if detail else []
        lines += ["  For each:"] if shared and len(members) > 1 else []
        lines += [f"  {note}" for note in shared]
    if rest := [record for members in list(groups.values())[_MOST_GROUPS:] for record in members]:
        lines += ["", " ".join([f"And {len(rest):,} more, which `gpu-backstop status` lists.", *of_the_rest(rest)])]
    return lines


def _heading(record: MachineRecord) -> str:
    identity = record.identity
    where = " in ".join(filter(None, (identity.instance_type, identity.zone)))
    finding = f"{record.fault.finding}: {record.fault.evidence}" if record.fault else "healthy"
    return f"{where}, {finding}" if where else finding


def _row(record: MachineRecord, now: datetime) -> str:
    identity = record.identity
    instance = identity.instance_id if identity.instance_id != identity.name else None
    flaws = f"({'; '.join(record.flaws)})" if record.flaws else None
    return "  ".join(filter(None, (identity.name, instance, format_duration(record.failed_for(now)), flaws)))


def describe_blackouts(blackouts: Sequence[Blackout]) -> list[str]:
    lines = [
        f"Blackout: {dark.silent:,} of {dark.running:,} nodes in {dark.where} are down."
        for dark in widest(blackouts)[:_MOST_BLACKOUTS]
    ]
    return [*lines, "They probably share a cause, such as the network, and jobs may still be running."] if lines else []


def describe_exemptions(record: MachineRecord, forecast: Forecast | None, policy: Policy, now: datetime) -> list[str]:
    """Its quarantine, and each reason why it is spared. One that lost its Node in a drain goes whatever its finding."""
    lines = ["In quarantine: it stays cordoned until `gpu-backstop readmit`."] if record.quarantined else []
    standing = (one for one in exemptions(record, policy, now) if not (forecast and one.reason is SpareReason.FINDING))
    return lines + [_describe_exemption(exemption, record, now) for exemption in standing]


def _describe_exemption(exemption: Exemption, record: MachineRecord, now: datetime) -> str:
    until = format_time(exemption.until, now) if exemption.until else ""
    if exemption.hold:
        return describe_hold(exemption.hold, until)
    if exemption.reason is SpareReason.FINDING and record.finding in NEVER_REMOVED:
        return f"Never removed: {NEVER_REMOVED[record.finding]}."
    return {
        SpareReason.NOT_EC2: f"Never removed: it is {_ELSEWHERE.get(record.identity.kind)}.",
        SpareReason.UNIDENTIFIED: "Never removed: its providerID names no EC2 instance.",
        SpareReason.STOPPED: "Left alone: the instance is stopped, so only its volumes bill.",
        SpareReason.LABELS_UNKNOWN: "Not removed: its Node is gone, so whether `exclude` matches it cannot be told.",
        SpareReason.ZONAL_SHIFT: "Left alone while its zone is under a zonal shift. It may be removed once that ends.",
        SpareReason.SET_ASIDE: f"Left alone: its Auto Scaling group has it as {exemption.detail}.",
        SpareReason.BOOTING: f"Booting: left alone until {until}.",
        SpareReason.REBOOTING: f"Karpenter is rebooting it: left alone until {until}.",
        SpareReason.FINDING: f"Not removed: `{record.finding}` is not in the `remove` setting.",
        SpareReason.UNKNOWN_FAULT: _UNKNOWN_FAULT,
    }[exemption.reason]


def describe_wait(reason: BlockedBy, rule: Policy) -> str:
    """For a node that has no removal time."""
    if reason is BlockedBy.NOTIFY and rule.action is Action.REMOVE_DEAD:
        return "Not removed, unless EC2's status checks show it dead."
    return _WAITS[reason]


def is_kept_unless_dead(record: MachineRecord, rule: Policy) -> bool:
    return rule.action is Action.REMOVE_DEAD and not (rule.blackout == "notify" and record.in_blackout)


def describe_unmarked(record: MachineRecord) -> str:
    if any(hold.source is HoldSource.DO_NOT_REPAIR for hold in record.holds):
        return "Auto Mode and Karpenter before 1.15 may still replace it."
    return "Karpenter may still replace it."


def describe_hold(hold: Hold, until: str) -> str:
    outlived = " That was on a Node object that is gone; `gpu-backstop release` ends it." if hold.outlived else ""
    return _describe_source(hold, until) + (f' Reason: "{hold.reason}".' if hold.reason else "") + outlived


def _describe_source(hold: Hold, until: str) -> str:
    if hold.source is HoldSource.EXCLUDE:
        return f'Held: it matches "{hold.value}" in the `exclude` setting.'
    if hold.source is HoldSource.DO_NOT_REPAIR:
        return f'Held by {DO_NOT_REPAIR}="{hold.value}".'
    where = f"the {'EC2 tag' if hold.source is HoldSource.TAG else 'annotation'} {HOLD_UNTIL}"
    if hold.until:
        return f"Held until {until} by {where}."
    return f'Held with no end: {where} is "{hold.value}", not an RFC 3339 time such as 2027-01-31T09:00:00Z.'
