import csv
import io
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from gpu_backstop.core.failures.failure import Ending, Failure
from gpu_backstop.core.policy import Finding
from gpu_backstop_cli.connect.deployment import open_deployment
from gpu_backstop_cli.options import Target
from tests.tools.cli.deployed import deployed, ok, report
from tests.tools.drill.worlds import SILENT

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
FAILURE = Failure(
    "i-1", "n", "p", "t", Finding.DOWN, NEW_YEAR - HOUR, NEW_YEAR + 3 * HOUR, 4 * HOUR, Ending.GONE, 40, "b"
)


def store(*failures):
    open_deployment(Target("prod", "us-east-1")).backstop.failures.save(failures)


def test_each_ending_is_told_apart_and_a_replacements_boot_is_no_failure():
    pools = [{"name": "gpu", "nodes": 20}, {"name": "group", "nodes": 3, "kind": "managed-group"}]
    with deployed(
        "gpu-1", "gpu-2", "gpu-3", "group-1", settings={"alert_after": "35m"}, pools=pools, karpenter="legacy"
    ) as world:
        world.advance_to(12)
        world.happen(nodes=["gpu-2"], condition={"type": "Ready", "status": "True"})
        world.happen(nodes=["gpu-3"], instance="terminated")
        world.advance_to(48)
        world.happen(nodes=["gpu-4"], condition=SILENT)
        world.advance_to(51)
        found, text = report(world, "report"), ok(world, "report", "--by", "outcome")
        story = ok(world, "report", "--incident", "20261209-0249")
    assert {row["node"]: (row["outcome"], row["node_minutes"], row["incident"]) for row in found["rows"]} == {
        "gpu-1": ("repaired", 31, None),
        "gpu-2": ("recovered", 13, None),
        "gpu-3": ("gone", 12, None),
        "group-1": ("removed", 35, "20261209-0249"),
        "gpu-4": ("ongoing", 3, "20261209-0249"),
    }
    assert found["total"] == {"failures": 5, "node_minutes": 94, "usd": 86.23, "idle_usd": 0, "unpriced": 0} | {
        "suspect_minutes": 0,
        "suspect_usd": 0,
    }
    assert text.splitlines()[3].split() == ["removed", "1", "35", "$32", "$0.00", "0"]
    assert [" ".join(line.split()) for line in story.splitlines()[2:6]] == [
        "2026-12-09 02:14 group-1 failed: down (Ready=Unknown, NodeStatusUnknown)",
        "2026-12-09 02:49 the incident opened",
        "2026-12-09 02:49 group-1 the backstop terminated the instance",
        "2026-12-09 02:49 group-1 stopped billing after our removal",
    ]


def test_the_mail_status_and_report_give_one_figure_though_some_nodes_recovered():
    with deployed("gpu-1", "gpu-2", "gpu-3", settings={"alert_after": "5m", "dry_run": True}) as world:
        world.advance_to(6)
        world.happen(nodes=["gpu-1", "gpu-2"], condition={"type": "Ready", "status": "True"})
        world.advance_to(20)
        usd = report(world, "report")["total"]["usd"]
        assert usd == report(world, "status")["incident"]["cost"]["usd_so_far"] == round((7 + 7 + 20) * 55.04 / 60, 2)
        assert "$55/h, $31 so far" in world.mails[-1].body
        assert "This incident: $55/h, $31 so far" in (text := ok(world, "status"))
        assert text.count("so far") == 1
        world.happen(nodes=["gpu-3"], instance="terminated")
        world.advance_to(35)
        assert "COST    $31 was billed while failed" in world.mails[-1].body


def test_a_failure_is_shared_between_its_months_and_reserved_and_unpriced_ones_stand_apart(world):
    store(FAILURE, replace(FAILURE, machine="i-2", reserved=True), replace(FAILURE, machine="i-3", usd=None, pool="q"))

    def total(*words):
        return list(report(world, "report", *words)["total"].values())[:5]

    assert total("--month", "2025-12") == total("--until", "2025-12-31") == [3, 180, 10, 10, 1]
    assert total("--month", "2026-01") == total("--since", "2026-01-01T01:00:00+01:00") == [3, 540, 30, 30, 1]
    assert total() == [0, 0, 0, 0, 0]
    rows = report(world, "report", "--month", "2026-01", "--by", "pool")["rows"]
    assert [(row["pool"], row["usd"]) for row in rows] == [("p", 30), ("q", None)]


