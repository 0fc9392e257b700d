"""Incidents that are long, large, blind, or left without their execution."""

from collections import Counter
from itertools import pairwise

import pytest

from gpu_backstop.core.removal.incidents import MAX_STEPS
from testing.hunt.fleet import MINUTE
from tests.lambdas.hunt.stories import outage, whenever

HISTORY_LIMIT = 25_000


@pytest.mark.slow
def test_an_execution_hands_over_after_a_day_and_no_round_is_missed():
    rig = outage("protected", repeat_every=60 * MINUTE)
    rig.wait_until(26 * 60 + 5)
    assert [execution.status for execution in rig.executions.values()] == ["SUCCEEDED", "RUNNING"]
    assert rig.round_mails() == [(5 + 60 * hour, "incident") for hour in range(27)]
    assert "mail 27" in rig.mails[-1].body


@pytest.mark.slow
def test_an_execution_with_short_rounds_hands_over_sooner():
    rig = outage("protected", repeat_every=MINUTE)
    rig.wait_until(MAX_STEPS // 2 + 10)
    assert [execution.status for execution in rig.executions.values()] == ["SUCCEEDED", "RUNNING"]
    assert {later - earlier for (earlier, _), (later, _) in pairwise(rig.round_mails())} == {1}


@pytest.mark.parametrize(
    "attempts",
    [
        pytest.param({"round": 4, "state-machine": 5, "mailed": 4}, id="each works at its last attempt"),
        pytest.param({"round": None, "state-machine": 5, "crashed": 2}, id="the round never works"),
    ],
)
def test_the_history_stays_within_its_limit_though_every_retry_is_used(attempts):
    rig = outage("protected")
    failures, let_through = Counter(), set()
    first_calls = {"round": "scan", "state-machine": "publish", "mailed": "get incident", "crashed": "get incident"}

    def fail_while_retries_last(call):
        if call.caller in attempts and call.operation == first_calls[call.caller] and call not in let_through:
            failures[call.caller] += 1
            if not attempts[call.caller] or failures[call.caller] % attempts[call.caller]:
                return "error"
            let_through.add(call)  # one attempt may make it twice
        return None

    rig.hook = fail_while_retries_last
    rig.wait_until(19)
    (execution,) = rig.running()
    events, steps = execution.events, rig.state().incident.steps
    rig.wait_until(49)
    events_per_step = (execution.events - events) / (rig.state().incident.steps - steps)
    assert rig.running() == [execution]
    assert 20 < events_per_step < HISTORY_LIMIT / (MAX_STEPS + 2)


def test_a_large_round_mails_after_its_first_batch_and_finishes_before_the_next():
    rig = outage(*["group"] * 60, fate="fails", healthy=16)

    def take_three_seconds():
        rig.now += 3

    whenever(rig, "terminate_instances", take_three_seconds)
    rig.wait_until(21)
    terminated = [(minute, node) for minute, act, node in rig.deeds() if act == "terminate"]
    assert len(terminated) == len({node for _, node in terminated}) == 60
    assert terminated[-1][0] == 8
    assert rig.round_mails() == [(5, "incident"), (20, "clear")]
    assert "Terminated 7 instances" in next(mail.body for mail in rig.mails if mail.kind == "incident")


def test_a_throttled_removal_is_tried_again_within_its_round():
    rig = outage("group")
    whenever(rig, "terminate_instances", lambda: "throttle", times=24)
    rig.wait_until(20)
    assert rig.deeds() == [(7, "terminate", "gpu-1")]
    assert rig.round_mails() == [(5, "incident"), (20, "clear")]


def test_a_blind_round_mails_and_is_never_clean():
    rig = outage("karpenter")
    rig.wait_until(10)
    rig.outages.add("kubernetes")
    rig.wait_until(40)
    rig.outages.clear()
    rig.wait_until(50)
    assert rig.round_mails() == [(5, "incident"), (21, "incident"), (36, "incident"), (50, "clear")]


@pytest.mark.parametrize("service", ["kubernetes", "ec2"])
def test_the_opening_read_is_tried_again(service):
    rig = outage("karpenter")
    rig.wait(20 * MINUTE - 1)
    rig.outages.add(service)
    rig.wait(MINUTE)
    rig.outages.clear()
    rig.wait_until(22)
    assert rig.round_mails() == [(5, "incident"), (21, "clear")]


def test_one_failed_read_of_an_instance_does_not_cost_its_round():
    rig = outage("group")
    rig.after_receipt = lambda _: whenever(rig, "describe_instances", lambda: "error", times=1)
    rig.wait_until(5)
    assert rig.deeds() == [(5, "terminate", "gpu-1")]


def test_a_cluster_that_fails_for_a_minute_in_mid_round_does_not_cost_the_round():
    rig = outage("stubborn")
    rig.after_receipt = lambda _: rig.outages.add("kubernetes") if rig.now == 5 * MINUTE else None
    rig.wait_until(6)
    rig.outages.clear()
    rig.wait_until(20)
    assert rig.deeds() == [(6, "delete-claim", "gpu-1"), (20, "terminate", "gpu-1")]
    assert rig.round_mails() == [(5, "incident"), (20, "incident")]


def test_a_successor_has_its_own_two_minutes_to_read():
    rig = outage("karpenter")
    rig.wait_until(19)
    rig.abort_executions()
    rig.outages.add("probe")
    rig.wait_until(24)
    rig.outages.clear()
    rig.hook = lambda call: (
        "error" if (call.caller, call.at, call.service) == ("round", 25 * MINUTE, "kubernetes") else None
    )
    rig.wait_until(26)
    assert rig.round_mails() == [(5, "incident"), (25, "clear")]


def test_removals_go_on_though_no_mail_can_be_sent():
    rig = outage("stubborn")
    rig.outages.add("sns")
    rig.wait_until(25)
    (first, second) = rig.deeds()
    assert (first, second[1:]) == ((5, "delete-claim", "gpu-1"), ("terminate", "gpu-1"))
    rig.outages.clear()
    rig.wait_until(36)
    assert "All clear: 1 instance stopped" in rig.mails[-1].subject


def test_a_successor_that_comes_after_the_next_round_takes_the_next_step():
    rig = outage("stubborn")
    rig.hook = lambda call: "error" if call.caller == "mailed" and call.at < 10 * MINUTE else None
    rig.wait_until(22)
    assert rig.deeds() == [(5, "delete-claim", "gpu-1"), (21, "terminate", "gpu-1")]


def test_a_claim_that_crashes_after_taking_effect_does_not_cost_the_first_round():
    rig = outage("karpenter")
    whenever(rig, "swap incident", lambda: "timeout", times=1)
    others = rig.hook
    rig.hook = lambda call: "error" if call.caller == "claim" and rig.state().incident.holder else others(call)
    rig.wait_until(5)
    assert "round failed" in rig.mails[0].subject
    assert rig.deeds() == [(5, "delete-claim", "gpu-1")]


def test_a_probe_that_keeps_crashing_after_its_look_still_opens_the_incident():
    rig = outage("karpenter", alert_after=10 * MINUTE, healthy=1, quarantine=True)
    doomed = rig.fleet.servers[1]
    rig.fleet.degrades(doomed)
    rig.wait_until(1)
    rig.fleet.is_terminated(doomed)
    whenever(rig, "delete quarantine", lambda: "error")
    rig.wait_until(10)
    assert rig.deeds()[-1] == (10, "delete-claim", "gpu-1")


@pytest.mark.parametrize(("blind_until", "deleted_at"), [(6, 6), (7, 22), (30, 45)])
def test_after_five_minutes_of_blindness_the_mail_is_prompt_and_the_removal_waits_a_round(blind_until, deleted_at):
    rig = outage("karpenter")
    rig.wait(2 * MINUTE - 1)
    rig.outages.add("kubernetes")
    rig.wait(blind_until * MINUTE - rig.now - 1)
    rig.outages.clear()
    rig.wait_until(deleted_at)
    assert rig.round_mails()[0] == (blind_until, "incident")
    assert rig.deeds() == [(deleted_at, "delete-claim", "gpu-1")]


def test_a_round_gives_its_own_warning_while_the_probe_is_dead():
    rig = outage("stubborn")
    rig.fleet.controllers_work = False
    rig.wait_until(6)
    rig.outages.add("probe")
    rig.wait_until(36)
    assert rig.deeds() == [(5, "delete-claim", "gpu-1"), (35, "terminate", "gpu-1")]


def test_nodeclaims_that_cannot_be_listed_stop_only_karpenters_nodes_and_are_told_of():
    rig = outage("karpenter", "group", healthy=2)
    rig.outages.add("nodeclaims")
    rig.wait_until(12)
    assert rig.deeds() == [(6, "terminate", "gpu-2")]
    assert [(mail.kind, mail.action_needed) for mail in rig.mails] == [("incident", True), ("watchdog", True)]
    assert "gpu-1: NodeClaims cannot be listed" in rig.mails[0].body
    rig.outages.clear()
    rig.wait_until(20)
    assert "can read NodeClaims again" in rig.mails[2].subject
    assert (20, "delete-claim", "gpu-1") in rig.deeds()


def test_a_shortened_interval_takes_effect_at_once_and_the_sleeping_execution_is_in_nobodys_way():
    rig = outage("protected", repeat_every=240 * MINUTE)
    rig.wait_until(12)
    rig.deploy(repeat_every=5 * MINUTE)
    rig.wait_until(21)
    rig.running()[-1].status = "ABORTED"
    rig.wait_until(26)
    assert rig.round_mails() == [(minute, "incident") for minute in (5, 15, 20, 25)]


def test_a_probe_that_cannot_store_its_state_stops_mailing():
    rig = outage("karpenter", fate="degrades")
    rig.wait_until(4)
    rig.table.swap = lambda item, revision, swap=rig.table.swap: "lease_until" in item and swap(item, revision)
    rig.wait_until(30)
    assert len(rig.mails) == 2


def test_a_second_gap_needs_a_second_warning():
    rig = outage("group")
    for blind_from, blind_until in ((2, 20), (21, 30)):
        rig.wait(blind_from * MINUTE - rig.now - 1)
        rig.outages.add("kubernetes")
        rig.wait(blind_until * MINUTE - rig.now - 1)
        rig.outages.clear()
    rig.wait_until(51)
    assert rig.deeds() == [(50, "terminate", "gpu-1")]
