import json
import os
import sys

import pytest

from gpu_backstop_cli.commands.drill import run_in_process
from gpu_backstop_drill.aws.requests import AwsError
from gpu_backstop_drill.calls import TimedOut
from gpu_backstop_drill.seal import environment
from tests.tools.cli.deployed import denied, failing, kubeconfig_elsewhere, ok, report, writes

AWS_COMMANDS = ["status", "pause --for 1h", "resume", "breaker status", "breaker reset", "hold gpu-1", "release gpu-1"]
AWS_COMMANDS += ["receipts", "test", "doctor", "readmit gpu-1 --force --reason why"]


def one_line(world, *words, code):
    command = world.run(*words)
    assert (command.exit_code, command.output.count("\n")) == (code, 1), command.output
    return command.output


def add_backstop(world, cluster):
    ssm = world.client("ssm")
    resources = ssm.get_parameter(Name="/gpu-backstop/prod/resources")["Parameter"]["Value"]
    for name, value in (("resources", resources), ("policy", json.dumps({"cluster": cluster}))):
        ssm.put_parameter(Name=f"/gpu-backstop/{cluster}/{name}", Value=value, Type="String")


def test_the_flag_comes_first_then_the_file_then_the_only_backstop(world):
    file = world.folder / "backstop.yaml"
    file.write_text("dry_run: false  # cluster and email are given with -c\n")
    assert report(world, "status")["cluster"] == "prod"
    add_backstop(world, "research")
    assert "--cluster: prod, research" in one_line(world, "status", code=2)
    file.write_text("cluster: research\n")
    assert report(world, "status")["cluster"] == "research"
    assert report(world, "status", "--cluster", "prod")["cluster"] == "prod"
    file.write_text("clusters: [prod, research]\n")
    assert "several clusters" in one_line(world, "status", code=2)


def test_the_files_region_and_account_are_honoured(world):
    (world.folder / "backstop.yaml").write_text("cluster: prod\nregion: eu-west-1\n")
    assert "No backstop is deployed for the cluster prod in eu-west-1" in one_line(world, "resume", code=3)
    ok(world, "resume", "--region", "us-east-1")
    (world.folder / "backstop.yaml").write_text("cluster: prod\naccount: '999999999999'\n")
    assert "999999999999" in one_line(world, "resume", code=3)


def test_a_broken_file_is_named_and_cannot_block_a_brake_that_is_spelled_out(world):
    (world.folder / "backstop.yaml").write_text("cluster: prod\ndryrun: true\n")
    assert "backstop.yaml:2" in one_line(world, "pause", "--for", "1h", code=2)
    ok(world, "pause", "--for", "1h", "--cluster", "prod", "--region", "us-east-1")


def test_what_is_missing_is_said_in_one_line(world):
    assert "There is one for prod" in one_line(world, "status", "--cluster", "prdo", code=3)
    assert "nobody" in one_line(world, "status", "--profile", "nobody", code=3)
    assert "not a Region" in one_line(world, "status", "--region", "virginia", code=2)
    assert "not a cluster's name" in one_line(world, "status", "--cluster", "../prod", code=2)
    assert "no such kubeconfig" in one_line(world, "hold", "gpu-1", "--kubeconfig", "nowhere", code=2)
    assert "nowhere" in one_line(world, "hold", "gpu-1", "--context", "nowhere", code=2)
    with environment({"AWS_REGION": None, "AWS_DEFAULT_REGION": None}):
        assert "No AWS Region" in one_line(world, "status", code=3)
    with world.intercept(failing("ssm", AwsError("ExpiredTokenException", "expired"))):
        assert "sign in again" in one_line(world, "status", code=3)
    with world.intercept(failing("dynamodb", TimedOut())):
        assert "timeout" in one_line(world, "status", code=3)
    world.client("ssm").put_parameter(Name="/gpu-backstop/prod/policy", Value="{", Type="String", Overwrite=True)
    assert "cannot be read" in one_line(world, "status", code=3)


def test_every_command_names_the_right_that_is_missing(world):
    with world.intercept(denied("GetParameters")):
        for words in AWS_COMMANDS:
            assert "You lack a right in AWS (GetParameters" in one_line(world, *words.split(), code=3)


@pytest.mark.parametrize("words", ["status", "doctor"])
def test_no_credentials_is_one_line(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with environment({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}):
        assert run_in_process([words]) == (3, "No AWS credentials were found. Sign in, or give --profile.\n")


def test_a_kubeconfig_for_another_cluster_is_refused_before_any_write(world):
    elsewhere, before = kubeconfig_elsewhere(world), writes(world)
    for words in ("hold gpu-1", "release gpu-1", "readmit gpu-1 --force --reason why", "doctor"):
        assert "The kubeconfig points at" in one_line(world, *words.split(), "--kubeconfig", elsewhere, code=1)
    assert writes(world) == before


def test_a_tunnel_that_verifies_against_the_clusters_ca_is_the_same_cluster(world):
    world.aws.eks.cluster["endpoint"] = "https://private.invalid"
    assert "by the annotation" in ok(world, "hold", "gpu-1", "--context", "prod")


def test_a_kubeconfig_is_read_however_it_was_saved_or_split(world):
    config = world.cluster_endpoint.kubeconfig("prod")
    (world.folder / "windows").write_text(json.dumps(config), encoding="utf-16")
    assert report(world, "explain", "--kubeconfig", "windows")["total"] == 5
    (world.folder / "users").write_text(json.dumps({"users": config.pop("users")}))
    (world.folder / "clusters").write_text(json.dumps(config))
    with environment({"KUBECONFIG": os.pathsep.join(("clusters", "absent", "users"))}):
        assert report(world, "explain", "--context", "prod")["total"] == 5
    for text in ("hello", "a: [", "{}"):
        (world.folder / "junk").write_text(text)
        assert "cannot be used as a kubeconfig" in one_line(world, "explain", "--kubeconfig", "junk", code=2)


def test_a_credential_plugin_is_run_and_its_failure_is_named(world):
    def with_plugin(code):
        config = world.cluster_endpoint.kubeconfig("prod")
        config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", code]}}
        (world.folder / "plugin").write_text(json.dumps(config))
        return "explain", "--kubeconfig", "plugin"

    version, token = "client.authentication.k8s.io/v1beta1", world.cluster_endpoint.admin_token
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    assert report(world, *with_plugin(f"print({credential!r})"))["total"] == 5
    assert "credential plugin failed" in one_line(world, *with_plugin("raise SystemExit(1)"), code=3)
