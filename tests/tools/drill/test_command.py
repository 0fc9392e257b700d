import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gpu_backstop_cli.commands import drill
from gpu_backstop_cli.main import app
from gpu_backstop_drill import templates
from gpu_backstop_drill.seal import sealed
from tests.tools.drill.worlds import scenario

QUIET = "minutes: 1\npools: [{name: gpu, nodes: 1}]\n"
AND_LIST_MODULES = """
import atexit, sys
from gpu_backstop_cli.main import app
atexit.register(lambda: print("jsii loaded:", "jsii" in sys.modules, file=sys.stderr))
app()
"""
SYNTHESIZE_AND_LIST_OUR_FILES = """
import sys
from gpu_backstop_cdk.synthesis import Settings, synthesize
synthesize(Settings(cluster="prod", emails=["oncall@example.com"]))
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("gpu_backstop")), sep="\\n")
"""


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return templates.cache_folder()


def run(*words, text=None):
    return CliRunner().invoke(app, ["drill", *words], input=text)


def test_with_no_argument_it_tells_the_built_in_story_with_each_mail_in_full():
    result = run()
    assert result.exit_code == 0
    landmarks = [
        "  30  02:44  karpenter  will not repair gpu-1, gpu-2, gpu-3",
        "  45  02:59  backstop   deleted the NodeClaim of gpu-1, gpu-2, gpu-3",
        "  45  02:59  mail       [prod] 3 GPU nodes down",
        "      | Pause the backstop",
        "  60  03:14  backstop   terminated gpu-3",
        "  60  03:14  page       a person is paged (incident/20261209-0259)",
        "  63  03:17  page       the page ends (incident/20261209-0259)",
        "  75  03:29  mail       [prod] All clear",
        "Cost (modelled): gpu-1, gpu-2, gpu-3 ran 152 node-minutes while not Ready, $139",
    ]
    places = [result.stdout.index(landmark) for landmark in landmarks]
    assert places == sorted(places)
    assert result.stdout.count("  page  ") == 2
    assert "Playing 80 minutes" in result.stderr


@pytest.mark.slow
def test_a_second_run_prints_one_json_object_without_starting_the_cdk(tmp_path):
    with sealed():
        templates.template_for(scenario().settings)
    command = [sys.executable, "-c", AND_LIST_MODULES, "drill", "-", "--json"]
    result = subprocess.run(command, input=QUIET, cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr.endswith("jsii loaded: False\n")
    seen = json.loads(result.stdout)
    assert (seen["mails"], seen["executions"], seen["receipts"], seen["crashes"]) == ([], [], [], [])
    untouched = dict.fromkeys(("removed_by", "removed_minute", "stopped_minute", "cordoned_minute"))
    assert seen["nodes"]["gpu-1"].items() >= untouched.items()


def test_an_unmet_expectation_exits_with_one_and_still_reports():
    result = run("-", "--json", text=QUIET + "expect: {mails: [incident 1]}")
    assert (result.exit_code, json.loads(result.stdout)["mails"]) == (1, [])
    assert "The drill failed: mails: expected incident 1; got none" in result.stderr


def test_a_terminal_that_knows_only_ascii_still_gets_the_story():
    result = CliRunner(charset="ascii").invoke(app, ["drill", "-"], input=f"title: Zoë\n{QUIET}".encode())
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "Zo?")


def test_a_bad_file_exits_with_two_and_one_line(tmp_path):
    path = tmp_path / "outage.yaml"
    path.write_text(QUIET + "minuts: 3")
    result = run(str(path))
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert result.stderr.startswith(f"{path}:3: minuts: ")


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(drill, "EXTRA", ("moto_that_is_not_installed",))
    result = run()
    assert result.exit_code == 1
    assert "gpu-backstop[drill]" in result.stderr


def test_without_node_it_says_so(empty_cache, monkeypatch):
    monkeypatch.setenv("PATH", str(empty_cache))
    monkeypatch.delenv("JSII_NODE", raising=False)
    result = run()
    assert result.exit_code == 1
    assert "needs Node.js 20 or later" in result.stderr


def test_the_cache_is_keyed_on_the_settings_and_survives_damage(empty_cache, monkeypatch):
    synthesized = []
    monkeypatch.setattr(templates, "synthesize", lambda settings: synthesized.append(settings) or {"Resources": {}})
    usual, dry = scenario().settings, scenario(settings={"dry_run": True}).settings
    for settings in (usual, dry, usual):
        templates.template_for(settings)
    assert synthesized == [usual, dry]
    for path in empty_cache.iterdir():
        path.write_text('{"Reso')
    assert templates.template_for(usual) == {"Resources": {}}


def test_the_cache_is_keyed_on_every_source_that_shapes_the_template():
    names = {path.name for path in templates.shaping_sources()}
    assert names >= {"alarms.py", "incident.asl.json", "resource_names.py", "rbac_manifest.py", "durations.py"}
    assert not names & {"handlers.py", "ledger.py", "ledger_state.py"}


@pytest.mark.slow
def test_synthesis_loads_no_module_of_ours_that_the_cache_is_not_keyed_on():
    loaded = subprocess.check_output([sys.executable, "-c", SYNTHESIZE_AND_LIST_OUR_FILES], text=True)
    assert set(loaded.splitlines()) - set(map(str, templates.shaping_sources())) == set()
