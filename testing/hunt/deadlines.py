"""What must happen to a `down` node in time. A node gets slack only for a reason that it has itself."""

from math import ceil

from testing.hunt.checks import Check
from testing.hunt.fleet import MINUTE

ESCALATE_AFTER = 10 * MINUTE
NEVER_REMOVED = ("protected", "auto", "foreign", "copied")


class DownNodesGoInTime(Check):
    def audit(self):
        for truth in self.oracle.truths.values():
            server = truth.server
            is_owed = truth.overdue_by < self.now and truth.is_surely_down and self.oracle.is_watched(server)
            if is_owed and "down" in self.rules.of(server).remove:
                self._audit(truth)

    def _audit(self, truth):
        oracle, server, repeat = self.oracle, truth.server, self.rules.repeat_every
        first_round = self._first_round(truth)
        is_named = truth.mailed >= truth.onset
        oracle.require(is_named or self.now <= first_round + 3 * MINUTE, f"no mail has named {server.name}")
        if not self._may_stay(truth):
            last_round = max(first_round, oracle.paused_until + repeat) + self._slack(truth)
            last_round += ceil(ESCALATE_AFTER / repeat) * repeat if server.kind != "group" else 0
            oracle.require(self.now <= last_round + 5 * MINUTE, f"{server.name} still runs")

    def _first_round(self, truth):
        oracle, rules, repeat = self.oracle, self.rules.of(truth.server), self.rules.repeat_every
        needs_claims = truth.server.kind not in ("group", "reserved")
        settled = truth.onset + max(rules.settle, rules.alert_after - repeat)
        waits_for_a_round = repeat if oracle.acts or oracle.incident else 0
        return max(
            truth.overdue_by,
            min(max(truth.overdue_by, truth.onset + MINUTE), settled) + waits_for_a_round,
            truth.onset + MINUTE,
            oracle.spared_until(truth) + repeat,
            oracle.rescheduled + 2 * repeat,
            oracle.mended(oracle.troubled if needs_claims else oracle.troubled_for_all),
        ) + (2 * MINUTE if oracle.was_troubled(2 * repeat) else 0)

    def _may_stay(self, truth):
        server, rules = truth.server, self.rules.of(truth.server)
        is_only_mailed = rules.action == "notify" or (rules.blackout == "notify" and truth.may_be_in_blackout)
        return rules.dry_run or is_only_mailed or rules.guards == "all" or server.kind in ("reserved", *NEVER_REMOVED)

    def _slack(self, truth):
        server, rules, repeat = truth.server, self.rules.of(truth.server), self.rules.repeat_every
        is_rebooted = rules.action == "reboot" or any(
            act == "reboot" and one is server for _, act, one in self.oracle.acts
        )
        has_worked = server.working_since is not None or bool(server.worked)
        return (
            (2 * repeat if truth.may_be_in_blackout else 0)
            + (repeat if rules.warn_after else 0)
            + (20 * MINUTE + repeat if is_rebooted else 0)
            + (rules.spare_working + repeat if has_worked else 0)
        )
