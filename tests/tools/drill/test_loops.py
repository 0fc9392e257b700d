"""Relaunch loops and the end of a removal, through the synthesized stack."""

import json

import pytest

from gpu_backstop_drill import observations, story
from tests.tools.drill.worlds import SILENT, outage, scenario, world_of

THREE = ["gpu-1", "gpu-2", "gpu-3"]
CAP = {"churn": "cap"}
LOST = [{"at": -1, "nodes": THREE, "condition": SILENT}, {"at": 0, "nodes": THREE, "instance": "terminated"}]


def loop(settings=CAP, events=(), **pool):
    """Three failed nodes go at minute 0. Their replacements never register, and Karpenter deletes those at 17."""
    pools = [{"name": "gpu", "nodes": 3, "replace": "unjoined", **pool}]
    return scenario(deployed=-2, settings=settings, pools=pools, events=[*LOST, *events])


def changes(world):
    return [(one["minute"], one["value"]) for one in observations.pool_changes(world)]


def billed(settings):
    failure = {"at": 0, "nodes": THREE, "condition": {"type": "Ready", "status": "False"}}
    pools = [{"name": "gpu", "nodes": 3, "replace": "failing"}]
    with world_of(scenario(settings=settings, pools=pools, events=[failure])) as world:
        world.advance_to(480)
        later = [mail for mail in world.mails if mail.minute > 60]
        assert {(mail.kind, mail.attributes["action_needed"]) for mail in later} == {("incident", "true")}
        assert not any("has stopped" in mail.body for mail in world.mails)
        return sum(len(machine.minutes_down) for machine in world.fleet.machines.values()), story.tell(world).plain


@pytest.mark.slow
def test_a_cap_cuts_eight_hours_of_a_bad_ami_to_under_30_percent_and_no_saving_is_claimed_without():
    (uncapped, told), (capped, _) = billed({}), billed(CAP)
    assert capped <= 0.3 * uncapped
    assert told.endswith("still ran while not Ready, at $3,963 a day.")


@pytest.mark.slow
def test_a_node_group_is_suspended_tried_and_resumed_with_the_rights_of_the_template():
    mended = {"at": 110, "pool": {"name": "gpu", "replace": "healthy"}}
    failure = {"at": 0, "nodes": THREE, "condition": SILENT}
    pools = [{"name": "gpu", "nodes": 3, "replace": "failing", "kind": "managed-group"}]
    with world_of(scenario(settings=CAP, pools=pools, events=[failure, mended])) as world:
        world.advance_to(185)
        assert changes(world) == [(92, "suspended"), (152, "resumed")]
        assert "gpu-backstop/cap" not in world.launcher.groups["gpu"].tags
        assert (world.mails[-1].kind, world.mails[-1].attributes["action_needed"]) == ("clear", "false")
        listed = json.loads(world.run("receipts", "gpu", "--json").output)["receipts"]
        assert [receipt["decision"]["action"] for receipt in listed] == ["uncap", "trial", "cap"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "settings",
    [
        {"rules": [{"match": "karpenter.sh/nodepool=other", "churn": "cap"}]},
        {**CAP, "rules": [{"match": "karpenter.sh/nodepool=gpu", "action": "notify"}]},
        {**CAP, "rules": [{"match": "team=research", "churn": "notify"}]},  # which may match: no Node shows
        {**CAP, "exclude": ["karpenter.sh/nodepool=gpu"]},
    ],
    ids=["another-pools-rule", "action-notify", "rule-unknown", "excluded"],
)
def test_a_pool_whose_settings_do_not_surely_allow_a_cap_gets_a_notice(settings):
    with world_of(loop(settings)) as world:
        world.advance_to(20)
        assert (changes(world), [mail.kind for mail in world.mails]) == ([], ["notice"])


def test_status_shows_the_cap_and_uncap_lifts_it_until_three_more_have_failed():
    with world_of(loop({"rules": [{"match": "karpenter.sh/nodepool=gpu", "churn": "cap"}]}, limit=80)) as world:
        world.advance_to(25)
        [cap] = json.loads(world.run("status", "--json").output)["caps"]
        assert (cap["pool"], cap["value"], cap["before"], cap["next_trial"]) == (
            "gpu",
            "0",
            "80",
            "2026-12-09T03:32:00Z",
        )
        assert "limits.cpu is 0, and was 80" in world.run("status").output
        assert "It has one on gpu" in world.run("uncap", "gup").output
        assert world.run("uncap", "gpu").output == "The cap on gpu is lifted: limits.cpu is 80 again.\n"
        assert world.run("uncap", "gpu").exit_code == 1
        world.advance_to(50)
        assert changes(world) == [(18, "0"), (42, "0")]


def test_uncap_leaves_a_limit_that_is_no_longer_ours():
    with world_of(loop(events=[{"at": 20, "pool": {"name": "gpu", "limit": 16}}])) as world:
        world.advance_to(21)
        refused = world.run("uncap", "gpu")
        assert (refused.exit_code, "left as it is" in refused.output) == (1, True)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("ready_after", "silent_at", "mails"), [(3, 10, []), ("never", 10, ["notice"]), (3, 5, [])])
