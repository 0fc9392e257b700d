"""Short outages that tests start from."""

from dataclasses import replace
from itertools import cycle, islice

from testing.hunt.fleet import MINUTE
from testing.hunt.rig import Rig
from testing.hunt.rules import Rules

# The defaults with the first wait cut short: rounds at minutes 5, 20 and 35.
BRISK = Rules(alert_after=5 * MINUTE)


def outage(*kinds, fate="goes_silent", healthy=0, **rules):
    """A server of each kind fails at minute 0, just after the first probe. The healthy are of the same kinds."""
    rig = Rig(replace(BRISK, **rules), (*kinds, *islice(cycle(kinds or ["karpenter"]), healthy)))
    rig.wait(0)
    for server in rig.fleet.servers[: len(kinds)]:
        getattr(rig.fleet, fate)(server)
    return rig


def calls_of(rig, minutes):
    """Every call that the rig makes from now on, in order."""
    calls = []
    rig.hook = calls.append
    rig.wait_until(minutes)
    return calls


def at_call(rig, index, interfere):
    """`interfere` runs just before that call, and may return a fault for it."""
    seen = iter(range(-index, 1))
    rig.hook = lambda call: interfere() if next(seen, None) == 0 else None


def whenever(rig, operation, interfere, *, times=None):
    """Likewise for the calls of one operation: all of them, or the first few."""
    others, left = rig.hook, times

    def hook(call):
        nonlocal left
        if call.operation != operation or left == 0:
            return others(call)
        left = left and left - 1
        return interfere()

    rig.hook = hook
