"""Each link is cut from a real mail, and the steps of the deployed runbook are replayed."""

import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from gpu_backstop_drill.aws.iam import Need
from gpu_backstop_drill.site import ACCOUNT, DrillFailed, arn
from gpu_backstop_drill.templates import template_for
from testing.iam_simulator.simulator import ALLOWED
from tests.paths import ROOT
from tests.tools.cli.deployed import denied, deployed, ok, running
from tests.tools.drill.worlds import outage, properties, world_of

pytestmark = pytest.mark.xdist_group("runbooks")

WARNED = {"warn_after": "2m", "alert_after": "8m", "repeat_every": "2m", "settle": "1m"}
UNTIL, REASON = "gpu-backstop/hold-until", "gpu-backstop/hold-reason"


@contextmanager
def warned(settings=None, kind="karpenter"):
    """A mail has said that gpu-1 goes at minute 8, which is 02:22."""
    with deployed("gpu-1", settings=WARNED | (settings or {}), pools=[{"name": "gpu", "nodes": 5, "kind": kind}]) as w:
        w.advance_to(4)
        yield w
        assert w.faults == []


@pytest.fixture
def world():
    with warned() as opened:
        yield opened


def links(world, runbook):
    return [url for mail in world.mails for url in re.findall(rf"https://\S+-{runbook}-{ACCOUNT}\S+", mail.body)]


def follow(world, runbook, **typed):
    return world.aws.automation.follow(links(world, runbook)[-1], **typed)


def writes(world):
    calls = (call.operation for call in world.calls.effective if call.caller == "operator")
    return [operation for operation in calls if operation in ("PutItem", "DeleteItem", "CreateTags")]


def pause_item(world):
    table = world.aws.functions.by_role["round"].variables["BACKSTOP_TABLE"]
    item = world.client("dynamodb").get_item(TableName=table, Key={"pk": {"S": "control"}, "sk": {"S": "pause"}})
    return {key: item["Item"][key]["S"] for key in ("until", "by")}


def test_a_pause_stops_the_next_removal_and_resume_lets_it_go(world):
    said = "The backstop of prod is paused until 2026-12-09T04:22:00Z. Mails go on."
    assert follow(world, "pause").outputs == {"Check.Result": said}
    world.advance_to(16)
    assert "gpu-1" in running(world)
    assert follow(world, "resume").failure is None
    world.advance_to(22)
    assert "gpu-1" not in running(world)


@pytest.mark.parametrize("until", ["90m", "2026-12-09T05:48:00+02:00"])
def test_a_pause_reads_as_the_commands_does(world, until):
    ok(world, "pause", "--for", "90m")
    expected = pause_item(world), ok(world, "status")
    ok(world, "resume")
    follow(world, "pause", Until=until)
    assert (pause_item(world), ok(world, "status")) == expected


@pytest.mark.slow_after_first
@pytest.mark.parametrize("cluster", ["prod", "1e3_-" + "X" * 95], ids=["short", "longest"])
def test_a_hold_keeps_the_node_until_it_is_released(cluster):
    with warned({"cluster": cluster}) as world:
        assert follow(world, "hold").failure is None
        assert world.fleet.machines["gpu-1"].tags[UNTIL] == "2026-12-10T02:22:00Z"
        world.advance_to(14)
        assert "gpu-1" in running(world)
        ok(world, "release", "gpu-1")
        world.advance_to(24)
        assert "gpu-1" not in running(world)


def test_a_hold_does_not_inherit_the_reason_of_an_earlier_one(world):
    world.happen(nodes=["gpu-1"], tag={UNTIL: "2026-12-01T00:00:00Z", REASON: "last week's job"})
    follow(world, "hold")
    world.advance()
    status = ok(world, "status")
    assert ("2026-12-10 02:22" in status, "last week" in status) == (True, False)


def test_a_link_that_is_opened_too_late_fails_and_says_what_to_type(world):
    world.clock.spend(25 * 3600)
    for runbook, refusal in (("pause", "NOT paused"), ("hold", "NOT held")):
        assert re.search(rf"{refusal}: \S+ has passed.* like 2h", follow(world, runbook).failure)
    assert writes(world) == []
    assert follow(world, "pause", Until="2h").failure is None


