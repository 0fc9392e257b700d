"""When nothing else changes, what is forecast is what happens, through the real handlers."""

from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpu_backstop.core.removal.forecast import Due
from gpu_backstop.core.removal.steps import Wait
from testing.hunt.fleet import MINUTE, moment
from testing.hunt.rig import Rig
from testing.hunt.rules import Rules
from tests.lambdas.hunt.stories import outage

RULES = Rules(alert_after=12 * MINUTE, repeat_every=4 * MINUTE, settle=2 * MINUTE, remove=("down", "degraded"))
ASKED_AT = 16
minutes = st.integers(1, ASKED_AT - 1)
troubles = st.tuples(
    st.sampled_from(["karpenter", "group", "reserved"]),
    st.sampled_from(["goes_silent", "goes_silent", "fails", "degrades"]),
    minutes,
    st.just(0) | st.integers(1, 40),  # how long it is held for
)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    troubles=st.lists(troubles, min_size=1, max_size=7),
    healthy=st.sampled_from([0, 8]),
    pause=st.just(0) | st.integers(1, 20),
    controllers_work=st.booleans(),
    repeat_every=st.sampled_from([4, 3, 10]),
)
@example([("group", "goes_silent", 5, 0), *[("group", "goes_silent", 12, 0)] * 5], 0, 0, True, 4)  # a blackout
def test_each_node_gets_its_first_step_when_the_forecast_said(troubles, healthy, pause, controllers_work, repeat_every):
    rig = Rig(replace(RULES, repeat_every=repeat_every * MINUTE), [kind for kind, *_ in troubles] + ["group"] * healthy)
    rig.fleet.controllers_work = controllers_work
    for minute in range(ASKED_AT):
        rig.wait_until(minute)
        for server, (_, fate, when, held_for) in zip(rig.fleet.servers, troubles, strict=False):
            if when == minute:
                getattr(rig.fleet, fate)(server)
                rig.fleet.is_held(server, held_for * MINUTE)
    rig.pause(pause * MINUTE)
    rig.wait(MINUTE + 30)
    forecasts = rig.state().forecast(rig.policy, moment(rig.now))
    earlier = {server.id for _, _, server in rig.oracle.acts}
    rig.wait_until(80)

    first_steps = {server.id: moment(at) for at, _, server in reversed(rig.oracle.acts)}
    assert first_steps.keys() - earlier <= forecasts.keys()
    for key, forecast in forecasts.items():
        if isinstance(forecast, Wait):
            assert key not in first_steps
        elif (
            isinstance(forecast, Due)
            and key not in earlier
            and (key in first_steps or not rig.state().breaker.tripped_at)
        ):
            # An execution starts with the next probe, which is up to a minute later.
            assert forecast.earliest <= first_steps[key] <= forecast.latest + (moment(MINUTE) - moment(0))


def test_two_holds_that_end_between_the_same_two_probes_are_forecast_to_go_together():
    rig = outage("group", "group", healthy=8)
    for server, seconds in zip(rig.fleet.servers, (20, 40), strict=False):
        rig.fleet.is_held(server, 10 * MINUTE + seconds)
    rig.wait_until(8)
    second = rig.state().forecast(rig.policy, moment(rig.now))[rig.fleet.servers[1].id]
    rig.wait_until(12)

    assert second.earliest == moment(10 * MINUTE + 40)
    assert rig.deeds() == [(11, "terminate", "gpu-1"), (11, "terminate", "gpu-2")]


def test_a_node_that_fails_after_a_gap_is_forecast_to_go_with_the_one_that_awaits_its_warning():
    rig = outage("group", healthy=8, settle=2 * MINUTE)
    rig.wait_until(1.5)
    rig.outages.add("kubernetes")
    rig.wait_until(12.5)
    rig.outages.clear()
    rig.wait_until(13.5)
    rig.fleet.goes_silent(rig.fleet.servers[1])
    rig.wait_until(15.5)
    forecasts = rig.state().forecast(rig.policy, moment(rig.now))
    rig.wait_until(30)

    first_steps = {server.id: moment(at) for at, _, server in reversed(rig.oracle.acts)}
    assert {key: due.earliest for key, due in forecasts.items()} == first_steps


def test_a_working_node_that_lost_its_node_in_a_drain_is_told_when_it_goes():
    rig = outage("stubborn", fate="loses_its_gpus", healthy=8, remove=("no-gpu",), spare_working=30 * MINUTE)
    rig.wait_until(6)
    rig.fleet.change(rig.fleet.servers[0], working_since=rig.now)
    rig.wait_until(36)

    assert "gpu-1: still working. Will be removed at 02:51" in rig.mails[-1].body
    assert "Not removed" not in rig.mails[-1].body


def test_a_dry_run_forecasts_beside_a_working_node_that_never_goes():
    rig = Rig(Rules(dry_run=True, alert_after=15 * MINUTE), ["reserved", "group", "group"])
    reserved, other, _ = rig.fleet.servers
    rig.fleet.keeps_working(reserved)
    rig.wait_until(14)
    rig.fleet.goes_silent(other)
    rig.wait_until(31)
    assert rig.round_mails() == [(15, "incident"), (30, "incident")]
    assert "reserved capacity bills either way" in rig.mails[-1].body


def test_a_relapse_that_needs_no_new_warning_does_not_put_off_the_forecast():
    rig = outage("group", healthy=2, alert_after=12 * MINUTE, repeat_every=10 * MINUTE, warn_after=4 * MINUTE)
    server = rig.fleet.servers[0]
    for minute, fate in ((6, rig.fleet.recovers), (10, rig.fleet.goes_silent)):
        rig.wait_until(minute)
        fate(server)
    rig.wait_until(14)
    forecast = rig.state().forecast(rig.policy, moment(rig.now))[server.id]
    rig.wait_until(30)
    assert forecast.earliest == moment(rig.oracle.acts[0][0])
