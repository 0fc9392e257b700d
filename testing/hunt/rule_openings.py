"""Openings that put each rule for a node's removal time to the test."""

from testing.hunt import moves
from testing.hunt.fleet import GROUP, MINUTE, NODE_POOLS, ZONES
from testing.hunt.openings import opening, until_overdue

_FAR = f"karpenter {NODE_POOLS[1]} {ZONES[1]}"
# The long wait is well over `settle`, and a point of GPU power can arrive before a node is overdue.
_ROOMY = {"alert_after": 16 * MINUTE, "repeat_every": 4 * MINUTE, "settle": 2 * MINUTE, "boot_grace": 0}
_LIVE = {"dry_run": False, "guards": "risky", "dev_rule": ()}


def _neighbours_fail_near_the_deadline(world, server, random):
    fleet, neighbours = world.fleet, world.fleet.servers[1:3]
    for other in neighbours:
        if random.random() < 0.25:
            fleet.starts_working(other)
    fleet.goes_silent(server)
    until_overdue(world, random.choice((-4, -3, -1, 2)) * MINUTE)
    for other in neighbours:
        random.choice((*[fleet.goes_silent] * 3, fleet.is_taken_down_for_maintenance, fleet.dies))(other)
    if random.random() < 0.3:
        fleet.add(server.kind, server.pool, old=False)
    world.wait(random.randint(3, 9) * MINUTE)


@opening("group", "group", f"reserved {GROUP}", "group", "group", **_ROOMY | _LIVE)
def its_own_pool_follows(world, server, random):
    _neighbours_fail_near_the_deadline(world, server, random)


@opening("karpenter", "karpenter", _FAR, "karpenter", _FAR, **_ROOMY)
def another_pool_follows_too(world, server, random):
    _neighbours_fail_near_the_deadline(world, server, random)


@opening("protected", "karpenter", "karpenter", "karpenter", **_ROOMY)
def its_pool_follows_one_that_stays(world, server, random):
    _neighbours_fail_near_the_deadline(world, server, random)


@opening("group", "group", "group", f"protected {NODE_POOLS[1]}", **_ROOMY | _LIVE | {"repeat_every": 5 * MINUTE})
def one_fails_an_hour_after_the_step(world, server, random):
    world.fleet.goes_silent(server)
    world.repair.tolerates = None
    world.fleet.goes_silent(world.fleet.servers[3])  # which keeps the incident open
    until_overdue(world, random.randint(50, 70) * MINUTE)
    world.fleet.goes_silent(world.fleet.servers[1])
    world.wait(10 * MINUTE)


@opening("group", "group", settle=5 * MINUTE, recovery=10 * MINUTE)
def it_flaps_past_its_deadline(world, server, random):
    down, up = random.randint(1, 7) * MINUTE, random.choice((1, 1, 2, 4)) * MINUTE
    rules = world.oracle.rules
    times = (rules.alert_after + random.choice((0, 6)) * rules.repeat_every) // down + 2
    moves.flap(world, 0, down, up, times)
    world.wait(times * (down + up))


@opening("group", "group", **_ROOMY | {"spare_working": 20 * MINUTE})
def power_cannot_be_read_at_the_deadline(world, server, random):
    random.choice((world.fleet.goes_silent, world.fleet.keeps_working))(server)
    until_overdue(world, random.choice((-1, -1, 2)) * MINUTE)
    moves.suffer_outage(world, "cloudwatch", random.choice((3, 40)) * MINUTE)
    world.wait(random.randint(3, 30) * MINUTE)


@opening("karpenter", "group", "group", remove=("down", "degraded"))
def an_exemption_with_no_end_ends(world, server, random):
    fleet, shift = world.fleet, world.fleet.is_shifted_or_shifted_back
    fail, spare, release = random.choice(
        (
            (fleet.goes_silent, fleet.is_marked_do_not_repair, fleet.is_released),
            (fleet.goes_silent, fleet.is_excluded, fleet.is_released),
            (fleet.goes_silent, shift, shift),
            (fleet.shows_an_unknown_fault, fleet.is_released, fleet.degrades),
        )
    )
    spare(server)
    fail(server)
    until_overdue(world, random.randint(-4, 4) * MINUTE)
    release(server)
    world.wait(3 * MINUTE)


@opening("karpenter", "karpenter", _FAR, _FAR, "group", f"group {GROUP} {ZONES[1]}", "group", blackout="remove")
def a_pool_or_a_zone_goes_dark(world, server, random):
    place = random.choice((*NODE_POOLS, *ZONES))
    moves.cut_off(world, 2 * world.oracle.rules.alert_after, False, place, *random.choice(moves.DARKNESS))
    until_overdue(world, random.randint(-3, 3) * MINUTE)


@opening("group", f"reserved {GROUP}", "group", **_ROOMY | {"spare_working": 50 * MINUTE})
def a_job_outlives_its_kubelet(world, server, random):
    server = random.choice(world.fleet.servers[:2])
    world.fleet.keeps_working(server)
    world.wait(random.randint(0, 15) * MINUTE)
    random.choice((world.fleet.dips, world.fleet.stops_working, world.fleet.hangs, world.fleet.dies))(server)
    world.wait(random.randint(15, 65) * MINUTE)


@opening(*["karpenter"] * 5, **_ROOMY | _LIVE | {"spare_working": 20 * MINUTE})
def one_is_kept_where_repair_is_blocked(world, server, random):
    fleet = world.fleet
    world.repair.tolerates = 10 * MINUTE
    keep = (fleet.is_excluded, fleet.is_marked_do_not_repair, fleet.is_tagged, fleet.is_held, fleet.starts_working)
    for fate in (fleet.is_marked_do_not_disrupt, random.choice(keep))[random.randrange(2) :]:
        fate(server)
    for other in fleet.servers[:3]:
        fleet.goes_silent(other)
    if random.random() < 0.2:
        moves.suffer_outage(world, "marks", 25 * MINUTE)
    until_overdue(world, random.randint(1, 12) * MINUTE)
    random.choice((fleet.recovers, fleet.is_released, fleet.stops_working))(server)
    world.wait(8 * MINUTE)


@opening("karpenter", "group", "group", remove=("down", "degraded"))
def an_agent_reports_a_fault_that_may_be_harmless(world, server, random):
    world.fleet.shows_an_unknown_fault(random.choice(world.fleet.servers[:2]))
    until_overdue(world, 2 * MINUTE)


@opening("group", "karpenter", "group", "karpenter", action="remove-dead", remove=("down", "degraded"))
def only_the_dead_are_to_go(world, server, random):
    fleet = world.fleet
    for other in fleet.servers[:2]:
        random.choice((fleet.goes_silent, fleet.dies, fleet.hangs, fleet.degrades))(other)
    until_overdue(world, 2 * MINUTE)
