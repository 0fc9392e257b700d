from xml.etree import ElementTree

import pytest
import typer
from typer.testing import CliRunner

from benchmarks.replay import weather
from benchmarks.replay.command import replay
from benchmarks.replay.tests.traces import event, write
from benchmarks.replay.trace import WHERE_TO_GET_IT


def run(*arguments):
    app = typer.Typer()
    app.command()(replay)
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_a_trace_becomes_tables_and_a_chart(tmp_path, monkeypatch):
    monkeypatch.setattr(weather, "STORM_MINUTES", ())  # their 800 faults would take most of a minute
    trace = write(tmp_path, event("a", 0, "start", "GPU"), event("a", 0.25, "end", "GPU"))

    result = run(trace, "--chart", tmp_path / "chart.svg")

    assert result.exit_code == 0
    assert result.stdout.startswith("Modelled")
    assert "| off | Karpenter alone | 6 | 6 h | 0 | 0 |" in result.stdout
    assert "| off | + gpu-backstop | 1 | 46 min | 0 | 2 |" in result.stdout
    assert "| 4 | 1 (31 min) | 1 (31 min) | 1 (31 min) | 1 (31 min) |" in result.stdout
    bars = ElementTree.parse(tmp_path / "chart.svg").findall("{*}rect")[1:5]
    assert [int(bar.get("width")) for bar in bars] == [340, 340, 43, 43]  # 360, 360, 46 and 46 minutes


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
