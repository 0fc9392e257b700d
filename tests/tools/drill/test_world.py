"""What other tests build on: hooks, commands, subprocesses, and worlds that leave nothing behind."""

import json
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime

import pytest
from botocore.exceptions import ClientError, ReadTimeoutError

from gpu_backstop_config.text import BadInput
from gpu_backstop_drill import observations, story, verdict
from gpu_backstop_drill.calls import Killed, ServerError, Throttled, TimedOut
from gpu_backstop_drill.clock import moment_of
from gpu_backstop_drill.cluster.kinds import NODE
from gpu_backstop_drill.templates import template_for
from gpu_backstop_drill.world import open_world
from tests.tools.drill.worlds import outage, properties, scenario, world_of

QUICK = {"alert_after": "5m", "repeat_every": "2m", "settle": "1m"}

FROM_ANOTHER_PROCESS = """
import json, sys, boto3
from botocore.exceptions import ClientError
ec2, instance = boto3.client("ec2"), sys.argv[1]
stack = json.loads(boto3.client("ssm").get_parameter(Name="/gpu-backstop/prod/resources")["Parameter"]["Value"])
ec2.create_tags(Resources=[instance], Tags=[{"Key": "from", "Value": "outside"}])
boto3.client("dynamodb").put_item(TableName=stack["table"], Item={"pk": {"S": "from"}, "sk": {"S": "outside"}})
s3 = boto3.client("s3")
(key,) = (found["Key"] for found in s3.list_objects_v2(Bucket=stack["bucket"])["Contents"])
try:
    ec2.describe_instances(InstanceIds=["i-00000000"])
except ClientError as error:
    missing = error.response["Error"]["Code"]
print(json.dumps([
    ec2.describe_instances(InstanceIds=[instance])["Reservations"][0]["Instances"][0]["State"]["Name"],
    missing,
    boto3.client("eks").describe_cluster(name="prod")["cluster"]["name"],
    len(boto3.client("stepfunctions").list_executions(stateMachineArn=stack["state_machine_arn"])["executions"]),
    instance in s3.get_object(Bucket=stack["bucket"], Key=key)["Body"].read().decode(),
]))
"""


def failing(error, operation, *, after=False):
    def hook(call, proceed):
        if call.operation != operation:
            return proceed()
        if after:
            proceed()
        raise error

    return hook


@pytest.mark.parametrize(
    ("error", "after", "seen", "state"),
    [
        (ServerError, False, "InternalError", "running"),
        (Throttled, False, "RequestLimitExceeded", "running"),
        (TimedOut, True, "Read timeout", "shutting-down"),
    ],
)
def test_a_hook_fails_an_aws_call_before_or_after_it_takes_effect(error, after, seen, state):
    with world_of(scenario()) as world, world.intercept(failing(error, "TerminateInstances", after=after)):
        machine = world.fleet.machines["gpu-1"]
        with pytest.raises((ClientError, ReadTimeoutError), match=seen):
            world.client("ec2").terminate_instances(InstanceIds=[machine.instance_id])
        assert machine.state == state


def test_a_hook_reaches_calls_to_the_cluster_too():
    with world_of(outage(settings=QUICK)) as world, world.intercept(failing(ServerError, "delete nodeclaims")):
        world.advance_to(6)
        assert any(call.operation == "delete nodeclaims" for call in world.calls.attempted)
        assert observations.fates(world)["gpu-1"].removed_by is None


def test_a_killed_function_makes_no_further_call_and_runs_again_next_time():
    with world_of(scenario()) as world:
        with world.intercept(failing(Killed, "list nodes")):
            world.advance_to(0)
        assert world.calls.attempted[-1].operation == "list nodes"
        world.advance_to(2)
        assert [run.error and run.error["errorType"] for run in world.invocations] == ["Sandbox.Timedout", None, None]


def test_while_a_command_sleeps_the_world_moves_on():
    def wait_for_the_mail(words):
        while not world.mails:
            time.sleep(20)
        return 0, f"{datetime.now(UTC):%H:%M}"

    with open_world(outage(settings=QUICK, events=[{"at": 1, "run": ["wait"]}]), runner=wait_for_the_mail) as world:
        world.advance_to(1)
        assert (world.minute, world.commands[0].output) == (5, "02:19")


