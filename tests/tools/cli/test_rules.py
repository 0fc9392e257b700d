"""Rules and signs of life, as the commands, receipts and mails show them."""

import pytest

from gpu_backstop_drill.aws.requests import AwsError
from gpu_backstop_drill.observations import EVIDENCE_KEPT, MARKED, REBOOTED, RECEIPT, UNMARKED, deeds, fates
from tests.tools.cli.deployed import QUICK, XID_79, denied, deployed, failing, ok, report, running
from tests.tools.cli.surroundings import furnish
from tests.tools.drill.worlds import SILENT

POOL = "karpenter.sh/nodepool=gpu"


def with_rule(**rule):
    return {**QUICK, "rules": [{"match": POOL, **rule}]}


def check(world, name):
    return next(check for check in report(world, "doctor")["checks"] if check["name"] == name)


def test_a_node_under_notify_gets_one_receipt_and_is_never_touched():
    with deployed("gpu-1", settings=with_rule(action="notify")) as world:
        world.happen(nodes=["gpu-1"], status_check={"instance": "impaired"})
        world.advance_to(11)
        [receipt] = report(world, "receipts", "gpu-1")["receipts"]
        assert (receipt["decision"]["action"], receipt["rule"]) == ("notify", POOL)
        assert receipt["signs_of_life"]["verdict"] == "dead"
        status = report(world, "status")
        [node] = status["nodes"]
        assert (node["rule"], node["verdict"], node["removal_at"]) == (POOL, "dead", None)
        assert (status["incident"]["mails"], len(running(world)), world.faults) == (4, 5, [])


@pytest.mark.slow
def test_an_instance_that_fails_again_within_a_day_is_removed_with_no_second_reboot():
    with deployed("gpu-1", settings=with_rule(action="reboot")) as world:
        world.happen(nodes=["gpu-1"], on_reboot="recovers")
        assert "Due for a reboot" in ok(world, "status")
        world.advance_to(25)
        assert "gpu-1" in running(world)
        world.happen(nodes=["gpu-1"], condition=SILENT)
        world.advance_to(32)
        assert "gpu-1" not in running(world)
        assert [deed.what for deed in deeds(world)].count(REBOOTED) == 1


@pytest.mark.slow
def test_a_reboot_that_iam_refuses_is_tried_again_and_never_leads_to_a_removal():
    with deployed("gpu-1", settings=with_rule(action="reboot")) as world:
        with world.intercept(failing("RebootInstances", AwsError("UnauthorizedOperation", "no", 403), "round")):
            world.advance_to(30)
        assert "UnauthorizedOperation" in world.mails[-1].body
        world.advance_to(32)
        assert [deed.what for deed in deeds(world) if deed.what not in (EVIDENCE_KEPT, RECEIPT, MARKED, UNMARKED)] == [
            REBOOTED
        ]


def test_a_node_under_notify_is_not_quarantined():
    with deployed(settings=with_rule(action="notify")) as world:
        world.happen(nodes=["gpu-1"], condition=XID_79)
        world.advance_to(3)
        assert ([deed.what for deed in deeds(world)], world.faults) == ([EVIDENCE_KEPT], [])


def test_evidence_that_cannot_be_read_is_named_and_only_unread_power_costs_a_round(outage):
    outage.zonal_shifts.enabled = True
    with outage.intercept(denied("cloudwatch", "round")), outage.intercept(denied("arc-zonal-shift", "round")):
        outage.advance_to(8)
    assert fates(outage)["gpu-1"].removed_minute == 7  # `repeat_every` after the first round's mail
    assert "GPU power, zonal shifts" in outage.mails[-1].body
    [receipt] = report(outage, "receipts", "gpu-1")["receipts"]
    assert receipt["signs_of_life"]["verdict"] == "unknown"


def test_zonal_shifts_that_cannot_be_read_delay_nothing(outage):
    with outage.intercept(denied("arc-zonal-shift", "round")):
        outage.advance_to(6)
    assert fates(outage)["gpu-1"].removed_minute == 5


