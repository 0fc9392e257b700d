"""What holds of every drill: the closing figure is the world's own, and no mail goes without its alert."""

import re
from datetime import datetime

import pytest

from gpu_backstop.core.costs.list_prices import USD_PER_HOUR
from gpu_backstop_drill import observations
from gpu_backstop_drill.clock import minute_of
from tests.tools.cli.deployed import report


def billed_minutes(machine, row, closed):
    """The world counts the minutes in which it ran and was not Ready. A Ready node's fault runs until it stops."""
    first, last = (minute_of(datetime.fromisoformat(row[key])) if row[key] else closed for key in ("from", "to"))
    if row["finding"] in ("down", "unjoined"):
        return sum(first - 3 <= minute < min(last + 3, closed) for minute in machine.minutes_down)
    return min(closed, minute_of(machine.left_running) if machine.left_running else last) - first


def assert_closing_costs_are_what_the_world_billed(world):
    prices = {**USD_PER_HOUR, **world.scenario.settings.prices}
    for mail in (mail for mail in world.mails if mail.kind == "clear"):
        incident = re.search(r"incident (\S+), mail", mail.body)[1]
        rows = report(world, "report", "--incident", incident)["rows"]
        billed = slack = 0
        for row in (row for row in rows if row["type"] in prices):
            machine, each_minute = world.fleet.machines[row["node"]], prices[row["type"]] / 60
            billed += billed_minutes(machine, row, mail.minute) * each_minute
            slack += 1.5 * each_minute
        figures = re.findall(r"\$([\d,.]+) (?:was billed while failed|of reserved capacity stood idle)", mail.body)
        assert sum(float(one.replace(",", "")) for one in figures) == pytest.approx(billed, abs=slack + 1), mail.body
        removed = {name for name, fate in observations.fates(world).items() if fate.removed_by == "backstop"}
        assert {name for name in removed if f"{name}," in mail.body or f"{name})" in mail.body} <= {
            row["node"] for row in rows
        }


def assert_mails_have_their_alerts(world):
    """But for those that AWS sends with no function running, and a notice of churn that an incident tells of too."""
    alerts = observations.alerts(world)
    ours = [mail for mail in world.mails if mail.attributes and "round failed" not in mail.subject]
    assert [mail.subject for mail in ours if not any(abs(one["minute"] - mail.minute) <= 1 for one in alerts)] == []
    still_open = {key for key, state in {one["key"]: one["state"] for one in alerts}.items() if state == "open"}
    status = report(world, "status")
    if not (status["incident"] or status["nodes"] or status["probe"]["problems"] or status["breaker"]["tripped"]):
        assert {key for key in still_open if "/test/" not in key and "/churn/" not in key} == set()