def test_minutes_that_two_records_of_one_machine_share_are_counted_once(world):
    store(FAILURE, replace(FAILURE, began=NEW_YEAR + 2 * HOUR, until=NEW_YEAR + 6 * HOUR))
    assert list(report(world, "report", "--since", "2025-12-01")["total"].values()) == [2, 420, 70, 0, 0, 0, 0]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "1e5", "12-01", '=a,"b"\n=c'])
def test_a_cell_stays_text_in_a_spreadsheet(world, text):
    store(replace(FAILURE, pool=text))
    [row] = csv.DictReader(io.StringIO(ok(world, "report", "--month", "2026-01", "--csv")))
    assert (row["pool"][0], row["node"], row["usd"]) == ("'", "n", "30.0")


@pytest.mark.parametrize("words", [("--month", "2026-01"), ("--month", "2026-01", "--by", "node"), ()])
def test_json_is_indented_and_holds_nothing_that_a_terminal_would_obey(world, words):
    store(replace(FAILURE, node='\x1b[2J\x9b\u202e"é😀'))
    output = ok(world, "report", *words, "--json")
    found = json.loads(output)
    assert output == json.dumps(found, indent=2) + "\n"
    assert [row["node"] for row in found["rows"]] == (['\x1b[2J\x9b\u202e"é😀'] if words else [])


def test_bad_flags_are_refused_with_their_cause(world):
    for words, code, cause in [
        ("--month 2026-13", 2, "not a month"),
        ("--since yesterday", 2, "neither a day"),
        ("--until 9999-12-31", 2, "neither a day"),
        ("--since 2026-02-02 --until 2026-02-01", 2, "before --until"),
        ("--month 2026-01 --since 2026-01-01", 2, "either --month"),
        ("--json --csv", 2, "either --json"),
        ("--incident x", 2, "not an id"),
        ("--incident 20261209-0259 --month 2026-12", 2, "Leave out"),
        ("--incident 20261209-0259", 1, "No failure is recorded"),
    ]:
        command = world.run("report", *words.split())
        assert (command.exit_code, cause in command.output) == (code, True), command.output


def test_time_that_the_probe_did_not_see_is_not_billed_and_is_warned_of(outage):
    outage.advance_to(2)
    outage.happen(stack="probe-crashes")
    ok(outage, "pause", "--for", "1h")
    outage.advance_to(20)
    output = ok(outage, "report")
    assert ("1 failure, 7 min" in output, "may be missing" in output) == (True, True)


def test_a_gap_is_still_told_of_once_the_probe_is_back():
    with deployed("gpu-1", settings={"alert_after": "20m", "dry_run": True}) as world:
        world.advance_to(2)
        world.happen(stack="probe-crashes")
        world.advance_to(13)
        world.happen(stack="probe-works")
        world.advance_to(21)
        for text in (world.mails[-1].body, ok(world, "status"), ok(world, "report"), ok(world, "report", "--csv")):
            assert "blind or dead for 12 min" in " ".join(text.split())
        scopes = ((), ("--incident", report(world, "status")["incident"]["id"]), ("--month", "2026-11"))
        assert [report(world, "report", *words)["unseen_minutes"] for words in scopes] == [12, 12, 0]


def test_a_blind_rounds_mail_gives_the_figure_of_status_and_report():
    with deployed("gpu-1", settings={"alert_after": "5m", "repeat_every": "10m", "dry_run": True}) as world:
        world.advance_to(6)
        world.happen(api="unreachable")
        world.advance_to(18)
        mail = [mail for mail in world.mails if "COST" in mail.body][-1]
        assert ("$10 was billed" in ok(world, "report"), "$10 so far" in world.run("status").output) == (True, True)
        assert ("$10 so far" in mail.body, "blind or dead" in mail.body) == (True, True)


def test_suspect_time_stands_apart_from_the_total(world):
    store(FAILURE, replace(FAILURE, finding=Finding.SUSPECT, failed_for=HOUR / 2, usd=10))
    found, text = report(world, "report", "--since", "2025-12-01"), ok(world, "report", "--since", "2025-12-01")
    assert list(found["total"].values()) == [1, 240, 40, 0, 0, 30, 10]
    assert [(row["usd"], row["suspect_usd"]) for row in found["rows"]] == [(40, 0), (0, 10)]
    assert "Not counted, since `suspect` nodes may be working: 30 min, $10." in text
