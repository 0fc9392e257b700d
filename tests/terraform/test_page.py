"""docs/terraform.md, followed to the letter: from a wheel, outside the checkout, on moto and a real API server."""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import zipfile
from functools import cache
from types import SimpleNamespace

import boto3
import pytest
import uv
from typer.testing import CliRunner

from gpu_backstop import handlers
from gpu_backstop.core.rbac import Actor
from gpu_backstop.resource_names import Resources, failures_table, resources_parameter
from gpu_backstop_cli.main import app
from gpu_backstop_config.rbac_manifest import manifest_objects
from gpu_backstop_config.settings_file import load_policy
from gpu_backstop_drill.cluster.access import ADMIN, User
from gpu_backstop_drill.seal import environment
from gpu_backstop_drill.site import arn
from testing.kube_apiserver import programs
from testing.kube_apiserver.admin import path_of
from testing.kube_apiserver.server import running
from testing.opentofu import moto_server
from testing.opentofu.tofu import Tofu
from tests.paths import ROOT
from tests.terraform.modules import skip_the_warm_up

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("terraform page")]

PAGE = (ROOT / "docs/terraform.md").read_text()
MODULE = "modules/gpu-backstop-prod"
# What the page's reader has already. The functions use the public endpoint, by NAT.
THEIRS = {
    "main.tf": """
        provider "aws" {
          s3_use_path_style = true
          max_retries       = 1
        }
        provider "kubernetes" { config_path = "kubeconfig" }
        module "vpc" { source = "./vpc" }
        module "eks" {
          source = "./eks"
          vpc_id = module.vpc.vpc_id
        }""",
    "vpc/main.tf": """
        resource "aws_vpc" "this" { cidr_block = "10.0.0.0/16" }
        resource "aws_subnet" "this" {
          vpc_id     = aws_vpc.this.id
          cidr_block = "10.0.1.0/24"
        }
        resource "aws_nat_gateway" "this" {
          subnet_id         = aws_subnet.this.id
          connectivity_type = "private"
        }
        resource "aws_route" "out" {
          route_table_id         = aws_vpc.this.main_route_table_id
          destination_cidr_block = "0.0.0.0/0"
          nat_gateway_id         = aws_nat_gateway.this.id
        }
        output "vpc_id" { value = aws_vpc.this.id }
        output "private_subnets" { value = [aws_subnet.this.id] }""",
    "eks/main.tf": """
        variable "vpc_id" {}
        resource "aws_security_group" "this" { vpc_id = var.vpc_id }
        output "cluster_name" { value = "prod" }
        output "cluster_primary_security_group_id" { value = aws_security_group.this.id }""",
}


def block(language):
    [text] = re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
    return text


def command(start):
    [line] = re.findall(rf"^    ({re.escape(start)}.*)$", PAGE, re.MULTILINE)
    return line


@pytest.fixture
def cluster(fetch_programs):
    with running(fetch_programs(programs.KUBERNETES), watch_cache=False) as real:
        real.authenticator = SimpleNamespace(identify=lambda _: ADMIN)
        yield real


@pytest.fixture
def tofu(opentofu, cluster, tmp_path, monkeypatch):
    described = {
        "name": "prod",
        "arn": arn("eks", "cluster/prod"),
        "status": "ACTIVE",
        "version": "1.34",
        "endpoint": cluster.endpoint.url,
        "certificateAuthority": {"data": cluster.endpoint.ca_data},
        "accessConfig": {"authenticationMode": "API"},
        "resourcesVpcConfig": {"endpointPublicAccess": True},
    }
    monkeypatch.chdir(tmp_path)
    for path, text in (THEIRS | {"kubeconfig": json.dumps(cluster.endpoint.kubeconfig("prod"))}).items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    with moto_server.running(described) as moto, environment({"AWS_ENDPOINT_URL": moto}):
        yield Tofu(opentofu, tmp_path, moto)


