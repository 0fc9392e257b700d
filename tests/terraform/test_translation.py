"""The module as text. test_apply.py gives it to OpenTofu."""

import re
from copy import deepcopy
from functools import cache
from pathlib import Path

import pytest

from gpu_backstop.settings import Settings, Vpc
from gpu_backstop_terraform.export import module_files
from gpu_backstop_terraform.expressions import Expressions
from gpu_backstop_terraform.module import translate
from gpu_backstop_terraform.properties import Untranslatable, snake_case
from gpu_backstop_terraform.resources import KINDS
from gpu_backstop_terraform.template import synthesize_for_terraform
from tests.infra.templates import TOPIC, properties, settings, template
from tests.terraform.modules import THE_REST, VARIANTS, WIDEST, files, resources, section

RELEASED = Path(__file__).with_name("released_addresses.txt")
NAMED_BY = ("name", "function_name", "bucket")


def made_up_names(keys):
    named = {address: body[key] for address, body in resources(keys).items() for key in NAMED_BY if key in body}
    suffix = "${substr(terraform_data.name_suffix.id, 0, 8)}"
    return {address: name.replace(suffix, "0123abcd") for address, name in named.items() if suffix in name}


def test_every_setting_translates_and_every_translation_is_used():
    assert {key for keys in VARIANTS.values() for key in keys} == set(Settings.model_fields)
    assert {key for keys in VARIANTS.values() for key in keys.get("vpc", ())} == set(Vpc.model_fields)
    types = {address.partition(".")[0] for keys in VARIANTS.values() for address in resources(keys)}
    assert types >= {kind.type for kind in KINDS.values()}


def test_no_released_address_or_name_has_changed():
    """A line may be added to the file. Changing one replaces a resource, or needs a `moved` block."""
    lines = set()
    for keys in (WIDEST, {**THE_REST, "cluster": "prod"}, {}):
        names = made_up_names(keys)
        lines |= {f"{address} {names[address]}" for address in names}
        lines |= {*resources(keys), *(f"rbac/{address}" for address in resources(keys, "rbac/main"))}
    assert sorted(lines) == RELEASED.read_text().splitlines()


def test_names_fit_a_bucket_and_differ_however_long_the_clusters_is():
    names = made_up_names({**THE_REST, "role_name_prefix": None})
    assert all(re.fullmatch(r"[a-z0-9-]{3,63}", name.removesuffix(".fifo")) for name in names.values())
    assert len(set(names.values())) == len(names) > 20


def test_translating_again_gives_the_same_text():
    assert module_files(settings(**WIDEST)) == files(**WIDEST)


@cache
def _widest():
    return synthesize_for_terraform(settings(**WIDEST))


def a_new_type(stack):
    stack["Resources"]["Stream"] = {"Type": "AWS::Kinesis::Stream"}


def a_new_property(stack):
    properties(stack, "Lambda::Function", "Probe")["ReservedConcurrentExecutions"] = 1


def a_new_property_deep_down(stack):
    properties(stack, "Events::Rule", "EachMinute")["Targets"][0]["RetryPolicy"]["Jitter"] = 1


def a_new_value(stack):
    properties(stack, "SSM::Document", "Pause")["UpdateMethod"] = "Replace"


def a_second_role(stack):
    properties(stack, "IAM::Policy", "ProbeRole")["Roles"].append("other")


def a_new_function(stack):
    properties(stack, "SNS::Topic")["DisplayName"] = {"Fn::Sub": "${AWS::StackName}"}


def a_new_pseudo_parameter(stack):
    properties(stack, "SNS::Topic")["DisplayName"] = {"Ref": "AWS::StackName"}


def a_new_attribute(stack):
    stack["Outputs"]["Receipts"]["Value"] = {"Fn::GetAtt": ["BackstopStorageReceiptsBB4ABF65", "DomainName"]}


def a_condition(stack):
    stack["Resources"]["BackstopMailTopic04CFF6E3"]["Condition"] = "Sometimes"


def a_new_section(stack):
    stack["Rules"] = {}


def an_export(stack):
    stack["Outputs"]["Topic"]["Export"] = {"Name": "topic"}


def two_at_one_address(stack):
    stack["Resources"]["BackstopMailTopic00000000"] = stack["Resources"]["BackstopMailTopic04CFF6E3"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (a_new_type, "AWS::Kinesis::Stream"),
        (a_new_property, "ReservedConcurrentExecutions"),
        (a_new_property_deep_down, "Targets.RetryPolicy.Jitter"),
        (a_new_value, "UpdateMethod as Replace"),
        (a_second_role, "Roles with 2 items"),
        (a_new_function, "Fn::Sub"),
        (a_new_pseudo_parameter, "AWS::StackName"),
        (a_new_attribute, "DomainName"),
        (a_condition, "Condition"),
        (a_new_section, "Rules"),
        (an_export, "Topic.Export"),
        (two_at_one_address, "aws_sns_topic.mail_topic"),
    ],
)
def test_what_has_no_translation_is_refused_by_name(change, named):
    change(stack := deepcopy(_widest()))
    with pytest.raises(Untranslatable, match=named):
        translate(stack, settings(**WIDEST))


