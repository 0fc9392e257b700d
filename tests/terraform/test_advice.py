"""A backstop that Terraform deployed is never told to use the CDK, or to go behind Terraform's back."""

import re

import pytest

from gpu_backstop_cdk import GpuBackstop
from gpu_backstop_cdk.app import read_settings, within_reach
from gpu_backstop_drill.cluster.kinds import CLUSTER_ROLE
from tests.tools.cli.deployed import QUICK, denied, deployed, report
from tests.tools.cli.surroundings import furnish

OTHER_WAYS = re.compile(r"\bcdk\b|kubectl apply|create-access-entry")
FILE = "cluster: prod\nemails: a@example.com\ndeploy_with: terraform\n"


@pytest.fixture
def world():
    with deployed(settings={**QUICK, "deploy_with": "terraform"}) as world:
        furnish(world)
        yield world


def fixes(world, command):
    found = {check["name"]: " ".join(check["fix"]) for check in report(world, command)["checks"]}
    assert not OTHER_WAYS.search(str(found))
    return found


def test_doctor_test_and_the_mails_advise_an_apply(world):
    world.cluster.store.discard(CLUSTER_ROLE, "gpu-backstop-probe")
    world.advance_to(12)
    [blind] = world.mails
    assert "\n  terraform apply\n" in blind.body
    assert not OTHER_WAYS.search(blind.body)

    with world.intercept(denied("events", caller="round")):
        assert "terraform apply" in fixes(world, "test")["EventBridge: put events"]
    del world.aws.alarms.by_name["gpu-backstop-prod-node-overdue"]
    assert "terraform apply" in fixes(world, "test")["Alarm"]

    (world.folder / "backstop.yaml").write_text(FILE)
    world.aws.eks.access_entries.clear()
    found = fixes(world, "doctor")
    assert [name for name, fix in found.items() if "terraform apply" in fix] == [
        "stack",
        "alarms",
        "access entries",
        "rbac",
        "last probe",
    ]
    assert found["stack"].startswith("gpu-backstop export terraform --cluster prod --out DIR")


def test_before_the_first_apply_doctor_asks_for_no_bootstrap_and_no_ids(world):
    names = ["/gpu-backstop/prod/resources", "/gpu-backstop/prod/policy", "/cdk-bootstrap/hnb659fds/version"]
    world.client("ssm").delete_parameters(Names=names)
    (world.folder / "backstop.yaml").write_text(FILE + "vpc: {id: terraform, subnets: terraform}")
    assert "export terraform" in fixes(world, "doctor")["stack"]
    assert report(world, "doctor")["ok"]
    world.aws.eks.cluster["accessConfig"] = {"authenticationMode": "CONFIG_MAP"}
    assert fixes(world, "doctor")["authentication mode"].endswith("make the change there instead.")


def test_the_cdk_refuses_what_is_for_terraform(tmp_path):
    import aws_cdk as cdk

    (tmp_path / "backstop.yaml").write_text(FILE)
    with pytest.raises(ValueError, match="prod is left out: it has `deploy_with: terraform`"):
        within_reach(read_settings({"config": str(tmp_path / "backstop.yaml")}), None)
    with pytest.raises(ValueError, match="kms_key_arn: `terraform` is a value only for"):
        GpuBackstop(cdk.Stack(), "Backstop", cluster="prod", emails="a@example.com", kms_key_arn="terraform")
