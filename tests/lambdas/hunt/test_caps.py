"""No pool is left capped, or wrongly restored, whatever call fails and whoever meddles."""

from unittest import mock

import pytest

from gpu_backstop.adapters.autoscaling import Groups
from gpu_backstop.adapters.cluster import Cluster
from gpu_backstop.core.pools.caps import CapState
from testing.hunt.fleet import MINUTE
from testing.hunt.loops import break_call, mend, relaunch_loop
from tests.lambdas.hunt.stories import at_call

KINDS = pytest.mark.parametrize(("limit", "own"), [("cpu", 1000), ("nodes", None), ("Launch", None)])
CAPPED_AT, TRIAL_AT = 22, 82
WRITES = (
    "swap cap",
    "patch nodepools",
    "create_or_update_tags",
    "suspend_processes",
    "resume_processes",
    "delete_tags",
)


def values(world, pool, until):
    """Each minute at which the pool's limit has a new value."""
    found, last = {}, pool.value
    for minute in range(int(world.now // MINUTE) + 1, until + 1):
        world.wait_until(minute + 0.5)
        if pool.value != last:
            found[minute] = last = pool.value
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "trial"), [("cpu", 192), ("nodes", 1), ("Launch", None)])
def test_trials_come_after_1_2_4_and_then_every_8_hours(limit, trial):
    world, pool = relaunch_loop(limit, repeat_every=30 * MINUTE)
    hours = [(minute - 37) / 60 for minute, value in values(world, pool, 26 * 60).items() if value == trial]
    assert hours == [1, 3.1, 7.2, 15.3, 23.4]  # each is closed again when its node is overdue, after 6 minutes


def test_a_trial_never_goes_above_the_pools_own_limit():
    world, pool = relaunch_loop("cpu", 3 * 192)
    world.wait_until(CAPPED_AT + 3)
    for _ in range(3):
        world.fleet.add("cpu")
    assert values(world, pool, TRIAL_AT) == {TRIAL_AT: 3 * 192}


@KINDS
def test_the_pool_is_capped_before_its_nodes_go_so_none_is_launched_again(limit, own):
    world, pool = relaunch_loop(limit, own)
    world.wait_until(60)
    assert (pool.value, len(world.fleet.servers), pool.counted(world.fleet)) == (0, 7, [])


@pytest.mark.slow
@KINDS
@pytest.mark.parametrize("fault", ["error", "timeout", "death"])
def test_whichever_write_fails_the_pool_ends_with_its_own_limit(limit, own, fault):
    def begin():
        world, pool = relaunch_loop(limit, own, repeat_every=30 * MINUTE)
        world.wait_until(36)
        return world, pool

    def finish(world, pool):
        world.wait_until(50)
        mend(world, pool)
        assert (pool.value, len(pool.counted(world.fleet))) == (own, 3)

    world, pool = begin()
    calls = []
    world.hook = calls.append
    finish(world, pool)
    writes = [index for index, call in enumerate(calls) if call.operation in WRITES]
    assert len(writes) >= 9
    for index in writes:
        world, pool = begin()
        at_call(world, index, lambda: fault)
        finish(world, pool)


@pytest.mark.slow_after_first
@KINDS
def test_a_cap_that_someone_else_set_is_never_lifted(limit, own):
    world, pool = relaunch_loop(limit, own)
    world.wait_until(10)
    world.set_limit(pool, 0)
    assert values(world, pool, 240) == {}
    assert "Someone else has stopped its launches" in world.mails[1].body


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("limit", "write"), [("cpu", "patch nodepools"), ("Launch", "suspend_processes")])
def test_nor_is_one_that_someone_set_after_ours_had_failed(limit, write):
    world, pool = relaunch_loop(limit)
    break_call(world, write, 0, "error")
    world.wait_until(CAPPED_AT + 4)
    [cap] = world.state().caps.values()
    assert (pool.value, cap.done) == (None, False)
    world.set_limit(pool, 0)
    assert values(world, pool, 240) == {}


def test_nor_a_suspension_that_someone_made_anew():
    world, pool = relaunch_loop("Launch")
    world.wait_until(CAPPED_AT + 4)
    world.set_limit(pool, None)
    world.set_limit(pool, 0)
    assert values(world, pool, 240) == {}


@pytest.mark.slow_after_first
@KINDS
def test_a_cap_that_is_reverted_is_told_of_and_not_set_again(limit, own):
    world, pool = relaunch_loop(limit, own)
    world.wait_until(30)
    world.set_limit(pool, own)
    assert (values(world, pool, 120), pool.mark) == ({}, None)
    assert [cap.state for cap in world.state().caps.values()] == [CapState.REVERTED]
    assert all("perhaps GitOps" in mail.body and mail.action_needed for mail in world.mails if mail.minute > 30)


def test_a_pause_holds_back_the_cap_and_its_trial():
    world, pool = relaunch_loop("nodes")
    world.wait_until(10)
    world.pause(15 * MINUTE)
    assert values(world, pool, 60) == {37: 0}
    assert "not capped while the backstop is paused" in world.mails[1].body
    world.pause(45 * MINUTE)
    assert values(world, pool, 115) == {112: 1}