def test_text_stays_text_beside_a_reference():
    joined = {"Fn::Join": ["", ["${a} %{b} costs $", {"Ref": "price"}]]}
    assert Expressions({}, ["price"]).express(joined) == '$${a} %%{b} costs ${"$"}${var.price}'


def test_a_value_left_to_terraform_is_a_required_variable_and_one_in_the_file_its_default():
    required = {name: one for name, one in section(WIDEST, "variables", "variable").items() if "default" not in one}
    assert {name: one["type"] for name, one in required.items()} == {
        "vpc_id": "string",
        "subnet_ids": "list(string)",
        "cluster_security_group_id": "string",
        "kms_key_arn": "string",
        "pagerduty_secret_arn": "string",
        "slack_secret_arn": "string",
    }
    given = section(THE_REST, "variables", "variable")
    assert (given["topic_arn"]["default"], given["security_group_ids"]["default"]) == (TOPIC, ["sg-4567abcd"])
    assert all(one["description"] for one in (*required.values(), *given.values()))
    assert list(section({}, "variables", "variable")) == ["cluster_name"]


def test_an_id_in_the_file_stands_only_in_its_variable():
    others = "".join(text for path, text in files(**THE_REST).items() if path != "variables.tf.json")
    assert not re.findall(r"subnet-\w+|sg-\w+|arn:aws:(?:sns|secretsmanager):", others)
    ingress = resources(THE_REST)["aws_vpc_security_group_ingress_rule.to_the_cluster"]
    assert ingress["referenced_security_group_id"] == "${var.security_group_ids[0]}"


def test_the_outputs_are_the_stacks():
    outputs = section({}, "outputs", "output")
    assert list(outputs) == [*map(snake_case, template()["Outputs"])]
    assert "rbac submodule" in outputs["step2"]["value"]


@pytest.mark.parametrize("keys", VARIANTS.values(), ids=VARIANTS)
def test_what_cdk_destroy_keeps_cannot_be_destroyed(keys):
    kept = {address for address in resources(keys) if ".kept_" in address}
    guarded = {address for address, body in resources(keys).items() if "prevent_destroy" in body.get("lifecycle", ())}
    assert guarded == {address for address in kept if not address.startswith("aws_s3_bucket_")}
    assert {address.partition(".")[0] for address in kept} == {
        "aws_dynamodb_table",
        "aws_s3_bucket",
        "aws_s3_bucket_lifecycle_configuration",
        "aws_s3_bucket_public_access_block",
        "aws_s3_bucket_server_side_encryption_configuration",
        *(["aws_sns_topic_subscription"] if "topic_arn" in keys else []),
    }
    tables = section(keys, "main", "resource")["aws_dynamodb_table"]
    protected = {label: table["deletion_protection_enabled"] for label, table in tables.items()}
    assert protected == {"kept_storage_failures": True, "storage_ledger": False}


def test_the_probes_alarm_is_made_only_after_the_probe_has_had_all_its_periods():
    made = resources({})
    alarm, wait = made["aws_cloudwatch_metric_alarm.alarms_probe_dead"], made["time_sleep.alarms_probe_dead"]
    assert "time_sleep.alarms_probe_dead" in alarm["depends_on"]
    assert wait["create_duration"] == "300s"
    assert wait["depends_on"] == [
        "aws_cloudwatch_event_rule.probe_each_minute",
        "aws_cloudwatch_event_target.probe_each_minute_to_probe_function",
        "aws_lambda_permission.probe_each_minute_allow_event_rule",
        "aws_ssm_parameter.rbac",
    ]
    breaching = [address for address, body in made.items() if body.get("treat_missing_data") == "breaching"]
    assert breaching == ["aws_cloudwatch_metric_alarm.alarms_probe_dead"]


def test_a_function_waits_for_its_way_into_the_cluster_and_the_policy_for_the_functions():
    made = resources(WIDEST)
    ways = {address for address in made if address.startswith(("aws_eks_", "aws_vpc_security_group_egress_"))}
    assert len(ways) == 7
    assert ways <= set(made["aws_lambda_function.probe_function"]["depends_on"])
    assert made["aws_eks_access_entry.probe_access_entry"]["cluster_name"] == "${var.cluster_name}"
    assert "aws_lambda_function.round_function" in made["aws_ssm_parameter.policy"]["depends_on"]


def test_the_security_group_outlasts_the_functions_use_of_it_and_leaves_the_clusters_lifecycle_alone():
    last = {at: body for at, body in resources(WIDEST).items() if "create_before_destroy" in body.get("lifecycle", ())}
    assert {at.partition(".")[0] for at in last} == {"aws_security_group", "aws_vpc_security_group_egress_rule"}
    assert set(re.findall(r"var\.\w+", str(last))) == {"var.vpc_id"}


def test_what_moto_cannot_show_is_in_the_module():
    """The metrics travel in the log, so a function that logs elsewhere would set off no alarm."""
    made = resources(WIDEST)
    for name in ("probe", "round", "pagerduty", "slack"):
        [logging] = made[f"aws_lambda_function.{name}_function"]["logging_config"]
        assert logging == {"log_format": "Text", "log_group": f"${{aws_cloudwatch_log_group.{name}_logs.name}}"}
