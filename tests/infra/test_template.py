import json
import re

import pytest

from gpu_backstop.core.policy import Policy
from gpu_backstop.resource_names import Resources, Variable, policy_parameter, rbac_parameter, resources_parameter
from gpu_backstop_config.rbac_manifest import rbac_manifest
from tests.infra.templates import (
    BRING_YOUR_OWN,
    EVERYTHING,
    KEY,
    TOPIC,
    definition,
    flat,
    properties,
    ref,
    resources,
    settings,
    template,
)

pytestmark = pytest.mark.xdist_group("cdk")

WATCHDOGS = ["ProbeDead", "IncidentFailed", "SelfCheckFailed"]


def alarm_arn(alarm):
    return f"arn:<AWS::Partition>:cloudwatch:<AWS::Region>:<AWS::AccountId>:alarm:{alarm['AlarmName']}"


@pytest.mark.parametrize("keys", [{}, EVERYTHING], ids=["default", "everything"])
def test_an_upgrade_never_replaces_what_holds_state_or_identity(keys):
    """A new logical ID here loses users their clocks, receipts, confirmed subscriptions or aws-auth mappings."""
    kinds = ("DynamoDB::Table", "S3::Bucket", "SNS::Topic", "IAM::Role", "EKS::AccessEntry", "SSM::Parameter")
    assert {id for kind in (*kinds, "CloudWatch::Alarm") for id in resources(template(**keys), kind)} == {
        "BackstopAlarmsIncidentFailedB01FE33A",
        "BackstopAlarmsNodeOverdueFAAD34E6",
        "BackstopAlarmsProbeDead0B4ABDEB",
        "BackstopAlarmsSelfCheckFailed13419A2D",
        "BackstopIncidentsMachineEventsRoleC987851A",
        "BackstopIncidentsMachineRoleA9B8E8DB",
        "BackstopMailTopic04CFF6E3",
        "BackstopPolicy9B28EC56",
        "BackstopProbeAccessEntry59BA14ED",
        "BackstopProbeRole4298C204",
        "BackstopRbac8B1D73C8",
        "BackstopResourcesDA7DC9B5",
        "BackstopRoundAccessEntry6DAD91FB",
        "BackstopRoundRole4FACBD19",
        "BackstopStorageFailures9EA434F1",
        "BackstopStorageLedger0CF2037B",
        "BackstopStorageReceiptsBB4ABF65",
    }


def test_a_subscription_outlives_changes_to_the_other_addresses():
    [first] = resources(template(), "SNS::Subscription")
    assert first == "BackstopMailoncallexamplecomEB449609"
    assert (
        resources(template(**EVERYTHING), "SNS::Subscription")[first]["Properties"]["Endpoint"] == "oncall@example.com"
    )


def test_the_probe_runs_each_minute_and_is_never_replayed():
    rule = properties(template(), "Events::Rule", "EachMinute")
    [target] = rule["Targets"]
    assert (rule["ScheduleExpression"], flat(target["Arn"])) == (
        "rate(1 minute)",
        ref(template(), "Lambda::Function", "Probe"),
    )
    assert target["RetryPolicy"] == {"MaximumEventAgeInSeconds": 60, "MaximumRetryAttempts": 0}
    config = properties(template(), "Lambda::EventInvokeConfig", "Probe")
    assert (config["MaximumRetryAttempts"], config["MaximumEventAgeInSeconds"]) == (0, 60)


def test_the_round_checks_itself_daily_and_a_crash_there_is_mailed():
    [target] = properties(template(), "Events::Rule", "Daily")["Targets"]
    assert flat(target["Arn"]) == ref(template(), "Lambda::Function", "Round")
    assert json.loads(target["Input"]) == {"step": "self-check", "emails": ["oncall@example.com"]}
    destination = properties(template(), "Lambda::EventInvokeConfig", "Round")["DestinationConfig"]["OnFailure"]
    assert flat(destination["Destination"]) == ref(template(), "SNS::Topic")


def test_only_the_probe_knows_the_state_machine():
    probe, round_ = (
        properties(template(**EVERYTHING), "Lambda::Function", name)["Environment"]["Variables"]
        for name in ("Probe", "Round")
    )
    assert set(probe) == set(Variable) - {Variable.CLUSTER, Variable.DESTINATION, Variable.SECRET}
    assert set(probe) - set(round_) == {Variable.STATE_MACHINE, Variable.METRICS}
    assert Policy.model_validate_json(round_[Variable.POLICY]) == settings(**EVERYTHING).policy


@pytest.mark.parametrize(("keys", "minutes"), [({}, 43), (EVERYTHING, 58)], ids=["45m", "1h"])
def test_the_trigger_fires_two_minutes_early_on_one_point_and_mails_nobody(keys, minutes):
    alarm = properties(template(**keys), "CloudWatch::Alarm", "NodeOverdue")
    assert (alarm["Threshold"], alarm["ComparisonOperator"]) == (minutes * 60, "GreaterThanOrEqualToThreshold")
    assert (alarm["Period"], alarm["Statistic"], alarm["DatapointsToAlarm"]) == (60, "Maximum", 1)
    assert alarm["TreatMissingData"] == "notBreaching"
    assert "AlarmActions" not in alarm


