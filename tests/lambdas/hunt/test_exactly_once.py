"""One incident and one removal, whichever call fails and whatever overlaps. The oracle watches throughout."""

import re
from contextlib import contextmanager

import pytest

from testing.hunt.fleet import MINUTE
from testing.hunt.rig import FAULTS
from tests.lambdas.hunt.stories import at_call, calls_of, outage, whenever

BOTH_KINDS = [("delete-claim", "gpu-1"), ("terminate", "gpu-1"), ("terminate", "gpu-2")]


def both_kinds():
    """Karpenter is dead, so gpu-1 needs its second step. Rounds are at minutes 5, 17 and 29."""
    rig = outage("karpenter", "group", healthy=2, repeat_every=12 * MINUTE)
    rig.fleet.controllers_work = False
    return rig


def one_of_each(calls):
    """Probes repeat themselves, so of theirs only the first minute's calls and those new to a later one are kept."""
    seen = set()
    for index, call in enumerate(calls):
        if call.caller != "probe" or call.at in (MINUTE, 5 * MINUTE) or call.operation not in seen:
            yield index, call
        seen |= {call.operation} if call.caller == "probe" else set()


@contextmanager
def blaming(call):
    try:
        yield
    except AssertionError as error:
        error.add_note(f"at {call}")
        raise


def overlook(rig, is_harmless):
    check = rig.oracle.act
    rig.oracle.act = lambda act, server: is_harmless(act, server) or check(act, server)


def run_to_the_end(rig, limit=70):
    while rig.now < limit * MINUTE and (rig.now < 8 * MINUTE or rig.running() or rig.state().incident.opened_at):
        rig.wait(MINUTE)


def removals(rig):
    return sorted((act, node) for _, act, node in rig.deeds() if act != "delete-node")


def assert_one_whole_incident(rig, *, lost_a_round=False):
    assert removals(rig) in (BOTH_KINDS, BOTH_KINDS[1:] if lost_a_round else None)
    assert len({found for mail in rig.mails for found in re.findall(r"incident (\S+), mail", mail.body)}) == 1
    assert rig.mails[-1].kind == "clear"
    assert not rig.running()


def test_the_undisturbed_story():
    rig = both_kinds()
    run_to_the_end(rig)
    assert rig.deeds() == [
        (5, "delete-claim", "gpu-1"),
        (5, "terminate", "gpu-2"),
        (17, "terminate", "gpu-1"),
        (17, "delete-node", "gpu-2"),
        (29, "delete-node", "gpu-1"),
    ]
    assert rig.round_mails() == [(5, "incident"), (17, "incident"), (29, "clear")]
    assert len(rig.s3.keys) == 2


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_any_one_call_may_fail(fault):
    calls = list(one_of_each(calls_of(both_kinds(), 29)))
    assert {call.caller for _, call in calls} == {"probe", "claim", "round", "state-machine", "mailed"}
    for index, call in calls:
        rig = both_kinds()
        at_call(rig, index, lambda: fault)
        with blaming(call):
            run_to_the_end(rig)
            # A function that hangs is noticed after 5 minutes, and may cost its round.
            hung = fault == "hang" and call.caller in ("claim", "round", "mailed")
            assert_one_whole_incident(rig, lost_a_round=hung)
            assert rig.round_mails()[0][0] <= (10 if hung else 8)
            is_late = hung or call.service == "cloudwatch"  # unread power is a doubt. Nothing else costs a round
            assert max(minute for minute, act, _ in rig.deeds() if act == "terminate") <= (29 if is_late else 19)
            assert "2 instances stopped" in rig.mails[-1].body
            rig.fleet.controllers_work = True  # which ends its page
            rig.wait(3 * MINUTE)
            ended = sorted((failure.node, failure.outcome) for failure in rig.failures())
            assert (ended, rig.bus.open_alerts()) == ([("gpu-1", "removed"), ("gpu-2", "removed")], set())


