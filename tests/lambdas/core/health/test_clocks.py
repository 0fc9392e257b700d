import pytest

from gpu_backstop.core.fleet.model import InstanceState, Machine
from gpu_backstop.core.health.clocks import ScanTimes
from gpu_backstop.core.health.observation import observe
from gpu_backstop.core.health.records import Identity, Quarantine
from gpu_backstop.core.policy import Finding
from tests.lambdas.core.builders import at, changed, degraded, instance, instance_id, machine, minutes, policy, watch

DOWN, WELL, BLIND = machine(), machine(ready="True"), None
NO_NODE = changed(DOWN, node=None)


def failed(*spells, until, **options):
    return watch(*spells, until=until, **options).failed_for(at(until)) / minutes(1)


def well(since):
    return machine(ready="True", since=since)


def test_a_change_from_false_to_unknown_does_not_restart_the_clock():
    record = watch((0, machine(ready="False")), (25, machine(since=25)), until=45)
    assert (record.failed_for(at(45)), record.clock.unbroken(at(45))) == (minutes(45), minutes(45))


def test_flaps_add_up_but_break_the_spell():
    record = watch((0, DOWN), (6, well(6)), (7, machine(since=7)), until=12)
    assert (record.failed_for(at(12)), record.clock.unbroken(at(12))) == (minutes(11), minutes(5))


@pytest.mark.parametrize(("well_for", "expected"), [(9, 25), (10, 5)])
def test_ten_healthy_minutes_clear_the_clock_and_nine_do_not(well_for, expected):
    again = 20 + well_for
    assert failed((0, DOWN), (20, well(20)), (again, machine(since=again)), until=again + 5) == expected


def test_a_recovered_node_is_forgotten():
    assert watch((0, DOWN), (20, well(20)), until=29).fault is None
    assert watch((0, DOWN), (20, well(20)), until=30) is None


def test_recovery_clears_one_finding_whatever_else_is_wrong():
    assert failed((0, DOWN), (40, degraded(since=40)), (50, machine(since=50)), until=51) == 1


def test_a_spell_starts_at_the_transition_between_two_probes():
    assert failed((1, machine(since=0.5)), until=1) == 0.5


@pytest.mark.parametrize("skew", [-600, 600])
def test_a_kubelets_clock_that_is_hours_off_neither_adds_time_nor_loses_any(skew):
    skewed = machine(ready="False", since=skew)
    assert failed((0, skewed), until=0) == 0
    assert failed((0, skewed), (10, BLIND), (40, skewed), until=45) == 45
    assert failed((0, WELL), (10, BLIND), (40, skewed), until=45) == 5


def test_a_transition_in_the_future_counts_from_now():
    assert failed((0, machine(since=600)), until=10) == 10


def test_a_fault_with_no_time_counts_from_when_we_saw_it():
    assert failed((0, machine(ready="True", gpus=(8, 0))), until=10) == 10


def test_a_spell_starts_no_earlier_than_the_instance():
    newborn = changed(machine(since=-600), instance=instance(launched=-0.5))
    assert failed((0, newborn), until=0) == 0.5


def test_clocks_start_at_the_first_probe_ever():
    assert observe(DOWN, None, None, ScanTimes(at(600), None), policy()).failed_for(at(645)) == minutes(45)


def test_a_node_that_stayed_down_through_our_blindness_keeps_its_time():
    assert failed((0, DOWN), (20, BLIND), (70, DOWN), until=70) == 70


@pytest.mark.parametrize(("blind_for", "kept"), [(1, 19), (8, 19), (10, 0), (50, 0)])
def test_a_node_that_changed_unseen_keeps_its_earlier_time_only_if_it_cannot_have_recovered(blind_for, kept):
    back = 20 + blind_for
    assert failed((0, DOWN), (20, BLIND), (back, machine(since=back - 0.5)), until=back) == kept + 0.5
    assert failed((0, DOWN), (20, BLIND), (back, NO_NODE), until=back) == kept
    assert failed((0, DOWN), (20, BLIND), (back, machine(uid="new")), until=back) == kept


def test_a_node_that_failed_during_our_blindness_counts_from_its_transition():
    assert failed((0, WELL), (20, BLIND), (70, machine(since=30)), until=70) == 40


def test_a_node_that_recovered_during_our_blindness_is_not_charged_for_it():
    assert failed((0, DOWN), (20, BLIND), (25, well(24)), (26, machine(since=26)), until=26) == 19
    assert watch((0, DOWN), (20, BLIND), (70, well(69)), until=70) is None