def test_commands_reach_the_cluster_and_find_every_service_that_they_ask():
    commands = [["hold", "gpu-1", "--for", "1h"], ["doctor"], ["status"], ["test"]]
    with world_of(outage(minutes=4, events=[{"at": 1, "run": words} for words in commands])) as world:
        world.finish()
        assert "gpu-backstop/hold-until" in world.cluster.store.get(NODE, "gpu-1")["metadata"]["annotations"]
        assert (world.commands[-1].exit_code, len(world.mails), world.faults) == (0, 2, [])


def test_a_command_that_does_not_exist_names_its_line():
    refused = pytest.raises(BadInput, match=r"events\[0\].run: gpu-backstop paws was refused")
    with world_of(scenario(events=[{"at": 0, "run": ["paws"]}])) as world, refused:
        world.finish()


def test_another_process_reaches_the_account_on_loopback():
    with world_of(outage(settings=QUICK)) as world:
        world.advance_to(6)
        machine = world.fleet.machines["gpu-1"]
        command = [sys.executable, "-c", FROM_ANOTHER_PROCESS, machine.instance_id]
        run = subprocess.run(command, env=world.environment, capture_output=True, text=True)
        assert run.stderr == ""
        assert json.loads(run.stdout) == ["shutting-down", "InvalidInstanceID.NotFound", "prod", 1, True]
        assert machine.tags["from"] == "outside"


def test_the_self_check_runs_at_two_in_the_afternoon_and_its_crash_is_mailed_after_two_retries():
    with world_of(scenario(deployed=705, events=[{"at": 0, "stack": "round-crashes"}])) as world:
        world.advance_to(712)
        runs = [f"{run.moment:%H:%M}" for run in world.invocations if run.event.get("step") == "self-check"]
        assert runs == ["14:00", "14:01", "14:03"]
        assert [(mail.kind, mail.minute) for mail in world.mails] == [("watchdog", 709)]


@pytest.mark.slow
def test_a_long_incident_is_handed_over_daily_without_missing_a_round():
    played = outage(settings={"dry_run": True, "repeat_every": "3h"}, minutes=28 * 60)
    template = template_for(played.settings)
    # A probe every minute for a day would take longer than all the other tests here.
    properties(template, "AWS::Events::Rule", "EachMinute")["ScheduleExpression"] = "rate(15 minutes)"
    properties(template, "AWS::CloudWatch::Alarm", "ProbeDead")["ActionsEnabled"] = False
    properties(template, "AWS::CloudWatch::Alarm", "NodeOverdue")["TreatMissingData"] = "ignore"
    with world_of(played, template=template) as world:
        world.finish()
        first = world.mails[0].minute
        assert [(mail.kind, mail.minute) for mail in world.mails] == [("incident", first + 180 * n) for n in range(10)]
        holders = [run.event["execution"] for run in world.invocations if run.event.get("step") == "round"]
        earlier, later = (world.aws.executions.by_arn[arn] for arn in dict.fromkeys(holders))
        assert (earlier.status, later.status, later.started_by) == ("SUCCEEDED", "RUNNING", "probe")
        assert later.minute >= 24 * 60
        assert verdict.failures(world) == []


def test_a_closed_world_leaves_no_thread_and_gives_the_clock_back():
    before = set(threading.enumerate())
    with world_of(outage(settings=QUICK)) as world:
        world.advance_to(5)
        assert datetime.now(UTC) == moment_of(5)
        assert world.executions[0].status == "RUNNING"
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
    assert datetime.now(UTC) != moment_of(5)


def test_the_story_prints_text_from_the_scenario_as_text():
    played = outage(title="[red]\x1b[2J", minutes=1, events=[{"at": 0, "nodes": ["gpu-1"], "label": {"a": "\x1b[0m"}}])
    with world_of(played) as world:
        world.finish()
        told = story.tell(world).plain
    assert told.startswith("[red]\\x1b[2J\n")
    assert "\x1b" not in told
