"""The project as users get it: through the real CDK CLI, and from a wheel."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import boto3
import pytest
import uv

from gpu_backstop.resource_names import Resources, resources_parameter
from tests.paths import ROOT

MOTO = """
import sys
from moto.server import ThreadedMotoServer

server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""
USERS_APP = """
import aws_cdk as cdk
import gpu_backstop, gpu_backstop_cdk

app = cdk.App(outdir="cdk.out", context={"aws:cdk:bundling-stacks": []})
gpu_backstop_cdk.GpuBackstop(cdk.Stack(app, "Mine"), "Backstop", cluster="prod", emails=["oncall@example.com"])
app.synth()
print(gpu_backstop.__file__, gpu_backstop_cdk.__file__, sep="\\n")
"""


@pytest.fixture
def environment(tmp_path):
    """The user's own, for its package index, with nothing in it that leads to AWS."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "CDK_", "MOTO_"))} | {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "CDK_HOME": str(tmp_path / "cdk-home"),
        "CDK_DISABLE_CLI_TELEMETRY": "true",
        "CDK_DISABLE_VERSION_CHECK": "true",
        "CDK_VALIDATION": "false",  # slow, and cfn-lint covers it
        "no_proxy": ",".join(["localhost", "127.0.0.1", os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))]),
    }


@pytest.fixture
def moto(environment):
    """A server of its own: the drill patches the moto of this process."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", MOTO], env=environment, text=True, **pipes) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.fixture
def cdk(tmp_path, environment, moto):
    """`npx cdk`, in a folder laid out like a fresh clone."""
    shutil.copy(ROOT / "cdk.json", tmp_path)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    # moto finds a template's bucket only under the name localhost.
    endpoints = {
        "AWS_ENDPOINT_URL": moto,
        "AWS_ENDPOINT_URL_S3_FOR_CLOUDFORMATION": moto.replace("127.0.0.1", "localhost"),
    }

    def run(*arguments):
        command = [ROOT / "node_modules/.bin/cdk", "--no-notices", *arguments]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL, "text": True}
        return subprocess.run(command, cwd=tmp_path, env=environment | endpoints, timeout=300, check=False, **output)

    return run


@pytest.mark.slow
def test_the_cdk_bootstraps_refuses_a_typo_and_deploys(cdk, moto):
    bootstrap = cdk("bootstrap")
    assert bootstrap.returncode == 0, bootstrap.stdout

    refused = cdk("deploy", "-c", "cluster=prod", "-c", "dryrun=true")
    assert refused.returncode != 0
    assert "emails: is required" in refused.stdout
    assert "did you mean dry_run?" in refused.stdout
    assert "Traceback" not in refused.stdout

    deployed = cdk("deploy", "-c", "cluster=prod", "-c", "email=oncall@example.com", "--require-approval", "never")
    assert deployed.returncode == 0, deployed.stdout

    aws = boto3.Session(aws_access_key_id="testing", aws_secret_access_key="testing", region_name="us-east-1")
    ssm, functions, s3 = (aws.client(service, endpoint_url=moto) for service in ("ssm", "lambda", "s3"))
    named = Resources.model_validate_json(ssm.get_parameter(Name=resources_parameter("prod"))["Parameter"]["Value"])
    probe = functions.get_function_configuration(FunctionName=named.probe_function)
    assert probe["Environment"]["Variables"]["BACKSTOP_STATE_MACHINE"] == named.state_machine_arn

    [assets] = [bucket["Name"] for bucket in s3.list_buckets()["Buckets"] if bucket["Name"].startswith("cdk-")]
    [code] = [found["Key"] for found in s3.list_objects_v2(Bucket=assets)["Contents"] if found["Key"].endswith(".zip")]
    files = zipfile.ZipFile(io.BytesIO(s3.get_object(Bucket=assets, Key=code)["Body"].read())).namelist()
    assert "gpu_backstop/handlers.py" in files
    native = {name.split(".")[-2] for name in files if re.search(r"\.cpython-.*\.so$", name)}
    assert native == {f"cpython-{probe['Runtime'].removeprefix('python').replace('.', '')}-aarch64-linux-gnu"}


@pytest.mark.slow
def test_from_a_wheel_the_construct_works_in_a_users_own_app(tmp_path, environment):
    installed = tmp_path / "installed"
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    install = ["pip", "install", "--python", sys.executable, "--no-deps", "--no-index", "--target", installed]
    subprocess.run([uv.find_uv_bin(), *install, *tmp_path.glob("*.whl")], check=True)

    # -S leaves out the .pth file that leads to the checkout; the dependencies are borrowed by path.
    environment["PYTHONPATH"] = os.pathsep.join([str(installed), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", "-c", USERS_APP]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stderr
    assert [line.startswith(str(installed)) for line in result.stdout.splitlines()] == [True, True]
    assert (installed / "gpu_backstop/requirements.txt").is_file()
    template = json.loads((tmp_path / "cdk.out/Mine.template.json").read_text())
    assert "AWS::StepFunctions::StateMachine" in {found["Type"] for found in template["Resources"].values()}
