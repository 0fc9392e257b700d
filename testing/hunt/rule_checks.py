"""The promises about signs of life, reboots, and the settings that each rule may have."""

from math import inf

from testing.hunt.checks import Check
from testing.hunt.fleet import MINUTE

_POINT_IS_READ_AFTER = 16 * MINUTE  # its period begins within 5 minutes, it can be read 10 later, and a probe is late


class WhatWorksIsKept(Check):
    def step(self, server, require):
        rules, truth, oracle = self.rules.of(server), self.oracle.truths[server], self.oracle
        require(rules.action != "notify", "its rule says only to notify")
        if oracle.troubled < self.now - 2 * _POINT_IS_READ_AFTER:
            require(not server.in_standby, "it is in Standby")
            require(not server.is_shifted, "its zone is under a zonal shift")
            works = server.working_since is not None and not server.is_dead and server.is_down
            if works and max(server.working_since, truth.onset, server.launched) < self.now - _POINT_IS_READ_AFTER:
                oracle.tally["working nodes removed in the end"] += 1
                is_time = truth.down.elapsed(self.now) >= rules.alert_after + rules.spare_working
                require(is_time or not rules.spare_working, "it still works")


class RebootsComeFirst(Check):
    def __init__(self, oracle):
        super().__init__(oracle)
        self._rebooted, self._touched = {}, set()

    def action(self, act, server, require):
        rebooted, truth = self._rebooted.get(server, -inf), self.oracle.truths[server]
        is_untroubled = self.oracle.troubled == -inf
        wants_one = self.rules.of(server).action == "reboot" and server.kind != "auto"
        if act == "reboot":
            require(wants_one and truth.down.failed, "it is not to be rebooted")
            require(self.now >= rebooted + 24 * 60 * MINUTE, "it was rebooted less than a day ago")
            require(not (server.is_dead and is_untroubled), "its host is dead")
            self._rebooted[server] = self.now
            return
        is_same_failure = server.is_down and truth.onset <= rebooted and server.launched < rebooted
        require(not (is_same_failure and is_untroubled) or self.now >= rebooted + 20 * MINUTE, "it is rebooting")
        if wants_one and server.is_down and is_untroubled and server not in self._touched:
            require(server.is_dead or server.is_unreachable or rebooted > -inf, "it was not rebooted first")
        self._touched.add(server)


class OnlyItsOwnGoAlong(Check):
    """A node that is not overdue has the long wait, unless an overdue node of its own rule takes it along."""

    def __init__(self, oracle):
        super().__init__(oracle)
        self._rules = set()

    def round_begins(self):
        oracle = self.oracle
        self._rules = self._rules if oracle.open_since is not None or oracle.troubled > -inf else set()
        overdue = (server for server, truth in oracle.truths.items() if oracle.may_be_overdue(truth, self.now))
        self._rules |= {self.rules.name_of(server) for server in overdue if self.rules.of(server).action != "notify"}

    def step(self, server, require):
        rules, truth = self.rules.of(server), self.oracle.truths[server]
        if server.is_down and truth.first_step == self.now and not self.oracle.may_be_overdue(truth, self.now):
            is_taken_along = self.rules.name_of(server) in self._rules or self.oracle.troubled > -inf
            if (
                not is_taken_along
                or server.kind == "reserved"
                or (server.cordoned == "maintenance" and not server.twin)
            ):
                self.oracle.tally["long waits"] += 1
                require(self.now - truth.down.since >= rules.alert_after - rules.repeat_every, "it had no long wait")


class AWarningComesFirst(Check):
    def __init__(self, oracle):
        super().__init__(oracle)
        self._named = set()

    def mail(self, mail):
        self._named |= {server for server in self.oracle.truths if server.id in mail.body}

    def step(self, server, require):
        require(not self.rules.of(server).warn_after or server in self._named, "no mail has warned of it")
