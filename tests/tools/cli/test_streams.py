"""Standard output is for the answer alone, whatever cannot be read."""

import json
import subprocess
import sys
from contextlib import chdir

import pytest
from typer.testing import CliRunner

from gpu_backstop_cli.main import app
from gpu_backstop_drill.aws.requests import AwsError
from gpu_backstop_drill.calls import ServerError
from tests.tools.cli.deployed import failing

GPU_BACKSTOP = (sys.executable, "-c", "from gpu_backstop_cli.main import app; app()")
OPTIONAL = ["status checks", "GPU power", "the records of failures", "holds by tag"]


def only_what_b0e8afe_documented(call, proceed):
    if call.caller == "operator" and call.operation not in ("GetParameters", "GetParametersByPath", "Scan"):
        raise AwsError("AccessDeniedException", f"not authorized to perform {call.operation}", 403)
    return proceed()


def run(world, *words):
    with chdir(world.folder):
        return CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False)


@pytest.fixture
def incident(outage):
    outage.advance_to(5)
    return outage


def test_status_with_the_rights_of_an_earlier_release_prints_only_json_and_a_line_for_each_source(incident):
    with incident.intercept(only_what_b0e8afe_documented):  # a process of its own, as a logger keeps its first stream
        words = [*GPU_BACKSTOP, "status", "--json"]
        done = subprocess.run(words, cwd=incident.folder, env=incident.environment, capture_output=True, check=False)
    assert json.loads(done.stdout)["unread"] == OPTIONAL
    lines = done.stderr.decode().splitlines()
    assert [line.split(": ")[1] for line in lines] == [f"cannot read {source}" for source in OPTIONAL]
    assert all("not authorized" in line for line in lines)


def test_a_stack_with_no_table_of_failures_costs_status_one_source_and_report_its_answer(incident):
    assert json.loads(run(incident, "status").stdout)["unread"] == []
    with incident.intercept(failing("Query", AwsError("ResourceNotFoundException", "no such table"))):
        status, report = run(incident, "status"), run(incident, "report")
    assert (json.loads(status.stdout)["unread"], status.exit_code) == (["the records of failures"], 0)
    assert status.stderr.startswith("warning: cannot read the records of failures: ")
    assert (report.stdout, report.exit_code, "Traceback" in report.stderr) == ("", 3, False)


def test_explain_names_each_source_that_the_cluster_refuses(incident):
    def hook(call, proceed):
        return failing(call.operation, ServerError())(call, proceed) if "events" in call.operation else proceed()

    with incident.intercept(hook):
        result = run(incident, "explain", "--kubeconfig", "kubeconfig")
    assert json.loads(result.stdout)["unread"] == ["events"]
    assert result.stderr.startswith("warning: cannot read events: ")


@pytest.mark.slow
def test_a_drill_keeps_its_functions_logs_to_itself(tmp_path):
    events = [{"at": -1, "run": ["status"]}, {"at": 0, "ec2": "down"}]
    played = {"minutes": 2, "deployed": -1, "pools": [{"name": "gpu", "nodes": 1}], "events": events}
    words = [*GPU_BACKSTOP, "drill", "-", "--json"]
    done = subprocess.run(words, input=json.dumps(played), cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (list(json.loads(done.stdout)["nodes"]), "level" in done.stderr) == (["gpu-1"], False)