def test_a_long_gap_drops_the_time_of_a_node_that_was_last_seen_well():
    assert failed((0, DOWN), (20, well(20)), (21, BLIND), (70, machine(since=22)), until=70) == 48


def test_a_probe_that_is_run_twice_after_a_gap_counts_nothing_twice():
    before, times = watch((0, DOWN), until=19), ScanTimes(at(70), at(19))
    once = observe(machine(since=60), before, None, times, policy())
    assert observe(machine(since=60), once, None, times, policy()) == once


def test_a_steady_failure_does_not_change_its_record():
    assert watch((0, DOWN), until=1) == watch((0, DOWN), until=44)


def test_the_clock_survives_a_node_object_that_is_deleted_and_comes_back():
    assert watch((0, DOWN), (10, NO_NODE), until=15).finding == "down"
    assert failed((0, DOWN), (10, NO_NODE), (20, machine(since=20, uid="new")), until=45) == 45


def test_a_healthy_node_whose_object_vanishes_is_unjoined_from_then():
    record = watch((0, WELL), (10, NO_NODE), until=15)
    assert (record.finding, record.failed_for(at(15))) == ("unjoined", minutes(5))


def test_an_instance_that_never_joins_counts_from_its_launch():
    stray = Machine(
        instance_id(1), instance=instance(launched=0.5, hostname="ip-10-0-0-1", tags={"karpenter.sh/nodepool": "gpu"})
    )
    record = watch((1, stray), until=10)
    assert (record.identity.name, record.identity.kind, record.identity.pool) == ("ip-10-0-0-1", "karpenter", "gpu")
    assert record.failed_for(at(10)) == minutes(9.5)


def test_a_vanished_node_stays_down_while_ec2_cannot_be_asked():
    assert failed((0, DOWN), (10, Machine(instance_id(1))), until=45) == 45


def test_a_vanished_node_that_never_had_an_instance_is_not_failed():
    fargate = Machine("uid-1", machine(instance_id=None).node)
    assert watch((0, fargate), (10, Machine("uid-1")), until=10).fault is None


@pytest.mark.parametrize("state", [InstanceState.SHUTTING_DOWN, InstanceState.GONE])
def test_an_instance_that_is_going_is_not_failed(state):
    assert watch((0, DOWN), (10, changed(DOWN, instance=instance(state=state))), until=10) is None


def test_a_stopped_instance_with_no_node_is_not_failed():
    assert (
        watch((0, DOWN), (10, changed(NO_NODE, instance=instance(state=InstanceState.STOPPED))), until=10).fault is None
    )


def test_a_stopped_instance_stays_stopped_while_ec2_cannot_be_asked():
    stopped = changed(DOWN, instance=instance(state=InstanceState.STOPPED))
    assert watch((0, stopped), (10, changed(DOWN, instance=None)), until=11).stopped


@pytest.mark.parametrize("seen_stopped", [True, False])
def test_starting_a_stopped_instance_clears_its_clock(seen_stopped):
    between = changed(DOWN, instance=instance(state=InstanceState.STOPPED)) if seen_stopped else DOWN
    assert failed((0, DOWN), (30, between), (40, changed(DOWN, instance=instance(launched=40))), until=45) == 5


def test_a_quarantine_keeps_a_node_degraded_after_the_agent_forgets():
    quarantine = Quarantine(Identity(instance_id(1)), at(0), "Xid 79")
    record = watch((0, degraded()), (15, WELL), until=45, quarantine=quarantine)
    assert (record.finding, record.fault.evidence, record.failed_for(at(45))) == ("degraded", "Xid 79", minutes(45))
    assert set(watch((0, DOWN), until=1, quarantine=quarantine).clocks) == {Finding.DOWN}


def newborn(ready, since=0, state=InstanceState.RUNNING):
    return changed(machine(ready=ready, since=since), instance=instance(launched=0, state=state))


GONE = newborn("False", state=InstanceState.GONE)


def test_an_instance_that_goes_without_ever_having_worked_is_remembered_for_three_hours():
    assert watch((0, newborn("False")), (30, GONE), until=180).loss
    assert watch((0, newborn("False")), (30, GONE), (31, Machine(instance_id(1))), until=40).loss
    assert watch((0, newborn("False")), (30, GONE), until=181) is None


