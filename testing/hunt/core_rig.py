"""The core alone as the backstop: its decisions are carried out at once, with no ledger, mail text or state machine."""

from dataclasses import replace
from types import SimpleNamespace

import msgspec

from gpu_backstop.adapters.ec2 import Instances
from gpu_backstop.adapters.manifests import parse_claim, parse_node
from gpu_backstop.core.health.clocks import ScanTimes
from gpu_backstop.core.health.records import Quarantine
from gpu_backstop.core.health.snapshot import assemble, filter_nodes, observe_all
from gpu_backstop.core.policy import ALARM_LEAD
from gpu_backstop.core.removal import incidents
from gpu_backstop.core.removal.brakes import Breaker, CountedAction, admit, is_guarded
from gpu_backstop.core.removal.eligibility import is_overdue, longest_failure, needs_quarantine
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.plan import newly_ended, plan_round
from gpu_backstop.core.removal.steps import RemovalAction, is_leftover, next_step, removal_record_for
from testing.hunt.fleet import EPOCH, moment, written
from testing.hunt.world import World


class CoreRig(World):
    SERVICES = ("kubernetes", "ec2", "probe")

    def __init__(self, rules, kinds):
        self._parsed = {}
        super().__init__(rules, kinds)
        self._records, self._removals, self._quarantines = {}, {}, {}
        self._incident, self._breaker = Incident(), Breaker()
        self._last_seen, self._paused_until, self._executions = None, 0, 0

    def changed(self, server):
        super().changed(server)
        self._parsed.pop(server, None)

    def set_pause(self, until):
        self._paused_until = until

    def reset_breaker(self):
        if self._breaker.tripped_at:
            self._breaker = Breaker()
            self.oracle.breaker_was_reset()

    def sound_alarm(self, after=0):
        self._executions += 1
        self.spawn(self._execute(str(self._executions)), after)

    def abort_executions(self):
        if self._incident.holder:
            self._incident = incidents.release(self._incident)
            self.oracle.trouble()

    def probe(self):
        if "kubernetes" in self.outages:
            self.oracle.trouble()
            is_close = False
        else:
            snapshot, self._records, now = self._scan()
            self._last_seen = now
            if self.policy.quarantines_nodes:
                self._quarantine(snapshot, now)
            if not snapshot.ec2_error:
                self.oracle.sighted()
            is_close = longest_failure(self._records.values(), self.policy, now) >= self.policy.alert_after - ALARM_LEAD
        if not self._incident.holder and (is_close or self._incident.opened_at):
            self.sound_alarm()

    def _scan(self):
        now, servers = moment(self.now), self.fleet.servers
        known = {*self._records, *self._quarantines, *(key for key, ours in self._removals.items() if not ours.ended)}
        nodes, claims, instances = zip(*map(self._parse, servers), strict=True)
        listing = filter_nodes(filter(None, nodes), known, self.policy)
        nodeless = [s.id for s in servers if not s.node and s.kind != "hybrid" and (s.id in known or self._is_stray(s))]
        ec2_error = "EC2 is down" if "ec2" in self.outages else None
        if ec2_error:
            self.oracle.trouble()
        snapshot = assemble(listing, nodeless, filter(None, claims), () if ec2_error else instances, ec2_error)
        times = ScanTimes(now, self._last_seen)
        return snapshot, observe_all(snapshot, self._records, self._quarantines, times, self.policy), now

    def _is_stray(self, server):
        return server.is_running and server.kind not in ("cpu", "foreign") and "ec2" not in self.outages

    def _parse(self, server):
        if server not in self._parsed:
            page = {"Reservations": [{"Instances": [server.as_instance()]}]}
            aws = SimpleNamespace(client=lambda _: SimpleNamespace(describe_instances=lambda **_: page))
            self._parsed[server] = (
                server.node and parse_node(msgspec.json.encode(server.as_node())),
                server.has_claim and parse_claim(msgspec.json.encode(server.as_claim())),
                Instances(aws, "prod").look_up_one(server.id),
            )
        return self._parsed[server]

    def _quarantine(self, snapshot, now):
        for key, record in self._records.items():
            machine = snapshot.machines[key]
            wanted = machine.instance and needs_quarantine(machine, record, self.policy, now)
            if wanted and self._may_act(record, "quarantine", snapshot, now, begun=record.quarantined):
                server = self.server(key)
                self._quarantines.setdefault(key, Quarantine(record.identity, now, record.fault.evidence))
                self.oracle.quarantine_recorded(server)
                self.oracle.receipt_offered(server)
                self.oracle.act("quarantine", server)
                self.fleet.change(server, cordoned="quarantine")

    def _may_act(self, record, what, snapshot, now, *, begun):
        policy = self.policy.breaker
        if self.now < self._paused_until or self.policy.dry_run:
            return False
        if begun or not is_guarded(record, policy):
            return True
        self._breaker = admit(self._breaker, record.key, CountedAction(what, now), snapshot.counts.in_scope, policy)
        return self._breaker.has_admitted(record.key, what, policy, now)

    def _execute(self, name):
        now = moment(self.now)
        due = incidents.first_due(self._records.values(), self._last_seen, self.policy, now)
        self._incident = incidents.claim(self._incident, name, due, now)
        while self._incident.holder == name:
            yield max((self._incident.due_at - EPOCH).total_seconds() - self.now, 0)
            if self._incident.holder == name:
                self.oracle.round_begins()
                self._incident = incidents.catch_up(self._incident, self.policy, moment(self.now))
                self._round()

    def _round(self):
        if "kubernetes" in self.outages:
            self.oracle.trouble()
            self._incident = incidents.open_(self._incident)
            return self._mail((), closing=False)
        snapshot, records, now = self._scan()
        if not self._incident.opened_at and not any(is_overdue(r, self.policy, now) for r in records.values()):
            self._incident = incidents.release(self._incident)
            return None
        self._incident = incidents.open_(self._incident)
        self._removals |= newly_ended(self._removals, snapshot, now)
        plan = plan_round(snapshot, records, self._removals, self._incident, self.policy, now)
        for record in plan.due:
            self._climb(snapshot, record, now)
        for key in self._removals.keys() & snapshot.machines.keys():
            server = self.server(key)
            is_held = max(server.held_until or 0, server.tag_until or 0, self._paused_until) > self.now
            if is_leftover(snapshot.machines[key]) and not (is_held or server.excluded):
                self.oracle.act("delete-node", server)
                self.fleet.loses_its_node(server)
        failed = [record for record in records.values() if record.fault]
        return self._mail(failed, closing=plan.clean)

    def _climb(self, snapshot, record, now):
        machine, server, removal = (
            snapshot.machines[record.key],
            self.server(record.key),
            self._removals.get(record.key),
        )
        removal = removal if removal and removal.continues(record) else None
        rung = next_step(machine, record, removal, self.policy, now).rung
        if not rung or server.kind == "protected":
            return
        if not self._may_act(record, "removal", snapshot, now, begun=removal is not None):
            return
        intent = removal_record_for(rung, machine, record, removal, self._incident, self.policy, now)
        self._removals[record.key] = replace(intent, done=True)
        self.oracle.receipt_offered(server)
        self.oracle.intent_recorded(server)
        if rung is RemovalAction.TERMINATE:
            self.oracle.act("terminate", server)
            self.fleet.is_terminated(server)
        elif rung is RemovalAction.CORDON:
            self.oracle.act("cordon", server)
            self.fleet.change(server, cordoned="removal")
        else:
            self.oracle.act("delete-claim", server, ec2_failed=bool(snapshot.ec2_error))
            deleted = self.now if server.claim_deleted is None else server.claim_deleted
            stamp = written((intent.drain_until - EPOCH).total_seconds())
            self.fleet.change(server, claim_deleted=deleted, stamp=stamp)

    def _mail(self, failed, *, closing):
        named = [self.server(record.key) for record in failed if record.identity.instance_id]
        self.oracle.mail(self._incident.id, closing=closing, all_clear=closing and not failed, named=named)
        awaiting = incidents.await_mail(self._incident, (), closing=closing)
        self._incident = incidents.mailed(awaiting, self.policy, moment(self.now))
        if closing:
            self._removals = {}
