"""A dry run predicts the live stack, through the real handlers."""

from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from testing.hunt.fleet import MINUTE, moment
from testing.hunt.rig import Rig
from testing.hunt.rules import Rules
from tests.lambdas.hunt.stories import outage

RULES = Rules(alert_after=12 * MINUTE, repeat_every=4 * MINUTE, settle=2 * MINUTE, max_nodes=2)
MINUTES = 60
failures = st.tuples(
    st.sampled_from(["karpenter", "karpenter gpu-b", "group", "reserved"]),
    st.sampled_from(["goes_silent", "goes_silent", "fails", "dies", "keeps_working"]),
    st.integers(1, 40),  # when it begins
    st.just(MINUTES) | st.integers(1, 30),  # how long it lasts
    st.just(0) | st.integers(1, 20),  # how long the node is held for
)


def first_steps(rules, history, healthy, pause):
    """By node. Each that is removed is replaced at once, as a dry run supposes."""
    kinds = [kind for kind, *_ in history]
    rig, steps, replaced = Rig(rules, kinds + kinds[:1] * healthy), {}, set()

    def replace_the_removed(_):
        for server in [one for _, act, one in rig.oracle.acts if act != "reboot" and one not in replaced][:1]:
            replaced.add(server)
            rig.fleet.add(server.kind, server.pool, server.zone)

    rig.hook = replace_the_removed
    for minute in range(MINUTES):
        rig.wait_until(minute)
        if minute == 10:
            rig.pause(pause * MINUTE)
        for server, (_, fate, begins, lasts, held_for) in zip(rig.fleet.servers, history, strict=False):
            if minute == begins:
                getattr(rig.fleet, fate)(server)
                rig.fleet.is_held(server, held_for * MINUTE)
            elif minute == begins + lasts:
                rig.fleet.recovers(server)
        taken = [(server.name, moment(at)) for at, _, server in reversed(rig.oracle.acts)]
        steps = {**dict(taken), **{one.identity.name: one.at for one in rig.state().dry_run_steps.values()}, **steps}
    return steps


@pytest.mark.slow
@settings(max_examples=30)
@given(
    history=st.lists(failures, min_size=1, max_size=7),
    healthy=st.sampled_from([0, 8]),
    pause=st.just(0) | st.integers(1, 20),
    repeat_every=st.sampled_from([4, 3, 10]),
    action=st.sampled_from(["remove", "remove", "remove-dead", "reboot"]),
)
@example([("group", "fails", 1, MINUTES, 0), ("group", "fails", 30, 8, 0)], 8, 0, 4, "remove")  # it must not go along
@example([("reserved", "fails", minute, MINUTES, 0) for minute in (1, 15, 30)], 8, 0, 4, "remove")  # the breaker
@example([("group", "fails", minute, MINUTES, 0) for minute in (1, 1, 1, 1, 30)], 0, 0, 10, "remove")  # a blackout
@example([("group", "goes_silent", minute, MINUTES, 0) for minute in (2, 13, 6)], 0, 0, 4, "remove")  # one just averted
def test_each_nodes_first_step_comes_when_the_live_stacks_does(history, healthy, pause, repeat_every, action):
    rules = replace(RULES, repeat_every=repeat_every * MINUTE, action=action)
    live, dry = (first_steps(replace(rules, dry_run=is_dry), history, healthy, pause) for is_dry in (False, True))
    assert dry == live


def test_it_mails_each_round_and_stores_one_receipt():
    rig = outage("karpenter", healthy=4, dry_run=True)
    rig.wait_until(36)
    assert rig.round_mails() == [(5, "incident"), (20, "incident"), (35, "incident")]
    would = [line for mail in rig.mails for line in mail.body.splitlines() if line.startswith("WOULD")]
    assert would == ["WOULD   Delete 1 NodeClaim (gpu-1).", *["WOULD   Have removed gpu-1 at 02:05."] * 2]
    assert (len(rig.s3.keys), rig.deeds()) == (1, [])


def test_a_reboot_is_supposed_not_to_cure():
    rig = outage("group", healthy=4, dry_run=True, action="reboot")
    rig.wait_until(36)
    verdicts = [mail.subject.rpartition(": ")[2].partition(",")[0] for mail in rig.mails]
    assert verdicts == ["would reboot", "would be rebooting", "would remove"]
    [failure] = rig.state().failures(rig.backstop.price_book(rig.state()), moment(rig.now))
    assert (failure.would_remove.at, failure.steps) == (moment(35 * MINUTE), ())


def test_turned_off_it_leaves_an_overdue_node_to_the_next_round_and_no_trip_behind():
    rig = outage("reserved", "reserved", healthy=8, dry_run=True, max_nodes=2)
    rig.wait_until(10)
    assert "The breaker would have tripped" in rig.mails[-1].body
    rig.deploy(dry_run=False)
    rig.wait_until(21)
    assert [(minute, node) for minute, _, node in rig.deeds()] == [(20, "gpu-1"), (20, "gpu-2")]


def test_a_hold_ends_its_mails_and_they_begin_again_when_it_runs_out():
    rig = outage("group", healthy=4, dry_run=True)
    rig.wait_until(6)
    rig.fleet.is_held(rig.fleet.servers[0], 24 * MINUTE)
    rig.wait_until(33)
    assert [kind for _, kind in rig.round_mails()] == ["incident", "clear", "incident"]
    assert "WOULD   Have removed gpu-1 at 02:05." in rig.mails[-1].body


def test_a_node_that_has_recovered_stands_for_its_replacement():
    rig = outage("group", healthy=4, dry_run=True)
    for minute, fate in ((6, rig.fleet.recovers), (30, rig.fleet.goes_silent)):
        rig.wait_until(minute)
        fate(rig.fleet.servers[0])
    rig.wait_until(36)
    assert "WOULD   Terminate 1 instance (gpu-1)." in rig.mails[-1].body


def test_a_reboot_is_remembered_for_a_day_as_the_live_stacks_is():
    rig = outage("group", healthy=4, dry_run=True, action="reboot")
    for minute, fate in ((7, rig.fleet.recovers), (25, rig.fleet.goes_silent)):
        rig.wait_until(minute)
        fate(rig.fleet.servers[0])
    rig.wait_until(31)
    assert "WOULD   Terminate 1 instance (gpu-1)." in rig.mails[-1].body


def test_turned_off_it_has_withheld_no_doubt_from_the_live_stack():
    rig = outage("group", "group", "group", healthy=2, dry_run=True, blackout="notify", alert_after=12 * MINUTE)
    rig.wait_until(25)
    rig.fleet.goes_silent(rig.fleet.servers[3])
    rig.wait_until(30)
    for server in rig.fleet.servers[:3]:
        rig.fleet.recovers(server)
    rig.wait_until(33)
    rig.deploy(dry_run=False)
    rig.wait_until(60)
    assert (rig.deeds(), "only to notify" in rig.mails[-1].body) == ([], True)


def test_turned_off_it_removes_a_node_that_is_well_whenever_a_round_comes():
    rig = outage("group", healthy=4, dry_run=True)
    server = rig.fleet.servers[0]
    changes = {10: "recovers", 12: "goes_silent"}
    changes |= {at + late: fate for at in (18, 33, 48, 63) for late, fate in ((0, "recovers"), (3, "goes_silent"))}
    for minute in range(70):
        rig.wait_until(minute)
        if minute in changes:
            getattr(rig.fleet, changes[minute])(server)
        if minute == 36:
            rig.deploy(dry_run=False)
    assert [act for _, act, _ in rig.deeds()] == ["terminate"]
