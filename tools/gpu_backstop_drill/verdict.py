"""Whether a drill went as it should have."""

import re
from collections.abc import Iterator
from datetime import timedelta

from gpu_backstop.resource_names import FIRE_DRILL_REASON
from gpu_backstop_drill.clock import moment_of
from gpu_backstop_drill.observations import NodeFate, crashes, fates, receipts
from gpu_backstop_drill.scenario import Expectation, Fate
from gpu_backstop_drill.world import World

_ALARM_MAY_LEAD_BY = timedelta(minutes=2)


def failures(world: World) -> list[str]:
    """One line for each thing that went wrong. Without `expect`, that is only a broken stack."""
    found = [*world.faults, *_broken_functions(world), *_early_alarm(world)]
    if expect := world.scenario.plot.expect:
        found += [
            f"minute {one['minute']}: the {one['function']} crashed: {one['error']}" for one in crashes(world)[:3]
        ]
        found += [*_mail_failures(expect, world), *_node_failures(expect, world)]
    return found


def _broken_functions(world: World) -> Iterator[str]:
    for function in world.aws.functions.by_role:
        runs = [run for run in world.invocations if run.function == function]
        crashed = [run.error for run in runs if run.crashed and run.error]
        if crashed and all(run.error for run in runs):
            yield f"the {function} function never ran to its end: {': '.join(crashed[0].values())}"


def _early_alarm(world: World) -> Iterator[str]:
    """It would go unseen otherwise: its execution ends silently, and the probe opens the incident in its place."""
    plot, settings = world.scenario.plot, world.scenario.settings
    first_failure = max(plot.deployed, min((event.at for event in plot.events), default=plot.minutes))
    earliest = (
        moment_of(first_failure) + min(rule.alert_after for rule in settings.by_rule.values()) - _ALARM_MAY_LEAD_BY
    )
    for execution in world.executions:
        if (
            execution.started_by == "alarm"
            and execution.started < earliest
            and FIRE_DRILL_REASON not in execution.input
        ):
            yield f"minute {execution.minute}: the alarm went off before any node could be close to overdue"


def _within(minute: int | None, span: str | None) -> bool:
    if span == "any":
        return True
    if span is None or minute is None:
        return span is None and minute is None
    first, *last = re.split(r"(?<=\d)-", span)
    return int(first) <= minute <= int(last[0] if last else first)


def _mail_failures(expect: Expectation, world: World) -> Iterator[str]:
    mails = [mail for mail in world.mails if mail.kind not in expect.ignore]
    got = sorted((mail.kind, mail.minute) for mail in mails)
    wanted = sorted((line.split() for line in expect.mails), key=lambda entry: entry[0])
    if len(got) != len(wanted) or not all(
        kind == wanted_kind and _within(minute, span)
        for (kind, minute), (wanted_kind, span) in zip(got, wanted, strict=True)
    ):
        sent = ", ".join(f"{mail.kind} {mail.minute}" for mail in mails)
        yield f"mails: expected {', '.join(expect.mails) or 'none'}; got {sent or 'none'}"
    text = "\n".join(f"{mail.subject}\n{mail.body}" for mail in world.mails).lower()
    yield from (f"no mail mentions {phrase!r}" for phrase in expect.mentions if phrase.lower() not in text)
    opened_by = world.executions[0].started_by if world.executions else "nothing"
    if expect.opened_by not in (None, opened_by):
        yield f"the first execution was started by {opened_by}, not by the {expect.opened_by}"


def _node_failures(expect: Expectation, world: World) -> Iterator[str]:
    got = fates(world)
    wanted = {name: fate for names, fate in expect.nodes.items() for name in names.split()}
    yield from (f"{name}: there never was such a node" for name in wanted if name not in got)
    for name, fate in got.items():
        if (wish := wanted.get(name, Fate())) and not _meets(fate, wish):
            seen = (
                fate.removed_by,
                fate.removed_minute,
                fate.stopped_minute,
                fate.cordoned_minute,
                fate.rebooted_minute,
            )
            yield f"{name}: expected {_spell(*wish.model_dump().values())}; got {_spell(*seen)}"
    removed = sum(fate.removed_by == "backstop" for fate in got.values())
    if expect.removed not in (None, removed):
        yield f"the backstop removed {removed} nodes, not {expect.removed}"
    kept = sorted({receipt.node for receipt in receipts(world) if receipt.before_removal})
    if expect.receipts is not None and kept != sorted(expect.receipts):
        yield f"receipts before removal: expected {sorted(expect.receipts)}; got {kept}"


def _meets(fate: NodeFate, wish: Fate) -> bool:
    return (
        fate.removed_by == wish.by
        and _within(fate.removed_minute, wish.removed)
        and _within(fate.stopped_minute, wish.stopped)
        and _within(fate.cordoned_minute, wish.cordoned)
        and _within(fate.rebooted_minute, wish.rebooted)
    )


def _spell(*values: object) -> str:
    parts = [f"{key} {value}" for key, value in zip(Fate.model_fields, values, strict=True) if value is not None]
    return ", ".join(parts) or "untouched"
