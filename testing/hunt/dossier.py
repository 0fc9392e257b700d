"""The least and the most that the backstop can know of one server."""

from math import inf

from testing.hunt.fleet import MINUTE


class Ceiling:
    """The most that one finding's clock can show."""

    def __init__(self):
        self.failed = False
        self.since = None  # None: a probe has seen it well since it last was not
        self._banked, self._seen_well = 0, -inf

    def turn(self, failed, now):
        self.failed = failed
        if failed and self.since is None:
            self.since = now

    def sighted(self, now, recovery):
        if self.failed:
            return
        if self.since is not None:
            self._banked, self.since, self._seen_well = self.elapsed(now), None, now
        elif now - self._seen_well >= recovery:
            self._banked = 0

    def elapsed(self, now):
        return self._banked + (0 if self.since is None else now - self.since)


class Dossier:
    """What the backstop can know of one server, and what it has done to it."""

    def __init__(self, server):
        self.server = server
        self.down, self.degraded, self.unjoined = Ceiling(), Ceiling(), Ceiling()
        self.onset = None  # of the present `down` spell
        self.seen_down = -inf
        self.floor = 0  # the least that the `down` clock shows
        self.overdue_by = inf
        self.least_hold = self.most_hold = 0  # the Node's holds since a probe last saw it
        self.outlived_hold = 0  # of an earlier Node object
        self.spared_until = 0
        self.tag_seen = None
        self.quarantined = False
        self.tried = self.tried_ready = self.first_rung = self.removed = None
        self.has_receipt = self.counted = False
        self.mailed = -inf

    def changed(self, now):
        server = self.server
        self.down.turn(server.is_down if server.node else self.down.since is not None, now)
        self.degraded.turn(server.degraded_since is not None or self.quarantined, now)
        self.unjoined.turn(not server.node, now)
        if not server.is_running:
            self.onset, self.floor, self.overdue_by, self.seen_down = None, 0, inf, -inf
        elif server.is_down:
            self.onset = now if self.onset is None else self.onset
        elif server.node or not self.is_surely_down:
            self.onset = None
        if server.node:
            self.least_hold, self.most_hold = min(self.least_hold, self.hold), max(self.most_hold, self.hold)
        else:
            self.outlived_hold = max(self.outlived_hold, self.most_hold)
        if not server.is_down:
            self.tag_seen = None
        self.spared_until = min(self.spared_until, now)

    def sighted(self, now, previous, rules):
        server = self.server
        for ceiling in (self.down, self.degraded, self.unjoined):
            ceiling.sighted(now, rules.recovery)
        if server.node:
            self.least_hold = self.most_hold = self.hold
        if self.onset is None:
            return
        self.tag_seen = server.tag_until
        if now - self.seen_down > rules.recovery:
            self.floor, self.overdue_by = 0, inf
        if now - previous <= MINUTE:
            self.floor += now - (previous if self.seen_down == previous else max(previous, server.ready_since))
        self.seen_down = now
        if self.floor >= rules.alert_after:
            self.overdue_by = min(self.overdue_by, now - (self.floor - rules.alert_after))

    @property
    def hold(self):
        return inf if self.server.excluded else self.server.held_until or 0

    @property
    def is_surely_down(self):
        return self.onset is not None and self.seen_down > self.onset

    def is_surely_held(self, now):
        return now < (self.hold if self.server.node else self.least_hold)

    def may_be_held_until(self):
        return max(self.hold if self.server.node else 0, self.outlived_hold, self.server.tag_until or 0)
