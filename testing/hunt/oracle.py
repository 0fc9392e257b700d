"""The backstop's promises, checked from outside. This imports nothing of the product's.

It knows the truth and sees each act and mail. What the backstop knew lies between two bounds: a ceiling on a node's
failed time shows an act to be early, and a floor shows it to be late. `Trouble` is any failure of the backstop's own;
it postpones deadlines, and excuses a wrong act only where EC2 alone could have warned of it.
"""

from collections import Counter
from dataclasses import dataclass
from math import ceil, inf

from testing.hunt.dossier import Dossier
from testing.hunt.fleet import MINUTE

ESCALATE_AFTER = 10 * MINUTE


class Broken(AssertionError):
    pass


@dataclass(frozen=True)
class Rules:
    """The settings, with durations in seconds."""

    alert_after: int = 45 * MINUTE
    repeat_every: int = 15 * MINUTE
    settle: int = 5 * MINUTE
    boot_grace: int = 20 * MINUTE
    recovery: int = 10 * MINUTE
    drain_grace: int = 10 * MINUTE
    remove: tuple[str, ...] = ("down",)
    scope: str = "gpu"
    dry_run: bool = False
    quarantine: bool = False
    guards: str = "risky"
    min_nodes: int = 2
    max_nodes: int = 10


class Oracle:
    def __init__(self, rules, clock):
        self.rules = rules
        self.acts = []  # (time, act, server)
        self.tally = Counter()  # how often each promise was put to the test
        self.incident = None  # the id in the latest mail
        self.open_since = None
        self._clock = clock
        self._dossiers = {}
        self._last_sight = self._troubled = self._paused_until = self._restless = self._last_mail = -inf
        self._step_began, self._saw_overdue, self._closed = 0, False, True
        self._guarded_acts, self._tripped = [], False

    # What the world tells it

    def changed(self, server):
        if server not in self._dossiers:
            self._dossiers[server] = Dossier(server)
        dossier, now = self._dossiers[server], self._clock()
        dossier.changed(now)
        dossier.spared_until = max(dossier.spared_until, dossier.may_be_held_until())

    def sighted(self):
        """A probe has run from end to end with no trouble."""
        now = self._clock()
        for dossier in self._dossiers.values():
            dossier.sighted(now, self._last_sight, self.rules)
        self._last_sight = now

    def trouble(self, lasting=0):
        self._troubled = max(self._troubled, self._clock() + lasting)

    def paused(self, until):
        self._paused_until = until

    def breaker_was_reset(self):
        self._guarded_acts, self._tripped = [], False

    def quarantine_recorded(self, server):
        self._dossiers[server].quarantined = True
        self.changed(server)

    def round_begins(self):
        now = self._step_began = self._clock()
        self._saw_overdue = any(self._may_be_overdue(dossier, now) for dossier in self._dossiers.values())
        self._note_unrest(now)

    def receipt_offered(self, server):
        self._dossiers[server].has_receipt = True

    def intent_recorded(self, server):
        dossier, now = self._dossiers[server], self._clock()
        if dossier.first_rung is None:
            dossier.first_rung = now
        dossier.tried = now
        if not server.is_down and dossier.degraded.failed:
            dossier.tried_ready = now if dossier.tried_ready is None else dossier.tried_ready

    # What must never happen

    def act(self, act, server, *, ec2_failed=False):
        """Call it before the act takes effect. `ec2_failed`: this invocation had a call to EC2 fail."""
        dossier, now = self._dossiers[server], self._clock()
        self.tally[act] += 1

        def require(holds, promise):
            self._require(holds, f"{act} of {server.name} ({server.id}): {promise}")

        require(not self.rules.dry_run, "it is a dry run")
        require(now >= self._paused_until, "the backstop is paused")
        require(self._is_watched(server) and server.kind != "foreign", "it is not ours to touch")
        require(not dossier.is_surely_held(now) or (act == "delete-node" and not server.node), "it is held")
        blind_to_ec2 = ec2_failed and act in ("stamp", "delete-claim")
        tag = server.tag_until if not blind_to_ec2 or dossier.tag_seen == server.tag_until else None
        require(now >= (tag or 0), "its tag holds it")
        if act == "delete-node":
            require(server.state == "terminated", "its instance is not gone")
            self._require_incident()
        elif act == "quarantine":
            require(self.rules.quarantine and dossier.degraded.failed and not server.is_down, "it is not to be")
        else:
            require(blind_to_ec2 or server.is_running, f"it is {server.state}")
            require(blind_to_ec2 or now >= server.launched + self.rules.boot_grace, "it is booting")
            self._require_incident()
            require(self._may_be_due(dossier, now), "it is healthy, or has not failed for long enough")
            self._check_rung(act, dossier, now, require)
        if act != "delete-node":
            require(dossier.has_receipt, "no receipt came first")
            self._count_for_breaker(dossier, now, require)
        self.acts.append((now, act, server))

    def _check_rung(self, act, dossier, now, require):
        server = dossier.server
        require(dossier.tried is not None, "it was not written down first")
        if act == "terminate":
            require(server.kind != "auto", "only AWS can terminate it")
            require(not server.has_claim or now >= dossier.first_rung + ESCALATE_AFTER, "Karpenter had no 10 minutes")
            if server.node and not server.is_down:
                told = server.cordoned or server.claim_deleted is not None or not self.rules.drain_grace
                require(told and now >= dossier.first_rung + self.rules.drain_grace, "it had no time to drain")
        if act in ("terminate", "delete-claim"):
            dossier.removed = now

    def _count_for_breaker(self, dossier, now, require):
        server, rules = dossier.server, self.rules
        guarded = rules.guards == "all" or server.kind == "reserved" or dossier.down.since is None
        # After trouble, the breaker may have let a node through long before the act.
        if guarded and not dossier.counted and now - self._troubled > 60 * MINUTE:
            require(not self._tripped, "the breaker has tripped")
            self._guarded_acts = [*(at for at in self._guarded_acts if now - at < 60 * MINUTE), now]
            watched = sum(server.kind != "cpu" or rules.scope == "all" for server in self._dossiers)
            self._tripped = len(self._guarded_acts) >= min(max(rules.min_nodes, ceil(watched / 2)), rules.max_nodes)
            self.tally["breaker trips"] += self._tripped
        dossier.counted = True

    def mail(self, incident, *, closing, all_clear=False, named=()):
        """A round's mail. `incident` is None for the one that says the round failed."""
        now = self._clock()
        if incident is None:
            self._require(self._was_troubled(5 * MINUTE), "a round failed for no reason")
            return
        self._require(incident == self.incident or self._closed, "a second incident opened beside the first")
        if incident == self.incident and not self._was_troubled(now - self._last_mail + 2 * self.rules.repeat_every):
            self._require(not self._closed, "an incident went on after its closing mail")
            self._require(abs(now - self._last_mail - self.rules.repeat_every) <= 25, "a mail is off its mark")
        self._require_incident()
        self.incident, self._last_mail, self._closed = incident, now, closing
        self.tally["closing mails" if closing else "incident mails"] += 1
        for server in named:
            self._dossiers[server].mailed = now
        if closing:
            for dossier in self._dossiers.values():
                self._check_closing(dossier, all_clear)
            self.open_since = None

    def _check_closing(self, dossier, all_clear):
        server, began = dossier.server, self._step_began
        if not self._is_watched(server):
            return
        if dossier.onset is not None and dossier.onset < began and (server.node or dossier.is_surely_down):
            self._require(not all_clear, f"all clear while {server.name} is down")
            self._require(self._spared_until(dossier) >= began, f"closed while {server.name} is down and removable")
        if self._troubled < began and self._paused_until < began:
            stamped = server.has_claim and server.stamp and server.claim_deleted is None
            self._require(not (stamped and server.is_running), f"{server.name} lives on with our timestamp")
            is_ours = dossier.removed is not None and dossier.removed >= max(self.open_since, self._troubled)
            gone = server.state == "terminated" and server.state_since < began and dossier.spared_until < began
            self._require(not (is_ours and gone and server.node), f"the Node of {server.name} is left over")

    def _require_incident(self):
        if self.open_since is None:
            excused = self._was_troubled(2 * self.rules.repeat_every + 5 * MINUTE)
            self._require(self._saw_overdue or excused, "an incident opened with nothing overdue")
            self.open_since = self._last_mail = self._restless = self._clock()

    # What must happen in time

    def audit(self):
        """Once a minute."""
        now, repeat = self._clock(), self.rules.repeat_every
        # A failed step waits out one round, and the successor's round may just miss the next.
        mended = self._troubled + 2 * repeat + 2 * MINUTE
        for dossier in self._dossiers.values():
            if dossier.overdue_by < now and dossier.is_surely_down and self._is_watched(dossier.server):
                self._audit_removal(dossier, now, mended)
        if self.open_since is not None:
            self._note_unrest(now)
            self._require(now <= max(self._last_mail + repeat + MINUTE, mended), "a round's mail is missing")
            self._require(now <= max(self._restless + MINUTE, mended) + repeat + MINUTE, "the incident does not end")

    def _note_unrest(self, now):
        if any(self._may_keep_it_open(dossier, now) for dossier in self._dossiers.values()):
            self._restless = now

    def awaits_something(self):
        now = self._clock()
        pending = [dossier for dossier in self._dossiers.values() if self._may_fall_due(dossier, now)]
        if pending and all(dossier.mailed > self._troubled and self._is_stuck(dossier) for dossier in pending):
            return False  # the same mail would now come for ever
        return self.open_since is not None or bool(pending)

    def _is_stuck(self, dossier):
        braked = self._tripped and self.rules.guards == "all" and dossier.tried is None
        return braked or self.rules.dry_run or dossier.server.kind in ("protected", "auto", "foreign")

    def _may_fall_due(self, dossier, now):
        server = dossier.server
        is_free = self._is_watched(server) and server.is_running and not dossier.is_surely_held(now + 60 * MINUTE)
        return is_free and bool(self._suspicions(dossier))

    def _audit_removal(self, dossier, now, mended):
        rules, server, repeat = self.rules, dossier.server, self.rules.repeat_every
        if "down" not in rules.remove:
            return
        settled = dossier.onset + max(rules.settle, rules.alert_after - repeat)
        first_round = max(
            dossier.overdue_by,
            min(max(dossier.overdue_by, dossier.onset + MINUTE), settled)
            + (repeat if self.acts or self.incident else 0),
            dossier.onset + MINUTE,
            self._spared_until(dossier) + repeat,
            mended,
        )
        mailed = dossier.mailed >= dossier.onset
        self._require(mailed or now <= first_round + 3 * MINUTE, f"no mail has named {server.name}")
        braked = rules.dry_run or rules.guards == "all" or server.kind in ("reserved", "protected", "auto", "foreign")
        if not braked:
            last_round = max(first_round, self._paused_until + repeat) + ceil(ESCALATE_AFTER / repeat) * repeat
            self._require(now <= last_round + 5 * MINUTE, f"{server.name} still runs")

    # Reading the dossiers

    def _is_watched(self, server):
        return server.kind != "hybrid" and (server.kind != "cpu" or self.rules.scope == "all")

    def _spared_until(self, dossier):
        return max(dossier.spared_until, dossier.server.launched + self.rules.boot_grace)

    def _suspicions(self, dossier):
        """The ceilings of the findings in `remove` that the server may have now."""
        server = dossier.server
        if server.node:
            findings = {"down": dossier.down} if server.is_down else {"degraded": dossier.degraded}
        else:
            findings = {"down": dossier.down, "unjoined": dossier.unjoined}
        return [ceiling for name, ceiling in findings.items() if name in self.rules.remove and ceiling.failed]

    def _may_be_overdue(self, dossier, now):
        if not self._is_watched(dossier.server) or dossier.is_surely_held(now):
            return False
        return any(ceiling.elapsed(now) >= self.rules.alert_after for ceiling in self._suspicions(dossier))

    def _may_be_due(self, dossier, now):
        rules = self.rules
        if self._may_be_overdue(dossier, now) or self._lost_its_node_to_removal(dossier):
            return True
        if dossier.down not in self._suspicions(dossier):
            return False
        if dossier.tried_ready is not None and dossier.down.since <= dossier.tried_ready + 1:
            return True  # it went down in the very second that its drain began
        is_old = now - self.open_since >= 60 * MINUTE and dossier.first_rung >= self.open_since + 60 * MINUTE
        return now - dossier.down.since >= max(rules.settle, rules.alert_after - rules.repeat_every if is_old else 0)

    def _lost_its_node_to_removal(self, dossier):
        return not dossier.server.node and dossier.tried_ready is not None

    def _may_keep_it_open(self, dossier, now):
        server = dossier.server
        if not server.is_running or now < server.launched + self.rules.boot_grace or now < (server.tag_until or 0):
            return False
        if not self._is_watched(server) or dossier.is_surely_held(now):
            return False
        is_down = dossier.down in self._suspicions(dossier)
        return is_down or self._may_be_overdue(dossier, now) or self._lost_its_node_to_removal(dossier)

    def _was_troubled(self, within):
        return self._clock() - self._troubled <= within

    def _require(self, holds, promise):
        if not holds:
            raise Broken(f"minute {self._clock() / MINUTE:.2f}: {promise}")
