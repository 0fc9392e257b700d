import pytest

from gpu_backstop.core.fleet.model import InstanceState, Machine
from gpu_backstop.core.health.blackouts import Blackout, find_blackouts, widest
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.policy import Finding
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.progress import newly_ended
from gpu_backstop.core.removal.steps import RemovalAction
from tests.lambdas.core.builders import (
    at,
    changed,
    cpu_node,
    degraded,
    instance,
    instance_id,
    ledger,
    machine,
    policy,
    removal,
    scan,
    watch,
)

WELL = [machine(number, "True") for number in range(100, 120)]


def plan(machines, now, opened=45, removals=(), **settings):
    rules, incident = policy(**settings), Incident(opened_at=at(opened), due_at=at(now))
    made = ledger(machines, now, rules, removals=removals, incident=incident)[1].plan(rules, at(now))
    return [r.identity.name for r in made.due], [r.identity.name for r in made.too_young], made.is_over


def test_nodes_down_for_five_minutes_go_with_the_overdue_one_in_any_pool():
    failed = [machine(1), machine(2, since=40, pool="other"), machine(3, since=41)]
    assert plan(failed + WELL, 45) == (["gpu-1", "other-2"], ["gpu-3"], False)


def test_only_down_nodes_go_along():
    failed = [machine(1), degraded(2, since=1), degraded(3, since=0)]
    assert plan(failed + WELL, 45, remove=["down", "degraded"]) == (["gpu-1", "gpu-3"], [], False)


def test_held_and_booting_nodes_neither_go_along_nor_keep_the_incident_open():
    held = machine(1, annotations={"karpenter.sh/do-not-repair": "true"})
    booting = changed(machine(2, "False", 41), instance=instance(2, launched=41))
    assert plan([held, booting], 60) == ([], [], True)


def test_in_a_blackout_the_others_wait_30_minutes():
    failed = [machine(1), machine(2, since=15), *(machine(number, since=16) for number in (3, 4, 5))]
    assert plan(failed, 45)[0] == ["gpu-1", "gpu-2"]


@pytest.mark.parametrize(("opened", "due"), [(46, ["gpu-1"]), (45, [])])
def test_so_they_do_once_the_incident_is_an_hour_old(opened, due):
    assert plan([machine(1, since=76), *WELL], 105, opened)[0] == due


def test_the_longer_wait_is_never_shorter_than_settle():
    assert plan([machine(1, since=196), *WELL], 200, repeat_every="1h")[0] == []


def test_a_removal_that_was_begun_is_finished_though_the_node_is_young():
    ours = [removal(RemovalAction.DELETE_CLAIM, 100)]
    assert plan([machine(1, since=95), *WELL], 115, removals=ours)[0] == ["gpu-1"]


def test_a_node_that_recovered_and_failed_again_starts_anew():
    ours = [removal(RemovalAction.DELETE_CLAIM)]
    assert plan([machine(1, since=58), *WELL], 60, removals=ours) == ([], ["gpu-1"], False)


@pytest.mark.parametrize("now_seen", [machine(1, "True"), machine(1, annotations={"gpu-backstop/hold-until": "x"})])
def test_a_removed_node_that_is_healthy_again_or_held_ends_the_incident(now_seen):
    assert plan([now_seen], 60, removals=[removal(RemovalAction.DELETE_CLAIM)]) == ([], [], True)


@pytest.mark.parametrize(("remove", "is_due"), [(["degraded"], True), (["no-gpu"], False)])
def test_a_removed_ready_node_that_lost_its_node_object_is_due_while_its_finding_is_in_remove(remove, is_due):
    drained = watch((0, degraded()), (50, changed(machine(), node=None)), until=60, settings=policy(remove="degraded"))
    today = LedgerState().plan(policy(remove=remove), at(60))
    assert today.is_due(drained, removal(RemovalAction.DELETE_CLAIM, finding=Finding.DEGRADED), at(60)) is is_due
    assert not today.is_due(drained, None, at(60))


def test_a_round_that_is_run_again_does_not_close_before_it_has_mailed_what_it_did():
    assert plan(WELL, 45, removals=[removal(RemovalAction.TERMINATE, 45)]) == ([], [], False)


