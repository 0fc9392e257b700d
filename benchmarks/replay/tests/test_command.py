from xml.etree import ElementTree

import pytest
import typer
from typer.testing import CliRunner

from benchmarks.replay import assumed, episodes
from benchmarks.replay.command import replay
from benchmarks.replay.model import POOL_SIZE
from benchmarks.replay.tests.traces import event, write
from benchmarks.replay.trace import DAY, WHERE_TO_GET_IT


def run(*arguments):
    app = typer.Typer()
    app.command()(replay)
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.mark.slow
def test_a_trace_becomes_tables_and_a_chart_and_a_missed_target_fails(tmp_path, monkeypatch):
    for name in ("BAD_AMI_NODES", "MENDED_AFTER", "STORM_LENGTHS", "PARTITION_NODES", "ROLLING_REBOOTS"):
        monkeypatch.setattr(assumed, name, ())  # the assumed failures take minutes
    monkeypatch.setattr(assumed, "BLIP_EPISODES", 0)
    panic = ("Operating System", "Kernel Panic")
    trace = write(tmp_path, event("a", 0, "start", *panic), event("a", 0.25, "end", *panic))

    result = run(trace, "--chart", tmp_path / "chart.svg")

    assert result.exit_code == 0
    assert result.stdout.startswith("Modelled")
    assert "| Silent nodes, repair off | 6.0 | 0.8 | 0.8 | 0.8 |" in result.stdout
    assert "| Silent nodes, repair off | met: defaults 1.00, at most 1.1 |" in result.stdout
    assert "| Silent nodes, repair off | 0 | 1 | 0 (2) | 0 (2) |" in result.stdout
    bars = ElementTree.parse(tmp_path / "chart.svg").findall("{*}rect")[9:13]
    assert [int(bar.get("width")) for bar in bars] == [150, 19, 19, 19]  # 360, 46, 46 and 46 minutes

    # The count alarm takes the second node as it fails. The backstop waits until its power has been low.
    events = [event(str(n), day, kind, *panic) for n in (0, 1) for day, kind in ((n * 44 / DAY, "start"), (1, "end"))]
    monkeypatch.setattr(episodes, "SERVERS", POOL_SIZE)
    result = run(write(tmp_path, *events))

    assert result.exit_code == 1
    assert "| MISSED: defaults 1.31, at most 1.1 |" in result.stdout  # 46 and 17 minutes, to 46 and 2


@pytest.mark.parametrize(("arguments", "cause"), [([], "Give the path"), (["absent.json"], "absent.json: No such")])
def test_with_no_trace_it_says_where_to_get_one(arguments, cause):
    result = run(*arguments)
    assert result.exit_code == 2
    assert result.stderr.startswith(cause)
    assert WHERE_TO_GET_IT in result.stderr


def test_a_settle_that_the_product_refuses_is_refused():
    result = run("absent.json", "--settle", "2h")
    assert result.exit_code == 2
    assert "must not be longer than alert_after" in result.stderr
