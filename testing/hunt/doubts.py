"""A node in doubt goes only `repeat_every` after a mail has given its time, and not before that time."""

from collections import defaultdict
from math import inf

from testing.hunt.checks import Check, removal_times
from testing.hunt.fleet import MINUTE
from testing.hunt.truth import SAMPLING

GAP = 5 * MINUTE
_HEADS_UP_TAKES = 2 * MINUTE  # which must not put off a removal


class DoubtNeedsAWarning(Check):
    """It knows only the doubts that the backstop must have seen, and dates each as early as it may have begun."""

    def __init__(self, oracle):
        super().__init__(oracle)
        self._doubts = defaultdict(dict)  # by server and cause: since when
        self._warnings = defaultdict(list)  # by server: when a mail went, and the time that it gave
        self._seen_failed, self._seen_well = {}, {}  # when it last was, and for the former with which finding
        self._glimpsed_with = {}  # its finding at the end of a gap
        self._dark_in_this_round = {}
        self._glimpsed = self._power_unread = -inf
        self._power_unread_since = None

    def causes(self, server):
        """Those that are in force, and since when."""
        rules = self.rules.of(server)
        found = dict(self._doubts[server])
        if server in self._dark_in_this_round:
            found.setdefault("a blackout", self._dark_in_this_round[server])
        if self.now - self._seen_well.get(server, -inf) >= rules.settle:
            found.pop("a relapse", None)
        if self._is_gap():
            found["a gap"] = self.oracle.last_sight + GAP
        if self._power_unread >= self.oracle.step_began and rules.spare_working and not server.is_dead:
            found["unread power"] = self._power_unread_since
        return found

    def is_unwarned(self, server):
        return any(not self._warned(server, since, self.rules.repeat_every) for since in self.causes(server).values())

    def step(self, server, require):
        rules, truth = self.rules.of(server), self.oracle.truths[server]
        for cause, since in self.causes(server).items():
            self.oracle.tally[f"steps after {cause}"] += 1
            require(cause != "a blackout" or rules.blackout == "remove", "it is only to be mailed about")
            times = self._warned(server, since, rules.repeat_every)
            require(times, f"it is in doubt after {cause}, and was not warned of in time")
            may_be_sooner = self.oracle.meddled >= since or server.working_since is not None  # as that mail said
            require(self.now >= min(times) or may_be_sooner, "a mail gave it a later time")
        if rules.warn_after and truth.first_step == self.now:
            lead = min(rules.repeat_every, rules.alert_after - rules.warn_after - _HEADS_UP_TAKES)
            require(self._warned(server, truth.may_have_failed_since, lead), "no mail has warned of it in time")

    def _warned(self, server, since, lead):
        """A round's mail that is under a minute late counts as on time."""
        return [at for sent, at in self._warnings[server] if since <= sent < self.now - lead + MINUTE]

    def mail(self, mail):
        if not self.rules.dry_run:
            for server, at in removal_times(mail, self.oracle.truths, loosely=True):
                self._warnings[server].append((self.now, at))

    def round_begins(self):
        self._dark_in_this_round = self.oracle.blackouts.members()

    def power_asked_for(self, is_answered, is_last):
        if not is_answered:
            self._power_unread = self.now
            self._power_unread_since = self.now if self._power_unread_since is None else self._power_unread_since
        elif is_last:
            self._power_unread, self._power_unread_since = -inf, None

    def glimpsed(self):
        for server, truth in self.oracle.truths.items() if self._is_gap() else ():
            if truth.finding and self.oracle.is_watched(server):
                self._doubts[server]["a gap"] = self.oracle.last_sight + GAP
                self._glimpsed_with[server] = truth.finding
        self._glimpsed = self.now

    def _is_gap(self):
        return self.oracle.last_sight > -inf and self.now - self._glimpsed > GAP

    def sighted(self):
        dark = self.oracle.blackouts.members()
        for server, truth in self.oracle.truths.items():
            _, at = self._seen_failed.get(server, (None, self.now))
            may_have_cleared = self.now - at > MINUTE and self.now - at >= self.rules.recovery
            if may_have_cleared or not self.oracle.is_watched(server):
                self._forget(server)
            if truth.finding and self.oracle.is_watched(server):
                self._see_failed(server, truth, dark)
            elif server in self._seen_failed and not truth.has_failed:
                self._seen_well[server] = self.now

    def _see_failed(self, server, truth, dark):
        doubts = self._doubts[server]
        if server in self._seen_well:
            doubts.setdefault("a relapse", truth.may_have_failed_since)
        if server in dark:
            doubts.setdefault("a blackout", dark[server])
        if self.oracle.is_exempt_with_no_end(truth):
            doubts["an exemption with no end"] = self.now
        self._seen_failed[server] = truth.finding, self.now

    def changed(self, server, by_us):
        truth = self.oracle.truths[server]
        finding, at = self._seen_failed.get(server, (self._glimpsed_with.get(server, truth.finding), self.now))
        may_have_cleared = self.now - at > min(SAMPLING, self.rules.recovery) and self.now - at >= self.rules.recovery
        may_have_cleared |= truth.finding is None and server not in self._seen_failed  # it was only glimpsed
        is_another = truth.finding not in (None, finding) or (truth.finding is None and not server.node)
        if is_another or may_have_cleared or server.in_standby or server.twin or not server.is_running:
            self._forget(server)

    def _forget(self, server):
        """Its failure may have ended, and its doubts with it."""
        self._glimpsed_with.pop(server, None)
        for memory in (self._doubts, self._seen_failed, self._seen_well, self._dark_in_this_round):
            memory.pop(server, None)