def test_spot_instances_that_were_ready_and_are_reclaimed_are_no_churn(ready_after, silent_at, mails):
    events = [
        event
        for start, nodes in ((0, THREE), (silent_at + 1, ["gpu-4", "gpu-5", "gpu-6"]))
        for event in (
            {"at": start + 1, "launch": {"pool": "gpu", "count": 3, "ready_after": ready_after}},
            {"at": start + silent_at, "nodes": nodes, "condition": SILENT},
            {"at": start + silent_at + 1, "nodes": nodes, "instance": "terminated"},
        )
    ]
    with world_of(scenario(pools=[{"name": "gpu", "nodes": 0, "spot": True}], events=events)) as world:
        world.advance_to(26)
        assert [mail.kind for mail in world.mails] == mails


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("keys", "said", "asks"),
    [
        ({"events": [{"at": 50, "waiting_pods": 2}]}, "Waiting for a GPU node: train/bert (2).", "true"),
        ({"events": [{"at": 0, "nodes": ["gpu-1"], "instance": "hangs"}]}, "Still shutting down: gpu-1.", "true"),
        ({"pools": [{"name": "gpu", "nodes": 1}]}, "Pool gpu: 1 Ready before, 0 now.", "false"),
        ({}, "Pool gpu: 5 Ready before, 4 now.", "false"),
    ],
)
def test_the_closing_mail_asks_for_action_when_something_is_left_to_do(keys, said, asks):
    with world_of(outage(**keys)) as world:
        world.advance_to(60)
        mail = world.mails[-1]
        assert (mail.kind, said in mail.body, mail.attributes["action_needed"]) == ("clear", True, asks)


def test_the_node_of_an_instance_that_may_still_run_is_never_tainted():
    with world_of(outage(karpenter="down", events=[{"at": 0, "nodes": ["gpu-1"], "instance": "hangs"}])) as world:
        world.advance_to(90)
        assert observations.TAINTED not in [deed.what for deed in observations.deeds(world)]
        assert "until you free them" in world.mails[-1].body


def test_a_down_nodes_timestamp_is_two_seconds_ago():
    with world_of(outage()) as world:
        world.advance_to(45)
        annotations = world.fleet.claim(world.fleet.machines["gpu-1"])["metadata"]["annotations"]
        assert annotations == {"karpenter.sh/nodeclaim-termination-timestamp": "2026-12-09T02:58:58Z"}


def test_new_nodes_that_are_only_suspect_are_no_churn():
    no_dcgm = {"type": "AcceleratedHardwareReady", "status": "False", "reason": "DCGMError"}
    events = [
        {"at": 1, "launch": {"pool": "gpu", "count": 3, "ready_after": 2}},
        {"at": 3, "nodes": THREE, "condition": no_dcgm},
        {"at": 20, "nodes": THREE, "instance": "terminated"},
    ]
    with world_of(
        scenario(settings=CAP, karpenter="repair-off", pools=[{"name": "gpu", "nodes": 0}], events=events)
    ) as world:
        world.advance_to(25)
        assert (changes(world), world.mails) == ([], [])


def test_a_pool_whose_new_nodes_mostly_work_is_in_no_loop():
    with world_of(loop(events=[{"at": 2, "launch": {"pool": "gpu", "count": 4}}])) as world:
        world.advance_to(20)
        assert (changes(world), world.mails) == ([], [])


@pytest.mark.slow
def test_a_second_pools_churn_is_news_in_a_quiet_incident():
    others = [f"other-{number}" for number in (1, 2, 3)]
    events = [
        *LOST,
        {"at": 30, "launch": {"pool": "other", "count": 2, "joins": False}},
        {"at": 35, "nodes": others[:2], "instance": "terminated"},
        {"at": 36, "launch": {"pool": "other", "count": 1, "joins": False}},
        {"at": 40, "nodes": others[2:], "instance": "terminated"},
    ]
    pools = [{"name": "gpu", "nodes": 3, "replace": "unjoined"}, {"name": "other", "nodes": 0}]
    settings = {"rules": [{"match": "karpenter.sh/nodepool=gpu", "churn": "cap"}]}
    with world_of(scenario(deployed=-2, settings=settings, pools=pools, events=events)) as world:
        world.advance_to(65)
        assert ["Pool other is in a relaunch loop" in mail.body for mail in world.mails] == [False, True]


@pytest.mark.slow
def test_a_scale_up_that_is_called_off_is_not_capped_until_a_later_launch_goes_too():
    events = [
        {"at": 0, "launch": {"pool": "gpu", "count": 3, "ready_after": 4}},
        {"at": 2, "nodes": ["gpu-2", "gpu-3", "gpu-4"], "instance": "terminated"},
        {"at": 5, "launch": {"pool": "gpu", "count": 1, "ready_after": 4}},
        {"at": 12, "launch": {"pool": "gpu", "count": 1, "ready_after": 4}},
        {"at": 14, "nodes": ["gpu-6"], "instance": "terminated"},
    ]
    with world_of(scenario(settings=CAP, pools=[{"name": "gpu", "nodes": 1}], events=events)) as world:
        world.advance_to(13)
        assert (changes(world), world.mails) == ([], [])
        world.advance_to(18)
        assert len(changes(world)) == 1


@pytest.mark.slow
def test_replacements_that_a_long_pause_kept_still_count_and_their_trial_is_of_one_node():
    events = [
        {"at": 0, "nodes": THREE, "condition": {"type": "Ready", "status": "False"}},
        {"at": 50, "run": ["pause", "--for", "190m"]},
    ]
    pools = [{"name": "gpu", "nodes": 4, "replace": "failing"}]
    with world_of(scenario(settings=CAP, pools=pools, events=events)) as world:
        world.advance_to(310)
        assert [minute for minute, _ in changes(world)] == [243, 303]
        assert len(world.fleet.machines) == 4 + 3 + 1