@pytest.mark.parametrize(
    ("now_seen", "ended"),
    [
        (instance(state=InstanceState.SHUTTING_DOWN, stopped=at(46)), [at(46)]),
        (instance(state=InstanceState.GONE), [at(60)]),
        (instance(state=InstanceState.STOPPED), [at(60)]),
        (instance(), []),
        (None, []),
    ],
)
def test_only_ec2_can_say_that_a_removal_has_ended(now_seen, ended):
    snapshot, _ = scan([Machine(instance_id(1), instance=now_seen)], 60)
    noted = newly_ended({instance_id(1): removal(RemovalAction.TERMINATE)}, snapshot, at(60))
    assert [found.ended for found in noted.values()] == ended


def silent(count, first=1, **fields):
    return [machine(number, **fields) for number in range(first, first + count)]


def dark(machines):
    return widest(list(find_blackouts(*scan(machines, 10), (), at(10))))


def test_a_blackout_takes_80_percent_and_five_nodes():
    assert dark(silent(8) + WELL[:2]) == [Blackout("the cluster", 8, 10, at(0))]
    assert dark(silent(5)) == [Blackout("the cluster", 5, 5, at(0))]
    assert dark(silent(7) + WELL[:2]) == []
    assert dark(silent(4)) == []


def test_nodes_that_report_their_trouble_are_no_blackout():
    assert dark(silent(8, ready="False")) == []


def test_one_zone_or_one_pool_can_go_dark():
    assert dark(silent(5, zone="us-east-1b") + WELL) == [Blackout("zone us-east-1b", 5, 5, at(0))]
    assert dark(silent(5, pool="small") + WELL) == [Blackout("pool small", 5, 5, at(0))]


def test_cpu_nodes_count():
    cpus = [Machine(instance_id(number), cpu_node(number, "Unknown")) for number in (7, 8, 9)]
    assert dark(silent(2) + cpus) == [Blackout("the cluster", 5, 5, at(0))]


def test_nodes_whose_instances_are_off_do_not():
    off = [changed(machine(number), instance=instance(number, InstanceState.STOPPED)) for number in (7, 8, 9)]
    assert dark(silent(4) + off) == []
    assert dark(silent(5) + off) == [Blackout("the cluster", 5, 5, at(0))]


def test_a_stopped_instance_with_no_node_changes_no_count():
    assert dark([*silent(5), Machine(instance_id(9), instance=instance(9, InstanceState.STOPPED))]) == [
        Blackout("the cluster", 5, 5, at(0))
    ]


def test_just_under_80_percent_is_no_blackout():
    assert dark(silent(79) + WELL) == []


def test_a_hold_stops_the_removal_of_a_node_that_lost_its_node_object():
    tags = {"kubernetes.io/cluster/prod": "owned", "gpu-backstop/hold-until": "x"}
    assert plan(
        [Machine(instance_id(1), instance=instance(tags=tags))], 60, removals=[removal(RemovalAction.DELETE_CLAIM)]
    ) == (
        [],
        [],
        True,
    )


def test_taking_a_finding_out_of_remove_stops_a_removal_that_was_begun():
    assert plan([degraded(1)], 60, removals=[removal(RemovalAction.CORDON)]) == ([], [], True)


def test_a_recovering_node_is_never_due():
    recovering = watch((0, machine()), (50, machine(ready="True")), until=50)
    assert not LedgerState().plan(policy(settle="0m"), at(50)).is_due(recovering, removal(RemovalAction.CORDON), at(50))
    assert not removal(RemovalAction.DELETE_CLAIM).continues(recovering)


def test_the_time_at_which_a_removal_ended_is_kept():
    ended = {instance_id(1): changed(removal(RemovalAction.TERMINATE), ended=at(46))}
    assert (
        newly_ended(
            ended, scan([Machine(instance_id(1), instance=instance(state=InstanceState.GONE))], 200)[0], at(200)
        )
        == {}
    )
    assert newly_ended({instance_id(1): removal(RemovalAction.TERMINATE)}, scan([], 60)[0], at(60)) == {}