@pytest.mark.slow_after_first
@pytest.mark.parametrize("fault", FAULTS)
def test_any_one_call_of_a_quarantine_may_fail(fault):
    def story():
        return outage("karpenter", fate="degrades", healthy=3, quarantine=True)

    for index, call in enumerate(calls_of(story(), 1)):
        rig = story()
        at_call(rig, index, lambda: fault)
        with blaming(call):
            rig.wait_until(8)
            state = rig.state()
            assert removals(rig) == [("quarantine", "gpu-1")]
            assert rig.deeds()[0][0] <= 3
            assert (len(state.quarantines), len(state.breaker.actions)) == (1, 1)
            assert [mail.kind for mail in rig.mails] == ["notice"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("fault", FAULTS)
def test_a_notice_may_be_doubled_but_is_never_lost_and_its_reminder_follows(fault):
    def story():
        rig = outage("karpenter", fate="degrades")
        rig.wait_until(4)
        return rig

    for index, call in enumerate(calls_of(story(), 5)):
        rig = story()
        at_call(rig, index, lambda: fault)
        with blaming(call):
            rig.wait_until(8)
            assert len(rig.mails) in (1, 2)
            assert rig.state().probe.told.last_digest  # reminders are counted from it


@pytest.mark.slow
@pytest.mark.parametrize("intruder", ["probe", "rival", "twin"])
def test_anything_may_run_between_any_two_calls_up_to_the_first_mail(intruder):
    """A rival is a second execution. A twin is the holder's own round, retried while it still runs."""
    for index, call in one_of_each(calls_of(both_kinds(), 5)):
        if intruder == "twin" and call.caller != "round":
            continue
        rig = both_kinds()
        if intruder == "twin":  # EC2 takes no precondition, so both may ask it. The second request changes nothing.
            overlook(rig, lambda act, server: act == "terminate" and not server.is_running)

        def intrude(rig=rig):
            if intruder == "probe":
                rig.probe()
            elif intruder == "twin":
                rig.invoke({"step": "round", "execution": rig.running()[0].arn})
            else:
                rig.start_execution("rival")
                rig.invoke({"step": "claim", "execution": "rival"})

        at_call(rig, index, intrude)
        with blaming(call):
            run_to_the_end(rig)
            assert_one_whole_incident(rig)
            assert rig.round_mails() == [(5, "incident"), (17, "incident"), (29, "clear")]


def test_alarm_events_may_come_early_twice_and_late():
    rig = both_kinds()
    for seconds in [*range(0, 40 * MINUTE, 50), 5 * MINUTE, 5 * MINUTE, 29 * MINUTE]:
        rig.sound_alarm(seconds)
    rig.wait_until(41)
    assert_one_whole_incident(rig)
    assert rig.round_mails() == [(5, "incident"), (17, "incident"), (29, "clear")]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("kind", ["karpenter", "group"])
@pytest.mark.parametrize("fate", ["recovers", "is_held", "loses_its_name"])
def test_a_node_that_changes_before_the_last_read_is_seen_to(kind, fate):
    calls = calls_of(outage(kind), 5)
    last_read = max(i for i, call in enumerate(calls) if call.operation == "get nodes")
    for index in (i for i in range(last_read + 1) if calls[i].caller == "round"):
        rig = outage(kind)
        server = rig.fleet.servers[0]
        at_call(rig, index, lambda rig=rig, server=server: getattr(rig.fleet, fate)(server))
        # No precondition ties the NodeClaim to the Node. So it may get its timestamp, if that is taken off again.
        overlook(rig, lambda act, _: act == "stamp")
        with blaming(calls[index]):
            rig.wait_until(5)
            if fate == "loses_its_name":
                assert all(acted_on is server for _, _, acted_on in rig.oracle.acts)
            else:
                assert (rig.deeds(), server.stamp) == ([], None)


def test_a_deletion_that_conflicts_with_its_own_repeat_counts_as_done():
    rig = outage("karpenter")
    server = rig.fleet.servers[0]
    whenever(rig, "delete nodeclaims", lambda: rig.fleet.change(server, claim_deleted=rig.now), times=1)
    rig.wait_until(20)
    assert "Deleted 1 NodeClaim" in rig.mails[0].body
    assert "1 instance stopped" in rig.mails[1].subject


def test_a_cordon_that_conflicts_with_its_own_repeat_is_still_known_as_ours():
    rig = outage("group", fate="degrades", remove=("down", "degraded"))
    server = rig.fleet.servers[0]
    whenever(rig, "patch nodes", lambda: rig.fleet.change(server, cordoned="removal"), times=1)
    rig.wait_until(6)
    rig.fleet.recovers(server)
    rig.wait_until(20)
    assert "gpu-1 still has our cordon" in rig.mails[-1].body
