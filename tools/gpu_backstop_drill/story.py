"""A finished drill, told for a person: a timeline with each mail in full, and the cost."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum

from rich.text import Text

from gpu_backstop.core.costs import list_prices
from gpu_backstop_config.validation_errors import printable
from gpu_backstop_drill.clock import minute_of, moment_of
from gpu_backstop_drill.cluster.kinds import EVENT
from gpu_backstop_drill.fleet.machine import Machine
from gpu_backstop_drill.observations import alerts, deeds, pool_changes
from gpu_backstop_drill.scenario import NODE_EFFECTS, Event
from gpu_backstop_drill.world import World

MOST_NAMES = 6
_MARGIN = " " * 6

_PHRASES = {
    "node_object: deleted": "Node object deleted by hand",
    "node_object: registered": "Node object registered again",
    "pods: protected": "running pods that no graceful drain can evict",
    "instance: protected": "termination protection on",
    "instance: unprotected": "termination protection off",
    "instance: survives-deletion": "Karpenter will fail to stop this instance",
    "instance: hangs": "its shutdown will never end",
    "instance: standby": "put in Standby in its Auto Scaling group",
    "instance: in-service": "back in service in its Auto Scaling group",
    "cordon: True": "cordoned by someone else",
    "cordon: False": "uncordoned by someone else",
    "on_reboot: recovers": "a reboot would mend it",
    "admission_policy: True": "the admission policy is applied",
    "admission_policy: False": "the admission policy is deleted",
    "gpu_power: none": "GPU power is no longer reported",
}


class Voice(IntEnum):
    """Who tells of something, in the order in which they speak within a minute."""

    SCENARIO = 0
    KARPENTER = 1
    ALARM = 2
    BACKSTOP = 3
    EC2 = 4
    MAIL = 5
    PAGE = 6


_STYLES = {Voice.SCENARIO: "yellow", Voice.ALARM: "red", Voice.BACKSTOP: "green", Voice.MAIL: "cyan", Voice.PAGE: "red"}


@dataclass(frozen=True)
class Entry:
    minute: int
    voice: Voice
    headline: str
    quoted: str = ""


def tell(world: World) -> Text:
    text = Text()
    text.append(f"{printable(world.scenario.plot.title or 'A drill')}\n", "bold")
    text.append("The real stack and handlers, in a modelled account and cluster, on a virtual clock.\n\n", "dim")
    text.append(" min  UTC\n", "dim")
    entries = [*_scenario(world), *_fleet(world), *_stack(world), *_pages(world)]
    for entry in sorted(entries, key=lambda entry: (entry.minute, entry.voice)):
        text.append(f"{entry.minute:4}  {moment_of(entry.minute):%H:%M}  ")
        text.append(f"{entry.voice.name.lower():11}", _STYLES.get(entry.voice, ""))
        text.append(f"{printable(entry.headline)}\n", "bold" if entry.voice is Voice.MAIL else "")
        if entry.quoted:
            lines = (f"{_MARGIN}| {printable(line)}".rstrip() for line in entry.quoted.rstrip().split("\n"))
            text.append("\n{}\n\n".format("\n".join(lines)))
    text.rstrip()
    return text.append(f"\n\n{_cost(world)}")


def _names(names: Iterable[str]) -> str:
    listed = sorted(set(names), key=lambda name: (len(name), name))
    more = f" and {len(listed) - MOST_NAMES} more" if len(listed) > MOST_NAMES else ""
    return ", ".join(listed[:MOST_NAMES]) + more


def _grouped(voice: Voice, happenings: Iterable[tuple[datetime | None, str, str]]) -> Iterator[Entry]:
    """One entry for all the nodes to which the same thing happened in the same minute."""
    nodes: dict[tuple[int, str], list[str]] = defaultdict(list)
    for moment, phrase, node in happenings:
        if moment:
            nodes[minute_of(moment), phrase].append(node)
    return (Entry(minute, voice, phrase.format(_names(names))) for (minute, phrase), names in nodes.items())


def _describe(event: Event, key: str) -> str:
    value = event.model_dump(exclude_unset=True)[key]
    if key in ("condition", "claim_condition"):
        owner = "NodeClaim " if key == "claim_condition" else ""
        return f"{owner}{value['type']}={value['status']}" + (f" ({value['reason']})" if value.get("reason") else "")
    if key == "console":
        return f"the console logs {value!r}"
    if key == "gpu_power" and value is not None:
        return f"GPU power reads {value:g}"
    if key == "zonal_shift":
        return f"a zonal shift away from {value['zone']} {'starts' if value['active'] else 'ends'}"
    if isinstance(value, dict):
        return f"{key} " + ", ".join(f"{name}={part}" for name, part in value.items())
    plain = f"{key}: {'none' if value is None else value}"
    return _PHRASES.get(plain, plain)


def _scenario(world: World) -> Iterator[Entry]:
    plot = world.scenario.plot
    if plot.deployed <= world.minute:
        pools = ", ".join(f"{pool.name} ({pool.nodes} x {pool.instance_type})" for pool in plot.pools)
        how = "" if plot.admission_policy else " without its admission policy"
        yield Entry(plot.deployed, Voice.SCENARIO, f"the backstop is deployed{how}; pools: {pools or 'none'}")
    for event in plot.events:
        for key in event.effects:
            if key != "run" and event.at <= world.minute:
                subject = f"{_names(event.nodes)}: " if key in NODE_EFFECTS else ""
                yield Entry(event.at, Voice.SCENARIO, subject + _describe(event, key))
    for command in world.commands:
        ending = f" (exit code {command.exit_code})" if command.exit_code else ""
        line = f"$ gpu-backstop {shlex.join(command.words)}{ending}"
        yield Entry(minute_of(command.moment), Voice.SCENARIO, line, command.output)


def _fleet(world: World) -> Iterator[Entry]:
    machines = world.fleet.machines.values()
    first_blocked: dict[str, datetime] = {}
    for event in world.cluster.store.all(EVENT):
        first_blocked.setdefault(event["involvedObject"]["name"], datetime.fromisoformat(event["firstTimestamp"]))
    blocked = "will not repair {}: over 20% of the pool is unhealthy"
    yield from _grouped(Voice.KARPENTER, ((moment, blocked, name) for name, moment in first_blocked.items()))
    refused = "cannot repair {}: the admission policy refuses it"
    yield from _grouped(Voice.KARPENTER, ((machine.repair_refused, refused, machine.name) for machine in machines))
    yield from _grouped(Voice.SCENARIO, ((m.emptied, "{}: the pods move away", m.name) for m in machines))
    removal = {False: "deleted the NodeClaim of {}", True: "consolidated the empty {}"}
    yield from _grouped(Voice.KARPENTER, ((m.karpenter_removed, removal[m.consolidated], m.name) for m in machines))
    launched = (machine for machine in machines if machine.created >= moment_of(world.first_minute))
    yield from _grouped(Voice.EC2, ((machine.created, "launched {}", machine.name) for machine in launched))
    yield from _grouped(Voice.EC2, ((machine.left_running, "{} stopped running", machine.name) for machine in machines))


def _stack(world: World) -> Iterator[Entry]:
    for moment, name, state in world.aws.alarms.changes:
        if state == "ALARM":
            yield Entry(minute_of(moment), Voice.ALARM, f"{name} fires")
    for execution in world.executions:
        yield Entry(execution.minute, Voice.BACKSTOP, f"the {execution.started_by} starts an execution")
        if execution.stopped and execution.status != "SUCCEEDED":
            yield Entry(minute_of(execution.stopped), Voice.BACKSTOP, f"an execution ends as {execution.status}")
    yield from _grouped(Voice.BACKSTOP, ((deed.moment, f"{deed.what} {{}}", deed.node) for deed in deeds(world)))
    for change in pool_changes(world):
        setting = f"{change['limit']} to {'no limit' if change['value'] is None else change['value']}"
        yield Entry(change["minute"], Voice.BACKSTOP, f"set pool {change['pool']}'s {setting}")
    yield from (Entry(mail.minute, Voice.MAIL, mail.subject, mail.body) for mail in world.mails)


def _pages(world: World) -> Iterator[Entry]:
    ringing: set[str] = set()
    for alert in alerts(world):
        if alert["action_needed"] != (alert["key"] in ringing):
            ringing ^= {alert["key"]}
            what = "a person is paged" if alert["action_needed"] else "the page ends"
            yield Entry(alert["minute"], Voice.PAGE, f"{what} ({alert['key'].split('/', 3)[3]})")


def _cost(world: World) -> str:
    """Minutes of running while not Ready, as the model counted them, at list prices or the scenario's own."""
    prices = {**list_prices.USD_PER_HOUR, **world.scenario.settings.prices}
    down = [machine for machine in world.fleet.machines.values() if machine.minutes_down and machine.accelerator]
    if not down:
        return "Cost (modelled): no accelerator node ran while it was not Ready."
    priced = [(machine, prices[machine.instance_type]) for machine in down if machine.instance_type in prices]
    minutes = sum(len(machine.minutes_down) for machine in down)
    spent = sum(len(machine.minutes_down) * price / 60 for machine, price in priced)
    dollars = f", ${spent:,.0f} at on-demand prices" if priced else ""
    lines = [f"Cost (modelled): {_names(m.name for m in down)} ran {minutes} node-minutes while not Ready{dollars}."]
    if unpriced := {machine.instance_type for machine in down} - prices.keys():
        lines.append(f"The price of {_names(unpriced)} is unknown, and is left out.")
    if still := [(machine, price) for machine, price in priced if _bills_while_down(world, machine)]:
        daily = sum(price for _, price in still) * 24
        lines.append(
            f"At the end {_names(m.name for m, _ in still)} still ran while not Ready, at ${daily:,.0f} a day."
        )
    return "\n".join(lines)


def _bills_while_down(world: World, machine: Machine) -> bool:
    return machine.state == "running" and not world.fleet.is_ready(machine)
