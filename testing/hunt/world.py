"""A fleet, a virtual clock and the oracle, with a place for a backstop."""

import heapq
from itertools import count

from gpu_backstop.core.policy import Policy
from testing.hunt.fleet import EXCLUDED, MINUTE, Fleet
from testing.hunt.oracle import Oracle

_DURATIONS = ("alert_after", "repeat_every", "settle", "boot_grace", "recovery", "drain_grace")


def policy_of(rules):
    return Policy(
        cluster="prod",
        exclude=(EXCLUDED,),
        breaker={name: getattr(rules, name) for name in ("guards", "min_nodes", "max_nodes")},
        **{name: getattr(rules, name) for name in ("remove", "scope", "dry_run", "quarantine")},
        **{name: f"{getattr(rules, name) // MINUTE}m" for name in _DURATIONS},
    )


class World:
    """A subclass brings `probe`, `set_pause`, `reset_breaker`, `sound_alarm` and `abort_executions`."""

    def __init__(self, rules, kinds):
        self.now = 0
        self.policy = policy_of(rules)
        self.oracle = Oracle(rules, lambda: self.now)
        self.fleet = Fleet(lambda: self.now, self.changed)
        self.outages = set()  # the services that are down, or "probe"
        self._agenda, self._order = [], count()
        for kind in kinds:
            self.fleet.add(kind)
        self.spawn(self._minutes())

    def changed(self, server):
        self.oracle.changed(server)

    def server(self, instance_id):
        return self.fleet.servers[int(instance_id[2:], 16) - 1]

    def spawn(self, process, after=0):
        """A process is a generator that yields the seconds it sleeps for."""
        heapq.heappush(self._agenda, (self.now + after, next(self._order), process))

    def wait(self, seconds):
        until = self.now + seconds
        while self._agenda and self._agenda[0][0] <= until:
            due, _, process = heapq.heappop(self._agenda)
            self.now = max(self.now, due)
            if (sleep := next(process, None)) is not None:
                self.spawn(process, sleep)
        self.now = max(self.now, until)

    def wait_until(self, minute):
        self.wait(minute * MINUTE - self.now)

    def pause(self, seconds):
        """For 0 seconds, to resume."""
        self.set_pause(int(self.now) + seconds)
        self.oracle.paused(int(self.now) + seconds)

    def _minutes(self):
        while True:
            self.fleet.tick()
            if "probe" in self.outages:
                self.oracle.trouble()
            else:
                self.probe()
            self.oracle.audit()
            yield MINUTE - self.now % MINUTE
