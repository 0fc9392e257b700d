"""The module in OpenTofu's hands, against moto."""

import json
import re
import shutil
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import boto3
import pytest

from gpu_backstop_terraform.expressions import Expressions
from testing.opentofu import moto_server
from testing.opentofu.tofu import Tofu
from tests.infra.templates import KEY, SECRET, template
from tests.terraform.modules import THE_REST, VARIANTS, WIDEST, skip_the_warm_up, write_module
from tests.terraform.read_back import COMPARISONS, resolved, rights

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("opentofu")]

PROVIDER = 'provider "aws" {\n  s3_use_path_style = true\n  max_retries = 1\n}\n'
MOTO_FORGETS = {
    "aws_lambda_function": {"logging_config"},
    "aws_s3_bucket": {"tags", "tags_all"},
    "aws_vpc_security_group_ingress_rule": {"description"},
    "aws_sqs_queue": {"redrive_policy"},  # only that it had no spaces
}


@pytest.fixture(scope="module")
def moto():
    with moto_server.running() as url:
        yield url


@pytest.fixture(scope="module")
def aws(moto):
    return cache(partial(boto3.Session().client, endpoint_url=moto))


@pytest.fixture(scope="module")
def applied(opentofu, moto, tmp_path_factory):
    tofu = Tofu(opentofu, tmp_path_factory.mktemp("root"), moto)
    write_module(tofu.folder / "backstop", WIDEST)
    skip_the_warm_up(tofu.folder / "backstop")
    shutil.copy(Path(__file__).with_name("widest.tf"), tofu.folder)
    tofu.init()
    tofu.apply()
    return tofu


@pytest.fixture
def copy(applied, tmp_path):
    """Of its configuration and state, for a plan that is not applied."""
    shutil.copytree(applied.folder, tmp_path / "root", symlinks=True)
    return Tofu(applied.programs, tmp_path / "root", applied.moto)


def alone(opentofu, moto, folder, keys):
    write_module(folder, keys)
    (folder / "provider.tf").write_text(PROVIDER)
    (tofu := Tofu(opentofu, folder, moto)).init()
    return tofu


def unexplained(changes):
    """The arguments that would change, by address, but for what moto forgets."""
    found = {}
    for address, change in changes.items():
        before, after = change["before"] or {}, change["after"] or {}
        forgotten = MOTO_FORGETS.get(address.split(".")[-2], set())
        differing = {key for key in after if after[key] != before.get(key)}
        if change["actions"] != ["update"] or not differing or differing - forgotten:
            found[address.removeprefix("module.backstop.")] = differing - forgotten
    return found


@pytest.mark.parametrize("keys", VARIANTS.values(), ids=VARIANTS)
def test_it_validates_as_it_stands_with_no_warning(opentofu, tmp_path, keys):
    write_module(tmp_path, keys)
    for folder in (tmp_path, tmp_path / "rbac"):
        (tofu := Tofu(opentofu, folder)).init()
        assert json.loads(tofu.run("validate", "-json"))["diagnostics"] == []


@pytest.fixture(scope="module")
def by_the_cdk(applied):
    """What `cdk deploy` would have made, given the same ids in backstop.yaml."""
    state = applied.state()
    ids = {
        "vpc": {
            "id": state["aws_vpc.eks"]["id"],
            "subnets": [state["aws_subnet.eks"]["id"]],
            "cluster_security_group": state["aws_security_group.eks"]["id"],
        },
        "kms_key_arn": state["aws_kms_key.own"]["arn"],
        **{key: state[f"aws_secretsmanager_secret.{key}"]["arn"] for key in ("pagerduty", "slack")},
    }
    stack = template(**WIDEST | ids)
    address_of = Expressions(stack["Resources"], ()).address_of
    return list(resolved(stack, lambda id: state[f"module.backstop.{address_of(id)}"]))


@pytest.mark.parametrize("type_", COMPARISONS)
def test_what_is_read_back_is_the_templates(by_the_cdk, aws, type_):
    pairs = [COMPARISONS[type_](aws, *resource) for of_type, *resource in by_the_cdk if of_type == type_]
    assert pairs
    assert [found for _, found in pairs] == [wanted for wanted, _ in pairs]


def test_each_role_has_the_templates_rights(by_the_cdk, aws):
    """Where the CDK splits a long policy depends on how long it guesses an unknown ARN to be."""
    wanted = defaultdict(list)
    for type_, _, properties in by_the_cdk:
        if type_ in ("IAM::Policy", "IAM::ManagedPolicy"):
            wanted[properties["Roles"][0]] += properties["PolicyDocument"]["Statement"]
    assert len(wanted) == 6
    in_order = partial(sorted, key=partial(json.dumps, sort_keys=True))
    for role, statements in wanted.items():
        assert in_order(rights(aws, role)) == in_order(statements)


def test_a_second_plan_has_only_what_moto_forgets(applied):
    assert unexplained(applied.changes()) == {}


