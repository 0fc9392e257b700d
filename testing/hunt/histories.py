"""What a history is made of. Hypothesis and the soak draw from the same tables.

Entries are repeated to make them likelier.
"""

from collections import Counter
from random import Random

from testing.hunt.fleet import KINDS, MINUTE
from testing.hunt.oracle import Rules
from testing.hunt.rig import CALLERS, FAULTS, Rig, as_in_lambda


def _minutes(*amounts):
    return [amount * MINUTE for amount in amounts]


# Short, so that a history holds several incidents. One history in ten keeps the defaults instead.
TIMING = {
    "alert_after": _minutes(5, 6, 8, 12),
    "repeat_every": _minutes(5, 3, 4, 10),
    "settle": _minutes(2, 0, 5),
    "boot_grace": _minutes(4, 0, 15),
    "recovery": _minutes(3, 1, 10),
    "drain_grace": _minutes(4, 0, 10),
}
SETTINGS = {
    "remove": [("down",)] * 4 + [("down", "degraded"), ("down", "unjoined"), ("down", "degraded", "unjoined")],
    "scope": ["gpu"] * 4 + ["all"],
    "dry_run": [False] * 19 + [True],
    "quarantine": [False] * 3 + [True],
    "guards": ["risky"] * 4 + ["all"],
    "min_nodes": [2, 1],
    "max_nodes": [10, 2],
}
SERVER_KINDS = ["karpenter", "group", "stubborn", *KINDS]
FATES = [
    *["goes_silent", "recovers"] * 4,
    *["fails", "degrades", "loses_its_node"] * 2,
    *["joins_again", "loses_its_name", "is_stopped", "is_started", "is_terminated"],
    *["is_held", "is_marked_do_not_repair", "is_excluded", "is_tagged", "is_released"],
]
SURPRISES = ["recovers", "fails", "loses_its_name", "is_held", "is_tagged", "is_stopped", "is_terminated", "pause"]
WAITS = [MINUTE, 0, 20, *_minutes(2, 3, 5, 8)]


def befall(world, fate, index):
    servers = world.fleet.servers
    getattr(world.fleet, fate)(servers[index % len(servers)])


def strike(world, how_many):
    """The first servers fail in ways that these settings act on."""
    rules = world.oracle.rules
    fates = ["degrades", "goes_silent"] if rules.quarantine or "degraded" in rules.remove else ["goes_silent"]
    for index, server in enumerate(world.fleet.servers[:how_many]):
        getattr(world.fleet, fates[index // 2 % len(fates)])(server)


def flap(world, index, down, up, times):
    """It ends on a failure that lasts."""

    def flapping():
        for _ in range(times):
            befall(world, "goes_silent", index)
            yield down
            befall(world, "recovers", index)
            yield up
        befall(world, "goes_silent", index)

    world.spawn(flapping())


def suffer_outage(world, service, seconds):
    def outage():
        world.outages.add(service)
        yield seconds
        world.outages.discard(service)

    world.spawn(outage())


def toggle_controllers(world):
    world.fleet.controllers_work = not world.fleet.controllers_work


def pace(world):
    """Waits are stretched in proportion to the settings."""
    return max(1, world.oracle.rules.alert_after // (10 * MINUTE))


def run_out(world):
    """Go on until nothing is owed, or for long enough that whatever is late shows."""
    rules = world.oracle.rules
    until = world.now + rules.alert_after + 4 * rules.repeat_every + 20 * MINUTE
    world.outages.clear()
    while world.now < until and world.oracle.awaits_something():
        world.wait(MINUTE)


def play(seed: int, *, trace: list[str] | None = None) -> Counter[str]:
    """One history, through the real handlers. Raises AssertionError if a promise is broken."""
    random = Random(seed)
    tables = SETTINGS if random.random() < 0.1 else SETTINGS | TIMING
    rules = Rules(**{name: random.choice(values) for name, values in tables.items()})
    kinds = random.choices(SERVER_KINDS, k=random.randint(1, 4))
    world = Rig(rules, kinds)
    trace = [] if trace is None else trace
    with as_in_lambda():
        world.wait(random.choice((20, 20, 0)))
        world.fleet.controllers_work = random.random() < 0.7
        strike(world, failing := random.randint(1, 3))
        trace.append(f"{rules}\n{kinds}, {failing} failing, controllers work: {world.fleet.controllers_work}")
        for _ in range(random.randint(2, 14)):
            move, *arguments = _draw_move(world, random)
            trace.append(f"minute {world.now / MINUTE:.2f}: {move.__name__} {' '.join(map(str, arguments))}")
            move(world, *arguments)
            world.wait(random.choice(WAITS) * pace(world))
        run_out(world)
    return world.oracle.tally + Counter(minutes=int(world.now // MINUTE))


def _draw_move(world, random):
    if random.random() < 0.5:
        return befall, random.choice(FATES), random.randrange(12)
    if random.random() < 0.2:
        down, up = random.choice(WAITS) * pace(world), random.choice(WAITS)
        return flap, random.randrange(12), down, up, random.randint(1, 4)
    moves = [
        *[(suffer_outage, random.choice(world.SERVICES), random.choice(_minutes(1, 3, 12, 30)))] * 3,
        (toggle_controllers,),
        *[(Rig.pause, random.choice(_minutes(0, 4, 20)))] * 2,
        (Rig.reset_breaker,),
        (Rig.sound_alarm, random.choice(WAITS)),
        (Rig.abort_executions,),
        *[(Rig.sabotage, random.choice(CALLERS), random.randrange(30), random.choice(FAULTS))] * 5,
        *[(Rig.surprise, random.choice(SURPRISES))] * 4,
    ]
    return random.choice(moves)