def test_a_working_node_stays_kept_while_its_power_cannot_be_read():
    with deployed("gpu-1", settings=with_rule(alert_after="15m")) as world:
        world.happen(nodes=["gpu-1"], gpu_power=90)
        world.advance_to(15)
        with world.intercept(denied("cloudwatch", "round")):
            world.advance_to(20)
        assert "gpu-1" in running(world)
        assert "working; it was at the last reading" in world.mails[-1].body


def test_the_self_check_proves_the_right_to_read_evidence(world):
    with world.intercept(denied("autoscaling", "round")):
        checks = report(world, "test")["checks"]
    assert [one["name"] for one in checks if one["status"] == "fail"] == ["Auto Scaling: read lifecycle states"]


def test_a_quiet_minute_asks_for_no_evidence(world):
    world.advance_to(3)
    assert not {call.service for call in world.calls.effective} & {"cloudwatch", "arc-zonal-shift", "autoscaling"}


def test_status_lists_holds_on_healthy_nodes(world):
    ok(world, "hold", "gpu-2", "--for", "1h", "--reason", "driver upgrade")
    world.happen(nodes=["gpu-3"], tag={"gpu-backstop/hold-until": "2026-12-10T00:00:00Z"})
    world.advance_to(1)
    holds = report(world, "status")["holds_on_healthy_nodes"]
    assert {(hold["machine"], hold["reason"]) for hold in holds} == {
        (world.fleet.machines["gpu-2"].instance_id, "driver upgrade"),
        (world.fleet.machines["gpu-3"].instance_id, None),
    }
    assert "driver upgrade" in ok(world, "status")


def test_doctor_warns_of_selectors_that_do_nothing():
    rules = [{"match": POOL}, {"match": f"{POOL},!tier"}, {"match": "karpenter.sh/nodepool=trian"}]
    with deployed(settings={**QUICK, "rules": rules, "exclude": "team=reserch"}) as world:
        furnish(world)
        found = check(world, "selectors")
        assert (found["status"], found["detail"]) == (
            "warn",
            'The `exclude` selector "team=reserch" matches no node in scope. '
            f'The rule "{POOL},!tier" matches only nodes that an earlier rule takes. '
            'The rule "karpenter.sh/nodepool=trian" matches no node in scope.',
        )


def test_doctor_shows_the_gpu_power_that_it_reads_or_that_there_is_none(world):
    assert check(world, "gpu power")["status"] == "warn"
    furnish(world)
    found = check(world, "gpu power")
    assert found["status"] == "pass"
    assert "CloudWatch gives 70 at 01:55 UTC, read as 70%, which counts as working" in found["detail"]
    world.fleet.machines["gpu-1"].gpu_power_by_minute[world.minute - 15] = 0.125
    assert "gives 0.125 at 01:55 UTC, read as 12%, which counts as idle" in check(world, "gpu power")["detail"]


def test_only_the_system_check_skips_a_reboot_and_our_own_reboot_does_not_make_a_node_dead():
    with deployed("gpu-1", "gpu-2", settings=with_rule(action="reboot")) as world:
        world.happen(nodes=["gpu-1"], status_check={"instance": "impaired"}, on_reboot="recovers")
        world.happen(nodes=["gpu-2"], status_check={"system": "impaired"})
        world.advance_to(9)
        [rebooting] = (node for node in report(world, "status")["nodes"] if node["name"] == "gpu-1")
        assert (rebooting["verdict"], rebooting["removal_reason"]) == ("unknown", "reboot")
        assert "Karpenter 1.12 may replace it within minutes" in rebooting["outlook"]
        world.advance_to(12)
        mended, dead = (fates(world)[name] for name in ("gpu-1", "gpu-2"))
        assert (mended.rebooted_minute, mended.removed_by) == (5, None)
        assert (dead.rebooted_minute, dead.removed_by) == (None, "backstop")
