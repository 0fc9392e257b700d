"""Each failure is recorded once, with how it ended."""

from datetime import timedelta

import pytest

from testing.hunt.fleet import MINUTE
from tests.lambdas.hunt.stories import at_call, calls_of, outage


def recorded(rig):
    return [(one.node, one.outcome, one.failed_for // timedelta(minutes=1)) for one in rig.failures()]


def recovery():
    """Down for 3 minutes, well for 2, down for 2. It has recovered at minute 17."""
    rig = outage("karpenter", healthy=3, alert_after=45 * MINUTE)
    for minute, fate in ((2.5, "recovers"), (5, "goes_silent"), (6.5, "recovers")):
        rig.wait_until(minute)
        getattr(rig.fleet, fate)(rig.fleet.servers[0])
    rig.wait_until(14.5)
    return rig


@pytest.mark.slow_after_first
@pytest.mark.parametrize("fault", ["error", "timeout", "death"])
def test_a_flap_is_one_failure_whichever_call_fails_as_it_ends(fault):
    undisturbed = recovery()
    calls = calls_of(undisturbed, 17)
    assert recorded(undisturbed) == [("gpu-1", "recovered", 5)]
    for index in range(len(calls)):
        rig = recovery()
        at_call(rig, index, lambda: fault)
        rig.wait_until(22)
        assert (recorded(rig), rig.state().ended) == (recorded(undisturbed), {}), calls[index]


def test_records_wait_in_the_ledger_while_their_table_refuses_and_the_mail_still_counts_them():
    rig = outage("group", healthy=8)
    table = rig.failure_table
    table.name = "failures"
    rig.outages.add("failures")
    rig.wait_until(21)
    assert (rig.round_mails(), recorded(rig)) == ([(5, "incident"), (20, "clear")], [])
    assert "$4.59 was billed while failed" in rig.mails[-1].body
    assert "could not be read" in rig.mails[-1].body
    rig.outages.clear()
    rig.wait_until(23)
    assert (recorded(rig), rig.state().ended) == ([("gpu-1", "removed", 5)], {})


@pytest.mark.parametrize("died", [4.5, 5.5])
def test_a_removal_is_recorded_though_the_probe_was_dead_until_the_incident_had_closed(died):
    rig = outage("group", healthy=8)
    rig.wait_until(died)
    rig.outages.add("probe")
    rig.wait_until(25)
    rig.outages.clear()
    rig.wait_until(28)
    assert recorded(rig) == [("gpu-1", "removed", 5)]
    assert "$4.59 was billed" in rig.mails[1].body
    assert rig.failures()[0].receipt in rig.s3.keys


def test_a_node_that_comes_back_after_our_reboot_is_recorded_as_rebooted():
    rig = outage("group", healthy=8, action="reboot")
    rig.wait_until(8.5)
    rig.fleet.recovers(rig.fleet.servers[0])
    rig.wait_until(40)
    assert recorded(rig) == [("gpu-1", "rebooted", 9)]
    assert rig.failures()[0].incidents[0] in rig.mails[-1].body


def test_a_failure_whose_clock_a_gap_restarts_is_not_called_recovered():
    rig = outage("karpenter", fate="loses_its_gpus", healthy=3)
    rig.wait_until(8)
    rig.outages.add("kubernetes")
    rig.wait_until(22)
    rig.outages.clear()
    rig.wait_until(24)
    assert recorded(rig) == [("gpu-1", "unseen", 7)]


def test_a_failure_that_lasts_through_two_incidents_is_one_record_that_names_both():
    rig = outage("group", healthy=8, dry_run=True)
    rig.wait_until(8)
    rig.fleet.is_held(rig.fleet.servers[0], 20 * MINUTE)
    rig.wait_until(32)
    rig.fleet.is_terminated(rig.fleet.servers[0])
    rig.wait_until(34)
    assert [len(failure.incidents) for failure in rig.failures()] == [2]
