"""`gpu-backstop drill --config`."""

import json

import pytest
from typer.testing import CliRunner

from gpu_backstop.settings import Settings
from gpu_backstop_cli.main import app
from gpu_backstop_drill.own_settings import long_enough, with_settings
from gpu_backstop_drill.scenario import MAX_MINUTES
from tests.tools.drill.worlds import scenario

REAL = {
    "account": "999988887777",
    "region": "eu-west-1",
    "topic_arn": "arn:aws:sns:eu-west-1:999988887777:pager",
    "kms_key_arn": "arn:aws:kms:eu-west-1:999988887777:key/1234",
    "permissions_boundary": "arn:aws:iam::999988887777:policy/bounds",
    "vpc": {"id": "vpc-0123456789abcdef0", "subnets": ["subnet-0123456789abcdef0"]},
}
NOTE = "the scenario's `expect` does not apply"


@pytest.fixture
def drill(tmp_path):
    def run(settings, *words, text=None):
        (path := tmp_path / "backstop.yaml").write_text(json.dumps(settings))
        return CliRunner().invoke(app, ["drill", "--config", str(path), *words], input=text)

    return run


@pytest.mark.slow
def test_the_built_in_outage_plays_to_its_end_with_the_chosen_clusters_timings(drill):
    clusters = ["serve", {"cluster": "train", "alert_after": "90m"}]
    result = drill({**REAL, "clusters": clusters}, "--cluster", "train", "--json")
    assert (result.exit_code, NOTE in result.stderr) == (0, True)
    seen = json.loads(result.stdout)
    assert [(mail["kind"], mail["minute"]) for mail in seen["mails"]] == [
        ("incident", 90),
        ("incident", 105),
        ("clear", 120),
    ]
    assert seen["mails"][0]["subject"].startswith("[train]")
    assert "999988887777" not in result.stdout


def test_a_given_scenario_keeps_its_length_and_loses_its_settings_and_expectations(drill):
    text = "{minutes: 1, pools: [{name: gpu, nodes: 1}], settings: {dry_run: true}, expect: {mails: [incident 1]}}"
    result = drill({"cluster": "prod"}, "-", text=text)
    assert (result.exit_code, NOTE in result.stdout, "Playing 1 minute" in result.stderr) == (0, True, True)
    assert not with_settings(scenario(settings={"dry_run": True}), Settings(cluster="prod", **REAL)).settings.dry_run


def test_nothing_of_the_users_account_is_left_in_the_settings():
    moved = with_settings(scenario(), Settings(cluster="train", **REAL)).settings.model_dump_json()
    assert not [word for word in ("999988887777", "eu-west-1", "vpc-", "subnet-") if word in moved]


def test_no_drill_is_longer_than_the_limit():
    assert long_enough(scenario(settings={"alert_after": "30d"})).plot.minutes == MAX_MINUTES


@pytest.mark.parametrize(
    ("settings", "words", "problem"),
    [
        ({"clusters": ["a", "b"]}, [], "choose one with --cluster"),
        ({"clusters": ["a", "b"]}, ["--cluster", "c"], "has no 'c'"),
        ({"alert_after": "1m"}, [], "backstop.yaml:1: alert_after"),
        ({}, ["--config", "nowhere.yaml"], "nowhere.yaml: No such file"),
        ({}, ["--config", "-", "-"], "not both"),
    ],
)
def test_bad_settings_are_refused(drill, settings, words, problem):
    result = drill(settings, *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert problem in result.stderr


def test_a_cluster_needs_a_file():
    result = CliRunner().invoke(app, ["drill", "--cluster", "prod"])
    assert (result.exit_code, "needs --config" in result.stderr) == (2, True)
