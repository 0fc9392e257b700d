"""Profiles in backstop.yaml, and `--all`."""

import csv
import io
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpu_backstop_cli.main import app
from tests.tools.cli.two_accounts import EU, LAB, ML, US, two_accounts

FOUR = f"""\
region: {US}
clusters:
  - {{cluster: prod, account: {ML}, profile: ml}}
  - {{cluster: staging, account: {ML}, profile: ml}}
  - {{cluster: prod, account: {LAB}, profile: lab}}
  - {{cluster: research, account: {LAB}, profile: lab, region: {EU}}}
"""
TROUBLED = f"""\
region: {US}
clusters:
  - {{cluster: prod, profile: ml}}
  - {{cluster: prod, profile: ml-admin}}
  - {{cluster: a, profile: nobody}}
  - {{cluster: b, profile: lapsed}}
  - {{cluster: staging, profile: ml, account: {LAB}}}
  - {{cluster: absent, profile: ml}}
  - {{cluster: garbled, profile: lab}}
"""
CAUSES = ["same account", "profile nobody", "sign in again", f"are for {ML}", "No backstop", "cannot be read"]
BLIND = f"region: {US}\nprofile: lab\nclusters: [prod, blind, absent]\n"


@pytest.fixture(scope="module", autouse=True)
def _accounts(tmp_path_factory):
    with two_accounts(tmp_path_factory.mktemp("aws")):
        yield


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(file, words, code=0):
    if file is not None:
        Path("backstop.yaml").write_text(file)
    result = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def as_json(file, words, code=0):
    return json.loads(run(file, f"{words} --json", code).stdout)


def as_csv(file, words, code=0):
    return list(csv.DictReader(io.StringIO(run(file, f"{words} --csv", code).stdout)))


def lines(file, words, code=0):
    return [" ".join(line.split()) for line in run(file, words, code).stdout.splitlines()]


@pytest.mark.parametrize(
    ("file", "flags", "account"),
    [
        (FOUR, "--cluster research", LAB),
        (FOUR, f"--cluster research --region {EU}", LAB),
        (FOUR, "--cluster prod --profile lab", LAB),
        (FOUR, f"--cluster prod@{ML}", ML),
        ("cluster: prod\nprofile: ml", "--profile lab", LAB),
    ],
    ids=["by-name", "as-in-a-mail", "namesake-by-profile", "namesake-by-label", "the-flag-wins"],
)
def test_a_command_reaches_the_account_of_its_clusters_profile(file, flags, account):
    assert as_json(file, f"report {flags}")["account"] == account


def test_a_brake_never_guesses_between_namesakes_and_says_when_it_cannot_read_the_profile():
    mailed = f"resume --cluster prod --region {US}"
    assert f"--cluster: prod@{ML}, prod@{LAB}" in run(FOUR, mailed, 2).stderr
    assert "using your usual credentials" in run(f"{FOUR}dryrun: true", mailed, 3).stderr


def test_status_has_a_line_for_each_cluster_and_their_total():
    assert lines(FOUR, "status --all")[:7] == [
        "CLUSTER ACCOUNT REGION NODES FAILED COST NOTE",
        f"prod {ML} {US} 8 2 $110/h -",
        f"staging {ML} {US} 8 0 $0/h dry run",
        f"prod {LAB} {US} 8 1 $55/h -",
        f"research {LAB} {EU} 8 0 $0/h -",
        "",
        "In 4 clusters: 3 failed nodes.",
    ]


def test_a_cluster_that_cannot_be_read_has_a_cause_and_no_figure_and_the_total_lacks_it():
    found = as_json(TROUBLED, "status --all", 3)
    read, *unread = found["clusters"]
    assert (read["account"], read["region"], read["error"], len(read["nodes"])) == (ML, US, None, 2)
    for cluster, cause in zip(unread, CAUSES, strict=True):
        assert (cluster["failed"], cluster["cost"], cause in cluster["error"]) == (None, None, True), cluster
    assert (found["total"]["failed"], found["total"]["cost"]["usd_per_hour"]) == (2, 110.08)
    assert [one["cluster"] for one in found["total"]["lacks"]] == [one["cluster"] for one in unread]


def test_a_blind_probe_shows_no_zero_and_outranks_a_cluster_that_is_missing():
    _, _, blind, *rest = lines(BLIND, "status --all", 1)
    assert blind.startswith(f"blind {LAB} {US} 8 unknown unknown The probe has not been able to read the cluster")
    assert blind.endswith(r"no\x1b[2J")
    assert rest[-2:] == [
        f"The total lacks absent ({LAB}, {US}).",
        f"The total may lack failures of blind ({LAB}, {US}).",
    ]


def test_a_report_is_unknown_only_for_a_period_that_the_probe_has_not_seen():
    assert [row["failures"] for row in as_csv(BLIND, "report --all", 1)] == ["1", "", ""]
    assert [row["failures"] for row in as_csv(BLIND, "report --all --month 2026-11", 3)] == ["0", "0", ""]
    assert lines(BLIND, "report --all", 1)[5].startswith(f"absent {LAB} {US} {'unknown ' * 5}No backstop")


def test_a_report_sums_the_clusters_and_keeps_their_groups_apart():
    found = as_json(FOUR, "report --all")
    assert [len(cluster["rows"]) for cluster in found["clusters"]] == [3, 0, 1, 1]
    assert (found["total"]["failures"], found["total"]["usd"], found["total"]["lacks"]) == (5, 162.56, [])
    assert [tuple(row.values())[:5] for row in as_csv(FOUR, "report --all --by pool --profile lab")] == [
        ("prod", f"'{LAB}", US, "gpu", "1"),
        ("research", f"'{LAB}", EU, "'=gpu", "1"),
    ]
    [row] = as_csv(FOUR, "report --cluster research")
    assert tuple(row.items())[-3:] == (("cluster", "research"), ("account", f"'{LAB}"), ("region", EU))


def test_without_a_list_all_means_every_backstop_in_the_region_and_the_files_own_cluster():
    assert "No backstop is deployed in" in run(None, "report --all", 3).stderr
    assert [row["cluster"] for row in as_csv(None, "report --all --profile ml")] == ["prod", "staging"]
    rows = as_csv("cluster: new\nprofile: ml", "report --all", 3)
    assert [(row["cluster"], row["failures"]) for row in rows] == [("new", ""), ("prod", "3"), ("staging", "0")]


def test_a_total_of_no_cluster_is_unknown_and_those_left_out_are_named():
    result = run(TROUBLED, "status --all --profile nobody", 3)
    assert result.stdout.endswith("The total is unknown: no cluster has a figure.\n")
    assert "left out by --profile nobody: prod@ml, prod@ml-admin, b," in result.stderr


@pytest.mark.parametrize(
    "words", ["status --cluster prod", "doctor --context prod", "report --incident 20261209-0259", "status --profile x"]
)
def test_flags_that_do_not_go_with_all_are_refused(words):
    assert run(FOUR, f"{words} --all", 2).stdout == ""
