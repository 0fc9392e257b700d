"""The drill's account refuses what AWS would, where moto would let it through."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from gpu_backstop.resource_names import Resources, resources_parameter
from gpu_backstop_drill.aws import interpreter
from gpu_backstop_drill.aws.alarms import Alarm
from gpu_backstop_drill.aws.executions import StateMachine
from gpu_backstop_drill.clock import moment_of
from gpu_backstop_drill.site import DrillFailed
from tests.tools.drill.worlds import scenario, world_of

POOLS = [
    {"name": "gpu", "nodes": 6, "reserved": True},
    {"name": "auto", "nodes": 1, "kind": "auto-mode"},
    {"name": "pod", "nodes": 1, "kind": "hyperpod"},
]


@pytest.fixture
def world():
    with world_of(scenario(pools=POOLS, events=[{"at": 0, "stack": "probe-crashes"}])) as world:
        world.advance_to(0)
        yield world


@pytest.fixture
def stack(world):
    parameter = world.client("ssm").get_parameter(Name=resources_parameter("prod"))
    return Resources.model_validate_json(parameter["Parameter"]["Value"])


def refusal(call, **params):
    with pytest.raises(ClientError) as caught:
        call(**params)
    return caught.value.response["Error"]["Code"]


def instances(world, **params):
    pages = world.client("ec2").get_paginator("describe_instances").paginate(**params)
    return list(pages.search("Reservations[].Instances[]"))


def id_of(world, name):
    return world.fleet.machines[name].instance_id


def test_auto_mode_is_listed_only_on_request_and_hyperpod_never(world):
    assert len(instances(world, MaxResults=5)) == 6
    assert len(instances(world, IncludeManagedResources=True)) == 7
    assert instances(world, InstanceIds=[id_of(world, "auto-1")])[0]["Operator"]["Managed"]
    assert refusal(instances, world=world, InstanceIds=[id_of(world, "pod-1")]) == "InvalidInstanceID.NotFound"


def test_launch_time_takes_wildcards(world):
    world.happen(launch={"pool": "gpu"})
    (found,) = instances(world, Filters=[{"Name": "launch-time", "Values": ["2026-12-09T02:1*"]}])
    assert found["InstanceId"] == id_of(world, "gpu-7")
    assert found["CapacityReservationId"]


def test_a_call_takes_two_hundred_filter_values(world):
    assert instances(world, Filters=[{"Name": "instance-id", "Values": ["i-0"] * 200}]) == []
    too_many = [{"Name": "instance-id", "Values": ["i-0"] * 200}, {"Name": "tag-key", "Values": ["Name"]}]
    assert refusal(instances, world=world, Filters=too_many) == "FilterLimitExceeded"


def test_a_terminated_instance_shuts_down_for_three_minutes_and_is_listed_for_an_hour(world):
    world.client("ec2").terminate_instances(InstanceIds=[id_of(world, "gpu-1")])
    seen = []
    for minute in (2, 3, 60):
        world.advance_to(minute)
        found = instances(world, Filters=[{"Name": "instance-id", "Values": [id_of(world, "gpu-1")]}])
        seen += [(one["State"]["Name"], one["StateTransitionReason"]) for one in found]
    reason = "User initiated (2026-12-09 02:14:00 GMT)"
    assert seen == [("shutting-down", reason), ("terminated", reason)]


@pytest.mark.parametrize(
    ("name", "dry_run", "code"),
    [
        ("auto-1", False, "UnauthorizedOperation"),
        ("gpu-1", False, "OperationNotPermitted"),
        ("gpu-2", True, "DryRunOperation"),
    ],
)
def test_a_refused_termination_stops_none_of_its_instances(world, name, dry_run, code):
    world.happen(nodes="gpu-1", instance="protected")
    both = [id_of(world, "gpu-3"), id_of(world, name)]
    assert refusal(world.client("ec2").terminate_instances, InstanceIds=both, DryRun=dry_run) == code
    assert {machine.state for machine in world.fleet.machines.values()} == {"running"}


def test_console_output_arrives_as_text(world):
    world.happen(nodes="gpu-1", console="Xid 79")
    assert world.client("ec2").get_console_output(InstanceId=id_of(world, "gpu-1"))["Output"] == "Xid 79\n"


def test_a_call_that_is_not_modelled_fails_the_drill(world):
    assert refusal(world.client("autoscaling").describe_policies) == "NotModelled"
    with pytest.raises(DrillFailed, match="autoscaling:DescribePolicies, and the drill does not model"):
        world.advance()


@pytest.mark.parametrize(
    "mail", [{"Subject": "s" * 100}, {"Subject": "a\nb"}, {"Subject": "é"}, {"Message": "é" * (128 * 1024 + 1)}]
)
def test_sns_keeps_its_limits(world, stack, mail):
    publish = world.client("sns").publish
    assert refusal(publish, **{"TopicArn": stack.topic_arn, "Message": "m", **mail}) == "InvalidParameter"
    publish(TopicArn=stack.topic_arn, Subject="s" * 99, Message="é" * 128 * 1024)
    assert len(world.mails) == 1


def test_an_object_comes_back_from_s3_as_it_was_put(world, stack):
    world.client("s3").put_object(Bucket=stack.bucket, Key="receipts/a b.json", Body=b"{}\n")
    assert world.client("s3").get_object(Bucket=stack.bucket, Key="receipts/a b.json")["Body"].read() == b"{}\n"


def test_of_many_racing_conditional_writes_one_wins(world, stack):
    dynamodb = world.client("dynamodb")

    def write(_):
        item = {"pk": {"S": "race"}, "sk": {"S": "race"}}
        try:
            return dynamodb.put_item(TableName=stack.table, Item=item, ConditionExpression="attribute_not_exists(pk)")
        except dynamodb.exceptions.ConditionalCheckFailedException:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert sum(map(bool, pool.map(write, range(40)))) == 1


def test_the_short_cut_to_dynamodb_answers_as_its_wire_format_does(world, stack):
    dynamodb, key = world.client("dynamodb"), {"pk": {"S": "a"}, "sk": {"S": "b"}}
    item = {**key, "n": {"N": "1"}, "raw": {"B": b"\xff"}, "map": {"M": {"list": {"L": [{"NULL": True}]}}}}
    dynamodb.put_item(TableName=stack.table, Item=item)
    for params in ({}, {"ReturnConsumedCapacity": "NONE"}):  # which takes the long way
        assert dynamodb.get_item(TableName=stack.table, Key=key, **params)["Item"] == item
        assert dynamodb.scan(TableName=stack.table, **params)["Items"] == [item]
        assert "Item" not in dynamodb.get_item(TableName=stack.table, Key={**key, "sk": {"S": "c"}}, **params)
        assert refusal(dynamodb.scan, TableName="missing", **params) == "ResourceNotFoundException"


def test_setting_the_alarm_starts_an_execution_with_the_reason_and_does_not_last(world, stack):
    world.client("cloudwatch").set_alarm_state(AlarmName=stack.alarm, StateValue="ALARM", StateReason="by hand")
    world.advance()
    (execution,) = world.executions
    assert (execution.started_by, json.loads(execution.input)["detail"]["state"]["reason"]) == ("alarm", "by hand")
    assert world.client("cloudwatch").describe_alarms(AlarmNames=[stack.alarm])["MetricAlarms"][0]["StateValue"] == "OK"


@pytest.mark.parametrize(
    ("treatment", "points", "state"),
    [
        ("breaching", [], "ALARM"),
        ("breaching", [0], "ALARM"),
        ("breaching", [0, 0], "OK"),
        ("notBreaching", [1], "OK"),
        ("notBreaching", [1, 0, 1], "ALARM"),
        ("notBreaching", [1, 0, 0, 1], "OK"),
        ("missing", [], "INSUFFICIENT_DATA"),
        ("ignore", [], "as it was"),
    ],
)
def test_an_alarm_of_two_in_three(treatment, points, state):
    spec = {"EvaluationPeriods": 3, "DatapointsToAlarm": 2, "TreatMissingData": treatment, "Threshold": 1}
    spec["ComparisonOperator"] = "GreaterThanOrEqualToThreshold"
    assert Alarm(spec, moment_of(0), moment_of(0), "as it was").judge(points, moment_of(9)) == state


def test_a_probe_that_never_works_is_mailed_when_the_alarms_warm_up_ends(world):
    world.advance_to(12)
    assert [(mail.kind, mail.minute) for mail in world.mails] == [("watchdog", 10)]


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"name": "a b"}, "InvalidName"),
        ({"name": "02:14"}, "InvalidName"),
        ({"name": "n" * 81}, "InvalidName"),
        ({"input": "{"}, "InvalidExecutionInput"),
        ({"input": json.dumps("x" * 256 * 1024)}, "ValidationException"),
        ({"name": "first", "input": "[]"}, "ExecutionAlreadyExists"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_step_functions_refuses_to_start(world, stack, params, code):
    start, machine = world.client("stepfunctions").start_execution, {"stateMachineArn": stack.state_machine_arn}
    assert start(**machine, name="first")["executionArn"] == start(**machine, name="first")["executionArn"]
    assert refusal(start, **machine, **{"name": "second", **params}) == code


@pytest.mark.parametrize(
    ("state", "error"),
    [
        ({"Parameters": {"one.$": "$", "two.$": "$"}}, "States.DataLimitExceeded"),
        ({}, "States.Runtime: the history passed 100 events"),
    ],
)
def test_an_execution_that_outgrows_a_limit_fails_the_drill(world, monkeypatch, state, error):
    monkeypatch.setattr(interpreter, "MAX_HISTORY_EVENTS", 100)
    executions, loop = world.aws.executions, {"StartAt": "A", "States": {"A": {"Type": "Pass", "Next": "A", **state}}}
    executions.install(StateMachine(executions.machine.arn, json.dumps(loop), executions.machine.identity))
    executions.start(executions.machine.arn, "loop", json.dumps({"text": "x" * 50_000}), started_by="operator")
    with pytest.raises(DrillFailed, match=error):
        world.advance()
