import json
import re
import subprocess

import pytest
from aws_cdk import aws_iam as iam
from cdk_nag import AwsSolutionsChecks
from cfnlint.api import ManualArgs, lint

from gpu_backstop_cdk import GpuBackstopStack
from gpu_backstop_cdk.synthesis import template_only_app
from tests.infra.templates import BRING_YOUR_OWN, EVERYTHING, definition, settings, template
from tests.paths import ROOT

pytestmark = pytest.mark.xdist_group("cdk")

CASES = pytest.mark.parametrize("keys", [{}, EVERYTHING, BRING_YOUR_OWN], ids=["default", "everything", "your-own"])


def nag_findings(folder, keys, tamper=lambda backstop: None):
    app = template_only_app(folder)
    tamper(GpuBackstopStack(app, settings=settings(**keys)).backstop)
    app.synth()
    return [violation.rule_name for violation in AwsSolutionsChecks(app).validate_scope(app).violations]


@CASES
def test_cdk_nag_finds_nothing(keys, tmp_path):
    assert nag_findings(tmp_path, keys) == []


def test_cdk_nag_finds_nothing_when_account_and_region_are_known(tmp_path):
    assert nag_findings(tmp_path, {"account": "111122223333", "region": "cn-north-1"}) == []


def test_the_exceptions_do_not_hide_a_new_wildcard(tmp_path):
    def widen(backstop):
        backstop.round_role.add_to_policy(iam.PolicyStatement(actions=["s3:GetObject"], resources=["arn:aws:s3:::*"]))

    assert nag_findings(tmp_path, {}, widen) == ["AwsSolutions-IAM5[Resource::arn:aws:s3:::*]"]


@pytest.mark.slow_after_first
@CASES
def test_cfn_lint_finds_nothing(keys):
    redundant_depends_on = "W3005"  # the CDK makes a function depend on the role that it also refers to
    config = ManualArgs(regions=["us-east-1"], ignore_checks=[redundant_depends_on])
    assert lint(json.dumps(template(**keys)), config=config) == []


def validate_asl(deployed):
    arns = {
        r"<AWS::Partition>": "aws",
        r"<AWS::Region>": "us-east-1",
        r"<\w+Function\w+>": "arn:aws:lambda:us-east-1:111122223333:function:round",
        r"<\w+Topic\w+>": "arn:aws:sns:us-east-1:111122223333:topic",
    }
    text = json.dumps(deployed)
    for reference, arn in arns.items():
        text = re.sub(reference, arn, text)
    command = [ROOT / "node_modules/.bin/asl-validator", "--json-definition", text]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_deployed_state_machine_is_valid():
    result = validate_asl(definition(template()))
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_validator_would_notice_a_broken_one():
    broken = definition(template())
    del broken["States"]["Done"]
    assert validate_asl(broken).returncode == 1