def test_the_trigger_starts_the_state_machine_or_leaves_a_dead_letter():
    rule = properties(template(), "Events::Rule", "OnAlarm")
    [target], [alarm] = rule["Targets"], rule["EventPattern"]["resources"]
    assert flat(alarm) == alarm_arn(properties(template(), "CloudWatch::Alarm", "NodeOverdue"))
    assert rule["EventPattern"]["detail"] == {"state": {"value": ["ALARM"]}}
    assert flat(target["Arn"]) == ref(template(), "StepFunctions::StateMachine")
    assert flat(target["DeadLetterConfig"]["Arn"]) == ref(template(), "SQS::Queue")


def test_silence_from_the_probe_is_an_alarm_but_not_on_a_new_stack():
    alarm = properties(template(), "CloudWatch::Alarm", "ProbeDead")
    assert (alarm["TreatMissingData"], alarm["ComparisonOperator"]) == ("breaching", "LessThanThreshold")
    assert (
        alarm["WarmUpConfiguration"]["WarmUpPeriodDurationInMinutes"] * 60
        > alarm["Period"] * alarm["EvaluationPeriods"]
    )


@pytest.mark.parametrize("name", WATCHDOGS)
def test_a_watchdog_mails_directly_with_the_fix_and_the_topic_lets_it(name):
    alarm = properties(template(), "CloudWatch::Alarm", name)
    assert [flat(action) for action in alarm["AlarmActions"]] == [ref(template(), "SNS::Topic")]
    assert "gpu-backstop doctor --cluster prod" in flat(alarm["AlarmDescription"])
    policy = properties(template(), "SNS::TopicPolicy")["PolicyDocument"]["Statement"]
    [allow] = [statement for statement in policy if statement["Effect"] == "Allow"]
    assert (allow["Principal"], allow["Action"]) == ({"Service": "cloudwatch.amazonaws.com"}, "sns:Publish")
    assert alarm_arn(alarm) in map(flat, allow["Condition"]["ArnEquals"]["aws:SourceArn"])


def test_the_longest_cluster_name_fits_every_limit():
    made = template(cluster="a_" * 50)
    subjects = [state.get("Parameters", {}).get("Subject", "") for state in definition(made)["States"].values()]
    assert 0 < max(map(len, subjects)) < 100
    for alarm in resources(made, "CloudWatch::Alarm").values():
        assert len(flat(alarm["Properties"]["AlarmDescription"])) < 1024 - 200  # the log group's name goes in
    for function in resources(made, "Lambda::Function").values():
        assert len(function["Properties"]["Description"]) <= 256


def test_the_state_machine_is_filled_in_from_the_settings():
    deployed = definition(template(**EVERYTHING))
    assert deployed["States"]["Wait one round"]["Seconds"] == 20 * 60
    assert "${" not in json.dumps(deployed)


def test_receipts_expire_and_with_the_failures_are_all_that_outlives_the_stack():
    made = template(**EVERYTHING)
    kept = {id for id, found in made["Resources"].items() if found.get("DeletionPolicy", "Delete") != "Delete"}
    assert kept == {*resources(made, "S3::Bucket"), "BackstopStorageFailures9EA434F1"}
    bucket = properties(made, "S3::Bucket")
    assert bucket["LifecycleConfiguration"]["Rules"] == [{"ExpirationInDays": 7, "Status": "Enabled"}]
    assert list(bucket["PublicAccessBlockConfiguration"].values()) == [True] * 4


@pytest.mark.parametrize("name", ["Probe", "Round"])
def test_logs_go_to_a_group_that_expires(name):
    function = properties(template(), "Lambda::Function", name)
    assert flat(function["LoggingConfig"]["LogGroup"]) == ref(template(), "Logs::LogGroup", name)
    assert properties(template(), "Logs::LogGroup", name)["RetentionInDays"] == 30


def test_the_command_finds_the_backstop_through_parameters():
    found = [parameter["Properties"] for parameter in resources(template(**EVERYTHING), "SSM::Parameter").values()]
    values = {parameter["Name"]: flat(parameter["Value"]) for parameter in found}
    policy = settings(**EVERYTHING).policy
    named = Resources.model_validate_json(values[resources_parameter("prod")])
    assert named.table == ref(template(), "DynamoDB::Table", "Ledger")
    assert named.alarm == properties(template(), "CloudWatch::Alarm", "NodeOverdue")["AlarmName"]
    assert Policy.model_validate_json(values[policy_parameter("prod")]) == policy
    assert values[rbac_parameter("prod")] == rbac_manifest(policy)
    assert max(map(len, values.values())) <= 4096


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, ["confirmation", "kubectl apply", "doctor"]),
        (EVERYTHING, ["confirmation", "admission policy", "doctor"]),
        ({"cluster_access": "admin", "dry_run": True}, ["confirmation", "doctor"]),
        (BRING_YOUR_OWN, ["confirmation", "Map ProbeRole", "kubectl apply", "doctor"]),
    ],
    ids=["rbac", "admin", "admin in a dry run", "manual"],
)
def test_the_outputs_say_what_is_left_to_do(keys, words):
    steps = [flat(output["Value"]) for name, output in template(**keys)["Outputs"].items() if name.startswith("Step")]
    assert all(word in step for word, step in zip(words, steps, strict=True))