def test_an_end_that_is_unreadable_past_or_never_writes_nothing(world):
    unreadable = ["", " ", "2", "never", "-2h", "2026-12-09_04.59.00", "2026-12-09T04:59:00", "2026-13-09T04:59:00Z"]
    for until in [*unreadable, "{{ global:DATE_TIME }}", "0h", "59s", "4000d", "9999-12-31T23:59:59Z"]:
        for runbook in ("pause", "hold"):
            assert "Until" in follow(world, runbook, Until=until).failure, until
    form = links(world, "pause")[-1].partition("#")[0]
    assert "Until is missing" in world.aws.automation.follow(form).failure
    assert writes(world) == []


def test_a_hold_that_would_do_nothing_is_refused(world):
    ids = {name: machine.instance_id for name, machine in world.fleet.machines.items()}
    world.happen(nodes=["gpu-2"], instance="terminated")
    world.happen(nodes=["gpu-3"], tag={"eks:cluster-name": "staging"})
    for instance_id, why in {
        ids["gpu-2"]: "it is too late",
        ids["gpu-3"]: "not tagged as an instance of prod",
        "i-0123456789abcdef0": "does not exist",
        "gpu-1": "InstanceId does not match",
    }.items():
        assert why in follow(world, "hold", InstanceId=instance_id).failure
    assert writes(world) == []


def test_an_auto_mode_node_gets_no_hold_link_and_the_runbook_refuses_it():
    with warned(kind="auto-mode") as world:
        assert (links(world, "hold"), "kubectl annotate" in world.mails[-1].body) == ([], True)
        form, instance_id = (
            links(world, "pause")[-1].replace("-pause-", "-hold-"),
            world.fleet.machines["gpu-1"].instance_id,
        )
        assert "Pause the backstop instead" in world.aws.automation.follow(form, InstanceId=instance_id).failure
        assert writes(world) == []


def test_an_instance_without_the_clusters_tag_gets_only_the_command():
    with deployed("gpu-1", settings=WARNED, pools=[{"name": "gpu", "nodes": 5, "kind": "plain"}]) as world:
        world.happen(nodes=["gpu-1"], tag=dict.fromkeys(world.fleet.machines["gpu-1"].tags))
        world.advance_to(10)
        assert (links(world, "hold"), "aws ec2 create-tags" in world.mails[-1].body) == ([], True)


def test_a_caller_without_the_right_is_told(world):
    with world.intercept(denied("PutItem")):
        assert "not authorized" in follow(world, "pause").failure


def test_a_link_finds_no_runbook_in_a_namesakes_account(world):
    assert (
        "no such runbook" in world.aws.automation.follow(links(world, "pause")[-1].replace(ACCOUNT, "4" * 12)).failure
    )


def test_the_policy_in_the_manual_allows_every_step(world, simulator):
    page = (ROOT / "docs/security.md").read_text().partition("## Who can use the runbooks")[2]
    table = world.aws.functions.by_role["round"].variables["BACKSTOP_TABLE"]
    policy = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1].replace("LEDGER", table))
    policies = SimpleNamespace(of_role=lambda _: {"manual": policy}, of_resource=lambda _: None)
    follow(world, "pause")
    world.advance_to(11)
    assert [follow(world, runbook).failure for runbook in ("hold", "resume")] == [None, None]
    needs = [
        Need("dynamodb:PutItem", arn("dynamodb", f"table/{table}"), {"dynamodb:LeadingKeys": ["control"]}),
        Need("dynamodb:DeleteItem", arn("dynamodb", f"table/{table}"), {"dynamodb:LeadingKeys": ["control"]}),
        Need("ec2:DescribeInstances"),
        Need("ec2:CreateTags", arn("ec2", "instance/i-0123abcd"), {"aws:TagKeys": [UNTIL, REASON]}),
    ]
    made = {f"{call.service}:{call.operation}" for call in world.calls.effective if call.caller == "operator"}
    assert {action for action in made if not action.startswith(("s3", "sns", "ssm"))} - {
        "dynamodb:CreateTable",  # the deploy's
        "sts:GetCallerIdentity",  # needs no right
    } == {need.action for need in needs}
    needs += [
        Need("ssm:StartAutomationExecution", arn("ssm", f"document/gpu-backstop-prod-{runbook}-{ACCOUNT}"))
        for runbook in ("pause", "resume", "hold")
    ]
    assert {simulator.verdict(policies, arn("iam", "role/on-call"), need) for need in needs} == {ALLOWED}


def test_the_drill_refuses_a_step_that_it_cannot_replay():
    played = outage()
    template = template_for(played.settings)
    properties(template, "AWS::SSM::Document", "Resume")["Content"]["mainSteps"][0]["action"] = "aws:sleep"
    with pytest.raises(DrillFailed, match="the action aws:sleep"), world_of(played, template=template) as world:
        world.advance_to(0)
