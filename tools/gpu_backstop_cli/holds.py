"""Setting and lifting the hold on one node."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime

from gpu_backstop.adapters.ec2 import Ec2Error
from gpu_backstop.adapters.kube_http import ClusterError, Conflict
from gpu_backstop.backstop import Backstop
from gpu_backstop.core.fleet.marks import has_marks
from gpu_backstop.core.fleet.model import Machine, Node, NodeKind
from gpu_backstop.core.health.holds import HOLD_REASON, HOLD_UNTIL, HoldSource
from gpu_backstop.core.health.observation import holds_of
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.mail.listing import describe_hold
from gpu_backstop.core.times import write_time
from gpu_backstop_cli.connect.lookup import Found, find_machine, is_ours
from gpu_backstop_cli.exits import Refused, Unable
from gpu_backstop_cli.failures import explain_failure
from gpu_backstop_cli.output import say, utc

_ATTEMPTS = 3
_MARKS_GO = "Unless the backstop still keeps it, its marks come off within 5 minutes. Karpenter may then replace it."
_MARKS_STAY = "Its marks stay, as these settings cannot take them off. `gpu-backstop doctor` prints the commands."


def hold(backstop: Backstop, name: str, until: datetime, reason: str | None, caveats: Callable[[], list[str]]) -> None:
    """`caveats` gives `about_karpenter`, which is the same for every node."""
    state, now = backstop.ledger.read(), backstop.now()
    found = find_machine(backstop, state, name)
    machine, obstacle = found.machine, found.cluster_error
    if machine.has_ended:
        raise Refused(f"It is too late to hold {found.name}: its instance is shutting down or gone.")
    if machine.node:
        try:
            _annotate(backstop, machine.node, {HOLD_UNTIL: write_time(until), HOLD_REASON: reason})
        except ClusterError as error:
            obstacle = error
    source = HoldSource.ANNOTATION if machine.node and not obstacle else HoldSource.TAG
    if source is HoldSource.TAG:
        why = explain_failure(obstacle) if obstacle else "It has no Node."
        _tag_instead(backstop, found, why, write_time(until), reason)
    where = "annotation" if source is HoldSource.ANNOTATION else f"EC2 tag on {machine.key}"
    say(f"{found.name} is held until {utc(until, now)}, by the {where}.", *_others(backstop, state, machine, {source}))
    if (removal := state.removals.get(machine.key)) and not removal.ended:
        say(f"Its removal began at {utc(removal.started, now)} ({removal.rung}). A hold does not undo that.")
    owner = machine.node or machine.instance
    if owner and owner.kind.has_claim:
        say(*caveats())
    elif owner and owner.kind is not NodeKind.PLAIN:
        say("A hold binds only the backstop: EKS may still replace the node.")


def about_karpenter(backstop: Backstop) -> list[str]:
    if not backstop.policy.removes_nodes:
        return ["These settings mark no node, so the hold binds only the backstop: Karpenter may still replace it."]
    marked = [
        "While it is failed, the backstop marks it within a minute, to keep Karpenter's repair and consolidation off.",
        "Spot interruptions, scheduled changes and expiry are not held.",
    ]
    try:
        is_missing = backstop.cluster.is_policy_in_force() is False
    except ClusterError:
        return [*marked, "The marks need the admission policy, which could not be tried. Run: gpu-backstop doctor"]
    missing = "But the admission policy is missing, so Karpenter before 1.15 can repair it. Run: gpu-backstop doctor"
    return [*marked, missing] if is_missing else marked


def release(backstop: Backstop, name: str) -> None:
    state = backstop.ledger.read()
    found = find_machine(backstop, state, name)
    machine, lifted = found.machine, []
    if (instance := machine.instance) and is_ours(backstop, instance) and (tags := _lifting(instance.tags)):
        backstop.instances.tag(machine.key, tags)
        lifted += ["the EC2 tag"] if HOLD_UNTIL in tags else []
    if machine.node and (annotations := _lifting(machine.node.annotations)):
        _annotate(backstop, machine.node, annotations)
        lifted += ["the annotation"] if HOLD_UNTIL in annotations else []
    if not found.cluster_error and _forget_outlived(backstop, state, machine):
        lifted.append("the hold that its earlier Node had")
    say(f"Took {' and '.join(lifted)} off {found.name}." if lifted else f"Found no {HOLD_UNTIL} on {found.name}.")
    if not (unread := found.cluster_error or found.ec2_error):
        machine = find_machine(backstop, state := backstop.ledger.read(), name).machine
        say(*_others(backstop, state, machine, set()) or ["No hold remains."])
    if has_marks(machine):
        say(_MARKS_GO if backstop.policy.removes_nodes else _MARKS_STAY)
    if machine.key in state.quarantines:
        say("It stays in quarantine: only `gpu-backstop readmit` lifts that.")
    if unread:
        what = "annotations" if found.cluster_error else "EC2 tags"
        raise Unable(f"It may still be held, as its {what} could not be read. {explain_failure(unread)}")


def _lifting(marks: Mapping[str, str]) -> dict[str, None]:
    return {key: None for key in (HOLD_UNTIL, HOLD_REASON) if key in marks}


def _annotate(backstop: Backstop, node: Node, annotations: Mapping[str, str | None]) -> None:
    """Any status update changes the Node's version, so a conflict is tried again while it is the same Node."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return backstop.cluster.annotate(node, annotations)
        except Conflict:
            again = backstop.cluster.node(node.name)
            if again is None or again.key != node.key:
                raise
            node = again
    return backstop.cluster.annotate(node, annotations)


def _tag_instead(backstop: Backstop, found: Found, why: str, until: str, reason: str | None) -> None:
    instance = found.machine.instance
    not_held = "so it is NOT held. Use: gpu-backstop pause --for 2h"
    if instance is None or instance.managed or not is_ours(backstop, instance):
        raise Unable(f"{why} Its instance cannot be tagged either, {not_held}")
    try:
        backstop.instances.tag(instance.id, {HOLD_UNTIL: until, **({HOLD_REASON: reason} if reason else {})})
    except Ec2Error as error:
        raise Unable(f"{why} Tagging its instance failed ({error}), {not_held}") from None
    say(why)
    if not reason and HOLD_REASON in instance.tags:
        # EC2 removes tags in a call of its own, and the hold stands whatever comes of it.
        try:
            backstop.instances.tag(instance.id, {HOLD_REASON: None})
        except Ec2Error as error:
            say(f"The reason of its earlier hold could not be removed ({error}).")


def _forget_outlived(backstop: Backstop, state: LedgerState, machine: Machine) -> bool:
    """A hold outlives its Node, in the ledger."""
    record = state.records.get(machine.key)
    outlived = {hold.source for hold in holds_of(machine, record, backstop.policy, backstop.now()) if hold.outlived}
    if record is None or not outlived:
        return False
    kept = tuple(hold for hold in record.holds if hold.source not in outlived)
    backstop.ledger.save_records({machine.key: record}, {machine.key: replace(record, holds=kept)})
    return True


def _others(backstop: Backstop, state: LedgerState, machine: Machine, besides: set[HoldSource]) -> list[str]:
    now = backstop.now()
    return [
        describe_hold(hold, utc(hold.until, now) if hold.until else "")
        for hold in holds_of(machine, state.records.get(machine.key), backstop.policy, now)
        if hold.is_active(now) and hold.source not in besides
    ]