@pytest.mark.parametrize(("fails_at", "lost"), [(12, True), (14, False)])
def test_an_instance_that_was_healthy_for_recovery_is_no_churn(fails_at, lost):
    spells = (0, newborn("False")), (3, newborn("True", 3)), (fails_at, newborn("False", fails_at)), (50, GONE)
    assert bool(watch(*spells, until=50)) is lost


def test_a_young_instance_that_goes_while_healthy_is_no_churn():
    assert watch((0, newborn("False")), (3, newborn("True", 3)), (6, GONE), until=6) is None


def test_an_instance_that_ec2_had_not_heard_of_yet_comes_back_to_life():
    record = watch((0, newborn("False")), (1, GONE), (2, newborn("False")), until=2)
    assert (record.loss, record.finding) == (None, "down")


def test_a_cpu_instance_whose_unreadable_node_is_deleted_does_not_become_unjoined():
    cpu = instance(type="m6i.large")
    unreadable = changed(machine(ready=None, legible=False), instance=cpu)
    assert watch((0, unreadable), (5, Machine(instance_id(1), instance=cpu)), until=5) is None
    assert watch((0, changed(unreadable, instance=instance())), (5, NO_NODE), until=5).finding == "unjoined"


def look(seen, before, now, last, **settings):
    return observe(seen, before, None, ScanTimes(at(now), None if last is None else at(last)), policy(**settings))


def test_a_probe_that_is_a_little_late_is_no_gap_in_sight():
    assert not ScanTimes(at(110 / 60), at(0)).had_gap
    assert ScanTimes(at(111 / 60), at(0)).had_gap


def test_a_first_probe_that_died_after_writing_its_records_is_carried_on():
    assert look(DOWN, look(DOWN, None, 0, None), 5, None).failed_for(at(5)) == minutes(5)


def test_a_gap_does_not_break_a_spell_that_lasted_through_it():
    assert watch((0, DOWN), (20, BLIND), (70, DOWN), until=70).clock.unbroken(at(70)) == minutes(70)


@pytest.mark.parametrize("seen", [machine(ready="True", since=-99, gpus=(8, 0)), NO_NODE], ids=["no-gpu", "unjoined"])
def test_a_fault_with_no_transition_time_cannot_show_that_it_lasted_through_a_gap(seen):
    assert failed((0, seen), (20, BLIND), (25, seen), until=25) == 19
    assert failed((0, seen), (20, BLIND), (70, seen), until=70) == 0


def test_a_gap_does_not_restart_a_recovery():
    assert watch((0, DOWN), (20, well(20)), (25, BLIND), (30, well(20)), until=30) is None


def test_a_recovering_clock_stands_still():
    record = watch((0, DOWN), (20, well(20)), until=29)
    assert (record.clocks[Finding.DOWN].elapsed(at(29)), record.failed_for(at(29))) == (minutes(20), minutes(0))


def test_an_instance_launched_at_the_very_moment_of_the_last_probe_counts_from_then():
    assert failed((1, Machine(instance_id(1), instance=instance(launched=0))), until=1) == 1


def test_an_unjoined_instance_stays_so_while_ec2_cannot_be_asked():
    assert failed((0, NO_NODE), (10, Machine(instance_id(1))), until=20) == 20


def test_a_clock_runs_on_while_its_instance_is_stopped():
    assert failed((0, DOWN), (10, changed(DOWN, instance=instance(state=InstanceState.STOPPED))), until=45) == 45


def test_a_start_clears_the_clock_even_if_ec2_is_slow_to_show_the_new_launch_time():
    assert failed((0, changed(DOWN, instance=instance(state=InstanceState.STOPPED))), (40, DOWN), until=45) == 5


def test_a_machine_of_unknown_age_keeps_its_clock_and_is_no_churn():
    ageless = changed(machine(created=None), instance=None)
    undated = changed(ageless, instance=changed(instance(), launched=None))
    assert failed((0, ageless), (5, DOWN), (10, undated), until=45) == 45
    assert watch((0, DOWN), (10, undated), until=10).identity.started == instance().launched
    assert watch((0, ageless), (30, GONE), until=30) is None


def test_what_ec2_said_is_remembered_while_it_cannot_be_asked():
    bare = changed(machine(pool="", type="", zone=""), claim=None)
    tags = {"karpenter.sh/nodepool": "gpu"}
    full = changed(bare, instance=instance(launched=-5, type="p5.48xlarge", tags=tags, spot=True, reserved=True))
    known = watch((0, full), until=0).identity
    assert (known.instance_type, known.pool, known.zone) == ("p5.48xlarge", "gpu", "us-east-1a")
    assert watch((0, full), (1, changed(bare, instance=None)), until=1).identity == known