@pytest.mark.parametrize(
    ("rules", "said"),
    [({"dry_run": True}, "would be capped now"), ({"churn": "notify"}, "Until then, cap the pool")],
)
def test_other_settings_only_tell(rules, said):
    world, pool = relaunch_loop("cpu", **rules)
    world.wait_until(3)
    for server in pool.counted(world.fleet):  # a dry run would not
        world.fleet.is_terminated(server)
    assert (values(world, pool, 60), world.state().caps) == ({}, {})
    assert said in world.mails[0].body
    assert all(mail.action_needed and mail.kind == "incident" for mail in world.mails)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("change", [{"churn": "notify"}, {"dry_run": True}])
def test_turning_it_off_says_how_to_lift_the_cap_until_someone_has(change):
    world, pool = relaunch_loop("cpu", 1000)
    world.wait_until(30)
    world.deploy(**change)
    assert values(world, pool, 60) == {}
    assert "stays until you lift it" in world.mails[-1].body
    assert "gpu-backstop uncap" in world.mails[-1].body
    assert values(world, pool, 300) == {}
    pool.is_broken = False
    world.set_limit(pool, 1000)
    world.wait(31 * MINUTE)
    assert world.mails[-1].kind == "clear"


@pytest.mark.slow
def test_while_nothing_failed_runs_only_reminders_come():
    world, pool = relaunch_loop("cpu")
    world.wait_until(CAPPED_AT + 3)
    pool.wants = 0
    world.wait_until(9 * 60)
    assert [int(mail.minute) for mail in world.mails] == [7, 22, 37, 37 + 240, 37 + 480]


def test_in_an_incident_that_only_a_cap_keeps_open_a_node_goes_at_its_own_deadline():
    world, _ = relaunch_loop("cpu", alert_after=20 * MINUTE)
    world.wait_until(55)
    world.fleet.goes_silent(world.fleet.servers[0])
    world.wait_until(80)
    assert (world.deeds()[-1], int(world.mails[-1].minute)) == ((75, "terminate", "gpu-1"), 75)


def test_a_loop_that_is_mended_ends_its_incident_with_no_cap():
    world, pool = relaunch_loop("cpu", churn="notify")
    world.wait_until(10)
    pool.is_broken = False
    world.wait_until(60)
    assert world.round_mails() == [(7, "incident"), (22, "incident"), (37, "clear")]


@pytest.mark.slow_after_first
@KINDS
def test_one_answer_that_lacks_the_pool_does_not_end_its_cap(limit, own):
    world, pool = relaunch_loop(limit, own)
    world.wait_until(30)
    with (
        mock.patch.object(Cluster, "node_pool", return_value=None),
        mock.patch.object(Groups, "group", return_value=None),
    ):
        world.wait_until(40)
    assert "has not been found since" in world.mails[-1].body
    mend(world, pool)
    assert pool.value == own


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("limit", "said"), [("cpu", "limits.cpu is 0"), ("Launch", "Launch is suspended")])
def test_the_closing_mail_asks_for_action_if_someone_has_left_the_pool_capped(limit, said):
    world, pool = relaunch_loop(limit, churn="notify")
    world.wait_until(10)
    world.set_limit(pool, 0)
    world.wait_until(240)
    closing = world.mails[-1]
    assert (closing.kind, closing.action_needed, f"can launch nothing: {said}" in closing.body) == ("clear", True, True)
    assert "$165/h has stopped" in closing.body  # three at a time, though six were removed


@pytest.mark.slow
def test_a_trial_that_launches_nothing_ends_the_cap_after_eight_hours():
    world, pool = relaunch_loop("cpu", 1000, repeat_every=60 * MINUTE)
    world.wait_until(70)
    pool.wants = 0
    assert values(world, pool, 11 * 60) == {127: 192, 127 + 8 * 60: 1000}


def test_a_pause_quiets_a_capped_pools_page_and_its_end_brings_it_back():
    world, _ = relaunch_loop("cpu")
    world.wait_until(25)
    world.pause(30 * MINUTE)
    world.wait_until(60)
    assert [(int(mail.minute), mail.action_needed) for mail in world.mails if mail.minute > 25] == [
        (37, False),
        (52, True),
    ]


@pytest.mark.slow
def test_instances_that_were_kept_for_long_count_as_churn_until_two_hours_after_they_went():
    world, pool = relaunch_loop("cpu", churn="notify", dry_run=True)
    world.wait_until(2)
    world.fleet.is_terminated(world.fleet.servers[1])  # so that one is a relaunch
    world.wait_until(110)
    pool.wants = 0
    world.deploy(dry_run=False)
    world.wait_until(300)
    assert {int(time / MINUTE) for time, act, _ in world.oracle.acts if act == "delete-claim"} == {112}
    assert world.round_mails()[-1] == (232, "clear")