def test_a_plan_restores_a_schedule_that_was_disabled_by_hand(applied, aws):
    rule = applied.state()["module.backstop.aws_cloudwatch_event_rule.probe_each_minute"]["name"]
    aws("events").disable_rule(Name=rule)
    try:
        assert unexplained(applied.changes()) == {"aws_cloudwatch_event_rule.probe_each_minute": {"state"}}
    finally:
        aws("events").enable_rule(Name=rule)


def test_new_code_and_settings_replace_nothing(copy):
    others = {"dry_run": True, "retention": "30d", "tags": {"team": "infra"}, "alert_after": "2h", "churn": "notify"}
    write_module(copy.folder / "backstop", WIDEST | others, code="new")
    changes = copy.changes()
    assert "source_code_hash" in unexplained(changes)["aws_lambda_function.round_function"]
    deleted = {address.split(".")[-2] for address, change in changes.items() if "delete" in change["actions"]}
    # Rights that a dry run has no use for.
    assert deleted == {"aws_iam_policy", "aws_iam_role_policy_attachment", "aws_eks_access_policy_association"}


def without(copy, key, variable):
    """What a plan would do once the setting is taken away."""
    write_module(copy.folder / "backstop", WIDEST | {key: None})
    root = copy.folder / "widest.tf"
    root.write_text(re.sub(rf"^  {variable} .*$", "", root.read_text(), flags=re.MULTILINE))
    return {address.removeprefix("module.backstop."): change for address, change in copy.changes().items()}


def test_a_role_that_is_replaced_gets_its_policies_again(copy):
    write_module(copy.folder / "backstop", WIDEST | {"role_path": "/platform/"})
    replaced = {address for address, change in copy.changes().items() if change["actions"] == ["delete", "create"]}
    assert replaced >= {address for address in copy.state() if ".aws_iam_role" in address} != set()


def test_taking_the_key_away_takes_everything_off_it(copy):
    key, changes = copy.state()["aws_kms_key.own"]["arn"], without(copy, "kms_key_arn", "kms_key_arn")
    on_it = [at.removeprefix("module.backstop.") for at, now in copy.state().items() if key in str(now)]
    after = {address: changes[address]["after"] for address in on_it if address != "aws_kms_key.own"}
    tables = [after.pop(f"aws_dynamodb_table.{label}") for label in ("storage_ledger", "kept_storage_failures")]
    assert [table["server_side_encryption"][0]["enabled"] for table in tables] == [False, False]
    assert [address for address, planned in after.items() if key in str(planned)] == []


def test_taking_the_pager_away_leaves_slack_alone(copy):
    changes = without(copy, "pagerduty", "pagerduty_secret_arn")
    assert {address for address in changes if "event_target" in address} == {
        "aws_cloudwatch_event_target.on_alert_to_pagerduty_alerts",
        "aws_cloudwatch_event_target.on_watchdog_to_pagerduty_alerts",
    }


def test_a_destroy_is_refused_before_it_begins(applied):
    before = applied.state()
    refused = applied.attempt("destroy", "-auto-approve")
    assert (refused.returncode, applied.state().keys()) == (1, before.keys())
    assert "prevent_destroy" in refused.stdout


def test_a_second_backstop_for_the_cluster_fails_before_it_has_touched_the_first(applied, aws, tmp_path):
    alarms = aws("cloudwatch").describe_alarms()["MetricAlarms"]
    second = alone(applied.programs, applied.moto, tmp_path, {})
    assert "ParameterAlreadyExists" in second.attempt("apply", "-auto-approve").stdout
    assert (second.state(), aws("cloudwatch").describe_alarms()["MetricAlarms"]) == ({}, alarms)


def test_variables_are_checked_as_the_settings_are(opentofu, moto, tmp_path):
    wrong = {
        "cluster_name": ("staging", "was exported for the cluster"),
        "subnet_ids": ('["vpc-0123abcd"]', "Each must be a subnet id"),
        "security_group_ids": ("[]", "List 1 to 5"),
        "topic_arn": (KEY, "It must be the ARN of a standard"),
        "pagerduty_secret_arn": (f"{SECRET}a-AbC123".replace("us-east-1", "eu-west-1"), "in the provider's Region"),
        "slack_secret_arn": (f"{SECRET}a-AbC123".replace("111122223333", "444455556666"), "in the provider's account"),
    }
    tofu = alone(opentofu, moto, tmp_path, THE_REST)
    tofu.run("plan")
    refused = tofu.attempt("plan", *(f"-var={name}={value}" for name, (value, _) in wrong.items()))
    assert [message for _, message in wrong.values() if message not in " ".join(refused.stdout.split())] == []


def test_a_provider_for_another_account_or_region_is_refused(opentofu, moto, tmp_path):
    refused = alone(opentofu, moto, tmp_path, {"account": "444455556666", "region": "eu-west-1"}).attempt("plan")
    said = " ".join(refused.stdout.split())
    assert "has account: 444455556666, and the provider is for 111122223333" in said
    assert "has region: eu-west-1, and the provider is for us-east-1" in said