def test_your_key_encrypts_the_topic_the_ledger_and_the_receipts():
    made = template(**EVERYTHING)
    assert properties(made, "SNS::Topic")["KmsMasterKeyId"] == KEY
    for table in ("Ledger", "Failures"):
        assert properties(made, "DynamoDB::Table", table)["SSESpecification"]["KMSMasterKeyId"] == KEY
    assert KEY in json.dumps(properties(made, "S3::Bucket")["BucketEncryption"])


def test_your_topic_is_used_and_its_policy_left_alone():
    made = template(**BRING_YOUR_OWN)
    assert not resources(made, "SNS::Topic") | resources(made, "SNS::TopicPolicy")
    assert properties(made, "SNS::Subscription")["TopicArn"] == TOPIC
    assert properties(made, "CloudWatch::Alarm", "ProbeDead")["AlarmActions"] == [TOPIC]
    assert definition(made)["States"]["Mail"]["Parameters"]["TopicArn"] == TOPIC


@pytest.mark.parametrize("keys", [EVERYTHING, BRING_YOUR_OWN], ids=["made", "yours"])
def test_in_a_vpc_the_clusters_group_admits_the_functions(keys):
    made = template(**keys)
    rule = properties(made, "EC2::SecurityGroupIngress")
    assert (rule["GroupId"], rule["FromPort"], rule["ToPort"]) == ("sg-0123abcd", 443, 443)
    for name in ("Probe", "Round"):
        config = properties(made, "Lambda::Function", name)["VpcConfig"]
        assert config == {"SubnetIds": keys["vpc"]["subnets"], "SecurityGroupIds": [rule["SourceSecurityGroupId"]]}
    assert len(resources(made, "EC2::SecurityGroup")) == ("security_groups" not in keys["vpc"])


@pytest.mark.parametrize("keys", [EVERYTHING, BRING_YOUR_OWN], ids=["name", "arn"])
def test_the_boundary_bounds_every_role(keys):
    roles = resources(template(**keys), "IAM::Role").values()
    assert {flat(role["Properties"]["PermissionsBoundary"]).rpartition(":")[2] for role in roles} == {"policy/Boundary"}


@pytest.mark.parametrize(
    "kind", ["Lambda::Function", "S3::Bucket", "IAM::Role", "CloudWatch::Alarm", "EKS::AccessEntry"]
)
def test_tags_reach_the_resources(kind):
    tags = {json.dumps(found["Properties"]["Tags"]) for found in resources(template(**EVERYTHING), kind).values()}
    assert tags == {'[{"Key": "team", "Value": "ml"}]'}


def test_the_dashboard_costs_nothing_unless_asked_for():
    assert not resources(template(), "CloudWatch::Dashboard")
    assert Variable.METRICS not in json.dumps(template())
    body = json.loads(flat(properties(template(**EVERYTHING), "CloudWatch::Dashboard")["DashboardBody"]))
    assert len(body["widgets"][0]["properties"]["alarms"]) == 4
    assert '["GpuBackstop", "FailedUsdPerHour", "Cluster", "prod"' in json.dumps(body)


def test_no_arn_assumes_a_partition():
    assert not re.search(r"arn:aws", json.dumps(template(**EVERYTHING)).replace(KEY, ""))


def test_a_stack_that_goes_leaves_its_subscriptions_on_a_topic_that_is_not_its_own():
    def policies(made):
        return {one.get("DeletionPolicy") for one in resources(made, "SNS::Subscription").values()}

    assert (policies(template()), policies(template(**BRING_YOUR_OWN))) == ({None}, {"Retain"})


def test_a_stack_with_no_region_leaves_the_region_of_a_topic_to_cloudformation():
    [rule] = (rule for name, rule in template(**BRING_YOUR_OWN)["Rules"].items() if "topicarn" in name)
    assert rule["Assertions"][0]["Assert"] == {"Fn::Equals": [{"Ref": "AWS::Region"}, "us-east-1"]}


def test_the_warm_up_starts_when_the_probe_does():
    [alarm] = (one for id, one in resources(template(), "CloudWatch::Alarm").items() if "ProbeDead" in id)
    assert ref(template(), "Events::Rule", "EachMinute").strip("<>") in alarm["DependsOn"]


def test_every_role_gets_the_path_and_a_name_of_its_own_and_by_default_none_does():
    roles = [role["Properties"] for role in resources(template(**BRING_YOUR_OWN), "IAM::Role").values()]
    names = {flat(role["RoleName"]).replace("<AWS::Region>", "cn-northwest-1") for role in roles}
    assert ({role["Path"] for role in roles}, len(names)) == ({"/platform/"}, 6)
    assert all(name.startswith("backstop-") and len(name) - len("backstop-") <= 64 - 24 for name in names)
    assert not any(
        {"Path", "RoleName"} & one["Properties"].keys() for one in resources(template(), "IAM::Role").values()
    )
