"""GPU power as EC2 publishes it: a point for each five minutes, which arrives late."""

from dataclasses import dataclass
from math import inf

from testing.hunt.fleet import MINUTE

PERIOD = 5 * MINUTE
_IDLE, _WORKING_ABOVE, _BUSY = 10, 40, 80  # percent


@dataclass
class Meter:
    lag: int = 5 * MINUTE  # from the end of a period until its point can be read
    in_fractions: bool = False

    def points(self, server, since, now):
        """The start and the percentage of each point that can be read, oldest first."""
        first, last = int(-(-since // PERIOD)), int((now - self.lag) // PERIOD) - 1
        return [(index * PERIOD, _mean(server, index * PERIOD)) for index in range(first, last + 1)]

    def shows_work(self, server, now):
        """Some point is high in the last 20 minutes, and as many more as its longest recent dip of up to 20."""
        points = self.points(server, (now - 120 * MINUTE) // PERIOD * PERIOD, now)
        levels = "".join("H" if percent >= _WORKING_ABOVE else "l" for _, percent in points)
        dip = max((len(low) for low in levels.split("H")[1:-1] if len(low) <= 4), default=0) * PERIOD
        return "H" in levels and now - points[levels.rindex("H")][0] <= 20 * MINUTE + dip

    def published(self, percent):
        return percent / 100 if self.in_fractions else percent


def _mean(server, start):
    if server.working_since is None and not server.worked:
        return _IDLE
    spells = server.worked if server.working_since is None else [*server.worked, (server.working_since, inf)]
    minutes = range(start, start + PERIOD, MINUTE)
    busy = sum(_covers(spells, at) and not _covers(server.dips, at) for at in minutes)
    return _IDLE + (_BUSY - _IDLE) * busy / len(minutes)


def _covers(spells, at):
    return any(began <= at < ended for began, ended in spells)