def test_without_ec2_the_node_says_whether_it_is_spot():
    spot = changed(machine(labels={"karpenter.sh/capacity-type": "spot"}), instance=None)
    assert watch((0, spot), until=0).identity.spot


def test_the_nodeclaims_name_is_kept_from_whichever_object_gave_it():
    unclaimed = changed(DOWN, claim=None)
    assert watch((0, DOWN), (1, unclaimed), until=1).identity.claim_name == "claim-1"
    assert watch((0, changed(machine(claim_name="owner"), claim=None)), until=0).identity.claim_name == "owner"


def test_an_instance_with_no_hostname_goes_by_its_id():
    assert watch((0, NO_NODE), until=0).identity.name == instance_id(1)


def test_with_every_node_in_scope_a_suspect_cpu_node_that_vanishes_is_unjoined():
    suspect = changed(degraded(reason="DCGMError"), instance=instance(type="m6i.large"))
    assert watch((0, suspect), until=5).finding == "suspect"
    assert (
        watch((0, suspect), (5, changed(suspect, node=None)), until=5, settings=policy(scope="all")).finding
        == "unjoined"
    )


def test_a_healthy_node_is_remembered_only_for_a_hold_that_could_matter():
    held, risky = machine(ready="True", annotations={"gpu-backstop/hold-until": "x"}), {"remove": ["down", "degraded"]}
    assert look(held, None, 0, -1, **risky).holds
    assert look(held, None, 0, -1).holds
    assert look(WELL, None, 0, -1, **risky) is None
    fargate = Machine("uid-1", changed(held.node, instance_id=None))
    assert look(Machine("uid-1"), look(fargate, None, 0, -1, **risky), 1, 0, **risky) is None


def test_a_held_machine_that_loses_its_node_is_still_held_after_a_stop_and_a_start():
    held = machine(ready="True", annotations={"gpu-backstop/hold-until": "x"})
    spells = (0, held), (5, changed(NO_NODE, instance=instance(state=InstanceState.STOPPED))), (60, NO_NODE)
    assert watch(*spells, until=61, settings=policy(remove=["unjoined"])).is_held(at(61))


def test_a_held_newborn_that_was_healthy_for_recovery_is_no_churn():
    def held(ready, since=0, state=InstanceState.RUNNING):
        seen = newborn(ready, since, state)
        return changed(seen, node=changed(seen.node, annotations={"gpu-backstop/hold-until": "x"}))

    spells = (0, held("False")), (3, held("True", 3)), (20, held("False", 20)), (50, GONE)
    assert watch(*spells, until=50, settings=policy(remove=["unjoined"])) is None


@pytest.mark.parametrize(("fails_at", "lost"), [(9, True), (10, False)])
def test_an_instance_that_was_ready_at_once_has_worked_after_ten_minutes(fails_at, lost):
    assert bool(watch((0, newborn("True")), (fails_at, newborn("False", fails_at)), (50, GONE), until=50)) is lost


def test_a_loss_is_remembered_with_nothing_but_its_identity():
    record = watch((0, newborn("False")), (30, GONE), until=30)
    assert (record.fault, record.stopped, record.quarantined, record.never_well) == (None, False, False, False)


def test_an_instance_that_came_back_to_life_can_be_lost_again():
    assert watch((0, newborn("False")), (1, GONE), (2, newborn("False")), (30, GONE), until=30).loss


def test_a_healthy_node_that_is_remembered_for_its_hold_has_been_well():
    held = machine(ready="True", annotations={"gpu-backstop/hold-until": "x"})
    assert not look(held, None, 0, -1, remove=["unjoined"]).never_well


def test_a_node_that_vanished_in_a_long_gap_is_not_known_to_have_been_down():
    assert watch((0, DOWN), (20, BLIND), (25, NO_NODE), until=25).finding == "down"
    assert watch((0, DOWN), (20, BLIND), (70, NO_NODE), until=70).finding == "unjoined"
    assert watch((0, DOWN), (10, NO_NODE), (20, BLIND), (70, NO_NODE), until=70).finding == "down"


@pytest.mark.parametrize(("heartbeat", "expected"), [(176, 120), (60, 0)])
def test_a_slow_kubelet_is_found_out_by_its_heartbeat_though_its_time_lies_within_the_gap(heartbeat, expected):
    seen = machine(ready="False", since=60, heartbeat=at(heartbeat))
    assert failed((0, WELL), (1, BLIND), (180, seen), until=180) == expected