@pytest.fixture
def export(tmp_path_factory, download_proxies):
    """The page's command, from a wheel. -S leaves out the .pth file that leads to the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    install = ["pip", "install", "--python", sys.executable, "--no-deps", "--no-index", "--target", folder]
    subprocess.run([uv.find_uv_bin(), *install, *folder.glob("*.whl")], check=True)
    path = {"PYTHONPATH": os.pathsep.join([str(folder), sysconfig.get_path("purelib")])}
    program, *words = shlex.split(command("gpu-backstop export"))
    run = [sys.executable, "-S", folder / "bin" / program, *words]
    return lambda: subprocess.check_output(run, env={**os.environ, **download_proxies, **path}, text=True)


def gpu_backstop(*words):
    return CliRunner().invoke(app, list(words), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "override" not in path.name}


def run_the_probe(aws, cluster, name):
    """moto runs no function. So this runs here, with the function's environment and only its group's rights."""
    function = aws("lambda").get_function_configuration(FunctionName=name)
    context = SimpleNamespace(
        function_name=name, memory_limit_in_mb=512, invoked_function_arn=function["FunctionArn"], aws_request_id="1"
    )
    cluster.authenticator.identify = lambda _: User("probe", (Actor.PROBE.group,))
    # A key of its own, since the API server remembers for a while whose a token was.
    with environment({**function["Environment"]["Variables"], "AWS_ACCESS_KEY_ID": "probe"}):
        handlers.probe({}, context)
    cluster.authenticator.identify = lambda _: ADMIN


def assert_the_cluster_has_the_manifest(cluster):
    objects = manifest_objects(load_policy("backstop.yaml"))
    cluster.await_grants(objects)
    for wanted in objects:
        found = cluster.admin.find(path_of(wanted))
        assert [found.get(key) for key in ("rules", "subjects")] == [wanted.get(key) for key in ("rules", "subjects")]


def test_from_the_install_to_the_uninstall(tofu, cluster, export):
    aws, module, settings = cache(boto3.Session().client), tofu.folder / MODULE, tofu.folder / "backstop.yaml"
    assert len(re.findall(r"^\*\*\d\. ", PAGE, re.MULTILINE)) == 6

    settings.write_text(block("yaml"))
    printed, first = export(), contents(module)
    assert re.findall(r"^\s*(module \S+|\w+) +[={]", printed, re.MULTILINE) == re.findall(
        r"^\s*(module \S+|\w+) +[={]", block("hcl"), re.MULTILINE
    )
    assert "gpu_backstop/handlers.py" in zipfile.ZipFile(module / "lambda.zip").namelist()
    export()
    assert contents(module) == first

    (tofu.folder / "backstop.tf").write_text(block("hcl"))
    skip_the_warm_up(module)
    tofu.init()
    tofu.apply()
    assert_the_cluster_has_the_manifest(cluster)
    parameter = aws("ssm").get_parameter(Name=resources_parameter("prod"))["Parameter"]
    named = Resources.model_validate_json(parameter["Value"])

    confirmed = gpu_backstop("confirm", f"https://127.0.0.1/confirmation.html?TopicArn={named.topic_arn}&Token=1")
    assert confirmed.stdout.startswith("oncall@example.com is confirmed")
    run_the_probe(aws, cluster, named.probe_function)
    checks = json.loads(gpu_backstop("doctor", "--json").stdout)["checks"]
    assert [check for check in checks if check["status"] in ("fail", "unknown")] == []
    assert gpu_backstop("status").exit_code == 0

    # From the dry run to removal rights, and with a role that someone has edited meanwhile.
    cluster.admin.patch("/apis/rbac.authorization.k8s.io/v1/clusterroles/gpu-backstop-probe", {"rules": []})
    settings.write_text(block("yaml").replace("dry_run: true\n", ""))
    export()
    assert [address for address, change in tofu.changes().items() if "delete" in change["actions"]] == []
    tofu.apply()
    assert_the_cluster_has_the_manifest(cluster)
    assert cluster.allows("round", "delete", "nodeclaims")
    assert [address for address in tofu.changes() if "kubernetes" in address] == []

    record = {"pk": {"S": "failure"}, "sk": {"S": "gpu-1"}}
    aws("dynamodb").put_item(TableName=failures_table(named.table), Item=record)
    aws("s3").delete_bucket_policy(Bucket=named.bucket)  # it demands TLS, which moto lacks
    aws("s3").put_object(Bucket=named.bucket, Key="receipts/gpu-1.json", Body=b"{}")
    path = {"PATH": os.pathsep.join([str(tofu.programs), os.defpath])}
    forget = command("terraform state list").replace("terraform", "tofu")
    subprocess.run(["/bin/sh", "-c", forget], env=tofu.environment | path, check=True)
    (tofu.folder / "backstop.tf").unlink()
    tofu.apply()
    assert [address for address in tofu.state() if "backstop" in address] == []
    assert aws("dynamodb").list_tables()["TableNames"] == [failures_table(named.table)]
    assert aws("dynamodb").scan(TableName=failures_table(named.table))["Items"] == [record]
    assert aws("s3").get_object(Bucket=named.bucket, Key="receipts/gpu-1.json")["Body"].read() == b"{}"
    assert aws("s3").get_bucket_lifecycle_configuration(Bucket=named.bucket)["Rules"][0]["Expiration"] == {"Days": 90}
    assert not any(cluster.admin.find(path_of(one)) for one in manifest_objects(load_policy("backstop.yaml")))
