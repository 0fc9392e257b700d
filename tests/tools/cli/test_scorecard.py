"""`report` after a dry run."""

from dataclasses import replace

import pytest

from gpu_backstop.core.failures.failure import Ending, WouldRemove
from tests.tools.cli.deployed import deployed, ok, report, running
from tests.tools.cli.test_report import FAILURE, HOUR, NEW_YEAR, store
from tests.tools.drill.worlds import SILENT

READY = {"type": "Ready", "status": "True"}
BRISK = {"alert_after": "10m", "repeat_every": "5m", "settle": "2m"}
EVER = ("--since", "2025-01-01", "--until", "2026-12-31")
REMOVAL = WouldRemove(NEW_YEAR, HOUR, was_overdue=True, was_dead=False, usd_after=30)


def a_blip(world, silent_from, until):
    """Of gpu-2, beside gpu-1, which is dead from minute 0."""
    world.happen(nodes=["gpu-1"], status_check={"system": "impaired"})
    world.advance_to(silent_from)
    world.happen(nodes=["gpu-2"], condition=SILENT)
    world.advance_to(until)
    world.happen(nodes=["gpu-2"], condition=READY)
    world.advance_to(30)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blip", "waiting"),
    [
        ((0, 12), {"alert_after": "15m", "settle": "15m"}),
        ((7, 11), {"settle": "10m"}),
    ],
    ids=["overdue", "went-along"],
)
def test_each_setting_that_it_names_keeps_the_node_on_the_live_stack(blip, waiting):
    with deployed("gpu-1", settings={**BRISK, "dry_run": True}) as world:
        a_blip(world, *blip)
        found = report(world, "report")["dry_run"]
    assert (found["would_remove"], found["recovered_after"], found["usd_saved"]) == (2, 1, 18.35)
    [choices] = [pool["would_have_kept"] for pool in found["pools"]]
    assert choices == [waiting, {"action": "remove-dead"}]
    for choice in choices:
        with deployed("gpu-1", settings={**BRISK, **choice}) as world:
            a_blip(world, *blip)
            assert {"gpu-1", "gpu-2"} & running(world) == {"gpu-2"}


def test_remove_dead_is_not_named_if_a_later_round_found_the_node_dead():
    with deployed("gpu-1", settings={**BRISK, "dry_run": True}) as world:
        world.advance_to(12)
        world.happen(nodes=["gpu-1"], status_check={"system": "impaired"})
        world.advance_to(17)
        world.happen(nodes=["gpu-1"], condition=READY)
        world.advance_to(30)
        assert "  What would have kept it: `alert_after: 20m`." in ok(world, "report").splitlines()


def test_each_pool_gets_a_verdict():
    def of(pool, number, **changes):
        return replace(FAILURE, **{"pool": pool, "machine": f"i-{number}", "would_remove": REMOVAL, **changes})

    with deployed(settings={"dry_run": True}) as world:
        store(
            of("dead", 1),
            of("dead", 2, reserved=True),
            of("dead", 3, outcome=Ending.UNSEEN),
            of("flaky", 4, outcome=Ending.RECOVERED, would_remove=replace(REMOVAL, was_dead=True)),
            of("flaky", 5),
            of("gpu", 6, outcome=Ending.REPAIRED, would_remove=None),
            of("unpriced", 7, usd=None, would_remove=replace(REMOVAL, usd_after=None)),
            of("unsure", 8, outcome=Ending.UNSEEN),
        )
        text, found = ok(world, "report", *EVER), report(world, "report", *EVER)["dry_run"]
    assert text.splitlines()[-8:] == [
        "Pool dead: READY for removal rights, as far as 3 removals can show. No node recovered afterwards.",
        "  That would have saved $60 (an estimate), and 1 of the nodes may still recover.",
        "Pool flaky: NOT READY for removal rights. 1 of 2 removals would have cost a node that recovered.",
        "  What would have kept it: `alert_after: 4h5m` with `settle: 4h5m`.",
        "Pool gpu: no evidence yet. It had 1 failure, and no removal.",
        "Pool unpriced: READY for removal rights, as far as 1 removal can show. No node recovered afterwards.",
        "  The saving is unknown.",
        "Pool unsure: no evidence yet. It has had 1 removal, and what failed may still recover.",
    ]
    assert (found["would_remove"], found["recovered_after"], found["usd_saved"]) == (7, 1, 120)


def test_a_node_counts_whole_in_the_month_in_which_it_would_have_gone():
    with deployed(settings={}) as world:
        store(replace(FAILURE, would_remove=REMOVAL))
        months = [report(world, "report", "--month", month)["dry_run"] for month in ("2025-12", "2026-01")]
        assert [(one["would_remove"], one["usd_saved"]) for one in months] == [(0, 0), (1, 30)]
        assert "dry run" not in ok(world, "report", "--month", "2025-12")
