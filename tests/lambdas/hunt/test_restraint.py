"""What must be left alone, even in the middle of a round."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pytest
from botocore.exceptions import ClientError

from gpu_backstop.adapters.ec2 import Ec2Error
from testing.hunt.fleet import EPOCH, MINUTE, written
from testing.hunt.rig import Rig
from testing.hunt.rules import Rules
from testing.hunt.services import CloudWatch
from tests.lambdas.hunt.stories import at_call, calls_of, outage, whenever

DEGRADED_TOO = ("down", "degraded")


def test_a_pause_holds_from_the_very_next_node():
    rig = outage("group", "karpenter", "group", "karpenter", healthy=2)
    whenever(rig, "get nodeclaims", lambda: rig.pause(20 * MINUTE), times=1)
    rig.wait_until(20)
    assert rig.deeds() == [(5, "terminate", "gpu-1")]
    assert rig.round_mails() == [(5, "incident"), (20, "incident")]
    rig.wait_until(35)
    assert len(rig.deeds()) == 4


def test_real_threads_remove_each_node_once():
    rig = outage(*["karpenter", "group"] * 20, *["reserved"] * 12, fate="fails", healthy=20)
    rig.backstop = replace(rig.backstop, threads=ThreadPoolExecutor)
    rig.wait_until(5)
    nodes = [node for _, _, node in rig.deeds()]
    assert len(nodes) == len(set(nodes)) == 40 + 10


def test_the_round_and_the_probe_together_cannot_overshoot_the_breaker():
    def story():
        rig = outage("group", "group", healthy=4, guards="all", quarantine=True)
        rig.wait(5 * MINUTE - 1)
        return rig

    for index, call in enumerate(calls_of(story(), 5)):
        if call.caller != "round":
            continue
        rig = story()

        def quarantine_two(rig=rig):
            for server in rig.fleet.servers[2:4]:
                rig.fleet.degrades(server)
            rig.probe()

        at_call(rig, index, quarantine_two)
        rig.wait_until(6)
        assert len(rig.deeds()) == 3, call
        assert any("breaker" in mail.subject.lower() for mail in rig.mails), call


def test_a_node_that_recovered_is_not_terminated_when_its_node_is_then_deleted():
    rig = outage("group")
    server = rig.fleet.servers[0]
    rig.hook = lambda call: "error" if call.operation == "terminate_instances" and call.at < 6 * MINUTE else None
    rig.wait_until(6)
    rig.fleet.recovers(server)
    rig.wait_until(15)
    rig.fleet.loses_its_node(server)
    rig.wait_until(20)
    assert server.is_running
    assert "Closed" in next(mail.subject for mail in rig.mails if mail.kind == "clear")


def test_a_ready_node_that_loses_its_node_to_the_drain_is_still_terminated():
    rig = outage("stubborn", fate="degrades", remove=DEGRADED_TOO)
    rig.wait_until(20)
    assert rig.deeds() == [(5, "delete-claim", "gpu-1"), (20, "terminate", "gpu-1")]


@pytest.mark.parametrize(
    ("kind", "operation", "act"),
    [("group", "patch nodes", "cordon"), ("karpenter", "patch nodeclaims", "delete-claim")],
)
def test_a_ready_node_whose_first_step_failed_still_gets_its_drain(kind, operation, act):
    rig = outage(kind, fate="degrades", remove=DEGRADED_TOO, repeat_every=25 * MINUTE)
    whenever(rig, operation, lambda: "error" if rig.now < 10 * MINUTE else None)
    rig.wait_until(30)
    assert rig.deeds() == [(30, act, "gpu-1")]


def test_a_timestamp_that_a_crash_left_on_a_node_that_recovers_is_taken_off():
    rig = outage("karpenter")
    server = rig.fleet.servers[0]
    whenever(rig, "patch nodeclaims", lambda: "death", times=1)
    rig.wait_until(5)
    assert server.stamp
    rig.fleet.recovers(server)
    rig.wait_until(20)
    assert (rig.deeds(), server.stamp) == ([], None)


def test_an_old_timestamp_does_not_cut_the_drain_short():
    rig = outage("karpenter", fate="degrades", remove=DEGRADED_TOO)
    server = rig.fleet.servers[0]
    rig.fleet.change(server, stamp=written(-MINUTE))
    rig.wait_until(5)
    assert server.stamp == written(15 * MINUTE)


@pytest.mark.parametrize("rules", [{"quarantine": True}, {"remove": DEGRADED_TOO}])
def test_nothing_is_cordoned_while_its_tags_cannot_be_read(rules):
    rig = outage("foreign", "group", fate="degrades", **rules)
    rig.fleet.is_tagged(rig.fleet.servers[1])
    rig.outages.add("ec2")
    rig.wait_until(8)
    assert rig.deeds() == []


def test_a_ready_auto_mode_node_with_no_nodeclaim_is_said_to_need_a_person():
    rig = outage("auto", fate="degrades", remove=DEGRADED_TOO)
    rig.fleet.change(rig.fleet.servers[0], has_claim=False)
    rig.wait_until(5)
    assert "Auto Mode is stuck, action needed" in rig.mails[-1].subject


def test_an_instance_that_is_gone_is_not_called_untagged():
    rig = outage("group")
    rig.wait_until(4)
    rig.fleet.change(rig.fleet.servers[0], state="terminated", state_since=-2 * 60 * MINUTE)
    rig.fleet.controllers_work = False
    rig.backstop.instances.look_up = partial(_failing_as_in_a_disrupted_zone, rig)
    whenever(rig, "look_up", lambda: "error")
    rig.wait_until(7)
    assert "not tagged" not in rig.mails[-1].body
    assert "gone on a fresh read" in rig.mails[-1].body


def _failing_as_in_a_disrupted_zone(rig, ids, known):
    with suppress(ClientError):
        rig.call("ec2", "look_up", list)
    raise Ec2Error("only a lookup by InstanceIds works")


def test_a_blackout_that_is_ending_as_sight_returns_still_gets_its_warning():
    rig = outage(*["karpenter"] * 8, fate="recovers")
    rig.wait_until(1)
    rig.outages.add("kubernetes")
    for server in rig.fleet.servers:
        rig.fleet.goes_silent(server)
    rig.wait(40 * MINUTE - 30)
    rig.outages.clear()
    for server in rig.fleet.servers[:2]:
        rig.fleet.recovers(server)
    rig.wait_until(57)
    assert {minute for minute, _, _ in rig.deeds()} == {56}
    assert [mail.minute for mail in rig.mails if "Will be removed at 02:56" in mail.body] == [41]


def test_a_warning_that_was_given_in_a_dry_run_is_given_again():
    rig = outage(*["group"] * 5, dry_run=True)
    rig.wait_until(34)
    rig.deploy(dry_run=False)
    rig.wait_until(50)
    assert {minute for minute, _, _ in rig.deeds()} == {50}


@pytest.mark.parametrize("brake", ["hold", "pause"])
def test_the_year_9999_means_for_ever(brake):
    rig = outage(*["group"] * 5, fate="fails", healthy=2)
    seconds = (datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC) - EPOCH).total_seconds()
    rig.fleet.is_held(rig.fleet.servers[0], seconds) if brake == "hold" else rig.pause(seconds)
    rig.wait_until(6)
    assert len(rig.deeds()) == (4 if brake == "hold" else 0)
    assert "round failed" not in rig.mails[-1].subject


def test_no_all_clear_hides_a_deleted_nodeclaim_that_cannot_be_listed():
    rig = outage("karpenter")
    rig.fleet.controllers_work = False
    rig.wait_until(15)
    rig.fleet.recovers(rig.fleet.servers[0])
    rig.outages.add("nodeclaims")
    rig.wait_until(22)
    assert (rig.mails[-1].kind, rig.mails[-1].action_needed) == ("clear", True)


def test_throttling_that_outlasts_a_round_asks_for_action():
    rig = outage("group")
    whenever(rig, "describe_instance_attribute", lambda: "throttle")
    rig.wait_until(21)
    assert [mail.action_needed for mail in rig.mails] == [False, True]


def test_a_hold_on_a_stale_node_outlives_it_though_a_healthy_node_spoke_for_the_instance():
    rig = outage("group", fate="gains_a_held_twin")
    rig.wait_until(2)
    server = rig.fleet.servers[0]
    rig.fleet.loses_its_node(server)
    rig.fleet.joins_again(server)
    rig.wait_until(25)
    assert server.is_down
    assert rig.deeds() == []


@pytest.mark.parametrize("meanwhile", [set(), {"ec2"}], ids=["always read", "unread in the round before"])
def test_a_node_that_cannot_be_removed_takes_no_other_along(meanwhile):
    rig = Rig(Rules(), ["protected", "karpenter", "karpenter"])
    rig.fleet.goes_silent(rig.fleet.servers[0])
    rig.wait_until(58)
    rig.outages |= meanwhile
    rig.wait_until(62)
    rig.outages.clear()
    rig.wait_until(68)
    rig.fleet.goes_silent(rig.fleet.servers[1])
    rig.wait_until(106)
    assert rig.deeds() == [(105, "delete-claim", "gpu-2")]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("held_until", "released", "removed"),
    [(float("inf"), 200, 321), (600, 200, 321), (190, 205, 310), (600, 30, 165)],
    ids=["no end", "before its end", "after its end", "before the deadline"],
)
def test_a_working_nodes_time_counts_from_the_end_of_its_hold(held_until, released, removed):
    rig = Rig(Rules(spare_working=120 * MINUTE), ["group"])
    [server] = rig.fleet.servers
    rig.fleet.keeps_working(server)
    rig.wait_until(10)
    rig.fleet.is_held(server, held_until * MINUTE)
    rig.wait_until(released)
    rig.fleet.is_released(server)
    rig.wait_until(removed + 15)
    [(minute, _, _)] = rig.deeds()
    assert removed <= minute < removed + 15


def test_a_working_nodes_time_counts_from_the_end_of_its_boot():
    rig = Rig(Rules(boot_grace=90 * MINUTE, spare_working=120 * MINUTE), ["group"])
    [server] = rig.fleet.servers
    rig.fleet.change(server, launched=0)
    rig.fleet.keeps_working(server)
    rig.wait_until(215)
    assert rig.deeds() == [(210, "terminate", "gpu-1")]


@pytest.mark.parametrize("flaps", [False, True])
def test_time_that_a_zonal_shift_waited_out_does_not_cost_the_node_at_its_next_hiccup(flaps):
    rig = Rig(Rules(), ["group"])
    [server] = rig.fleet.servers
    fleet = rig.fleet
    fleet.is_shifted_or_shifted_back(server)
    flap = {40: fleet.recovers, 41: fleet.goes_silent} if flaps else {}
    ending = {80: fleet.recovers, 82: fleet.is_shifted_or_shifted_back, 85: fleet.fails, 88: fleet.recovers}
    for minute, happen in {0: fleet.goes_silent, **flap, **ending}.items():
        rig.wait_until(minute)
        happen(server)
    rig.wait_until(100)
    assert rig.deeds() == []


def test_a_slow_clock_does_not_date_a_blackout_before_a_warning_that_knew_nothing_of_it():
    rig = outage("group", "karpenter", fate="recovers", alert_after=20 * MINUTE, warn_after=2 * MINUTE)
    first, second = rig.fleet.servers
    rig.fleet.goes_silent(first)
    rig.wait_until(8)
    rig.fleet.fails_with_a_slow_clock(second)
    rig.wait_until(36)
    assert rig.deeds()[0] == (35, "terminate", "gpu-1")


def test_a_working_node_is_marked_though_no_probe_has_seen_it_ready():
    rig = outage("karpenter", healthy=3, alert_after=25 * MINUTE)
    new = rig.fleet.add("karpenter", old=False)
    rig.fleet.keeps_working(new)
    rig.wait_until(25)
    assert (rig.deeds(), [*new.claim_labels]) == ([(25, "delete-claim", "gpu-1")], ["gpu-backstop/keep"])


@pytest.mark.parametrize("fails_at", [38, 42], ids=["settled", "too young"])
def test_a_dry_run_goes_along_as_the_live_stack_does(fails_at):
    def first_steps(dry_run):
        rig = Rig(Rules(dry_run=dry_run), ["group", "group", "karpenter", "group", "karpenter"])
        first, *neighbours = rig.fleet.servers[:3]
        rig.fleet.goes_silent(first)
        rig.wait_until(fails_at)
        for server in neighbours:
            rig.fleet.goes_silent(server)
        rig.wait_until(61)
        steps = ((mail.minute, line) for mail in rig.mails[::-1] for line in mail.body.splitlines())
        return {
            name: minute
            for minute, line in steps
            if line.startswith(("WOULD", "DONE"))
            for name in re.findall(r"gpu-\d", line)
        }

    assert first_steps(True) == first_steps(False) == {"gpu-1": 45, "gpu-2": 45 if fails_at == 38 else 60}


def test_the_label_comes_off_a_node_that_registers_again_and_is_well_at_once():
    rig = outage("karpenter", fate="is_tagged", healthy=3, recovery=MINUTE)
    server = rig.fleet.servers[0]
    rig.fleet.loses_its_node(server)
    rig.wait_until(1)
    assert server.claim_labels
    rig.fleet.joins_again(server)
    rig.fleet.recovers(server)
    rig.wait_until(6)
    assert not server.claim_labels


def test_marks_come_off_a_node_that_leaves_the_scope():
    rig = outage("cpu", healthy=3, scope="all")
    server = rig.fleet.servers[0]
    rig.fleet.is_tagged(server)
    rig.wait_until(1)
    assert server.marks
    rig.deploy(scope="gpu")
    rig.wait_until(2)
    assert (server.marks, server.claim_labels) == ({}, {})


def test_an_answer_with_no_points_does_not_cost_a_node_that_worked(monkeypatch):
    rig = outage("group", fate="keeps_working", healthy=8, alert_after=20 * MINUTE)
    rig.wait_until(25)
    monkeypatch.setattr(CloudWatch, "list_metrics", lambda *_, **__: {"Metrics": []})
    rig.wait_until(70)
    assert rig.deeds() == []
    assert "working; it was at the last reading, and now GPU power cannot be read" in rig.mails[-1].body


@pytest.mark.parametrize(("fate", "is_one"), [("is_terminated", False), ("goes_silent", True)])
def test_a_blackout_that_is_found_while_ec2_cannot_be_read_is_counted_again_afterwards(fate, is_one):
    rig = Rig(Rules(), ["group", "group", *["karpenter"] * 3])
    rig.fleet.controllers_work = False  # so the Node of a terminated instance stays
    rig.wait_until(1)
    rig.outages.add("ec2")
    rig.fleet.goes_silent(rig.fleet.servers[0])
    getattr(rig.fleet, fate)(rig.fleet.servers[1])
    rig.wait_until(4)
    assert rig.state().probe.blackouts
    rig.outages.clear()
    rig.wait_until(15)
    assert any("Blackout" in mail.subject for mail in rig.mails) is is_one
