import pytest

from gpu_backstop.core.fleet.model import InstanceState, Machine
from gpu_backstop.core.health.observation import holds_of
from gpu_backstop.core.removal.eligibility import (
    NEVER,
    is_overdue,
    longest_failure,
    needs_quarantine,
    overdue_at,
    spare_reasons,
)
from tests.lambdas.core.builders import (
    at,
    changed,
    claim,
    condition,
    degraded,
    instance,
    instance_id,
    machine,
    minutes,
    policy,
    watch,
)

DOWN = machine()
HOLD = "gpu-backstop/hold-until"
OURS = {"kubernetes.io/cluster/prod": "owned"}


def first_overdue(*spells, **settings):
    """The first minute at which the node is overdue, which `overdue_at` must have foreseen."""
    rules, last_change = policy(**settings), spells[-1][0]
    record = watch(*spells, until=last_change, settings=rules)
    found = next((minute for minute in range(last_change, 200) if is_overdue(record, rules, at(minute))), None)
    assert overdue_at(record, rules) == (NEVER if found is None else at(found))
    return found


def test_a_node_is_overdue_at_45_minutes_and_not_at_44():
    assert first_overdue((0, DOWN)) == 45


def test_earlier_spells_bring_it_forward():
    assert first_overdue((0, DOWN), (20, machine(ready="True")), (25, machine(since=25))) == 50


def test_a_node_that_is_healthy_now_is_not_overdue_whatever_its_clock_says():
    assert first_overdue((0, DOWN), (60, machine(ready="True"))) is None


def test_a_booting_node_waits_out_its_grace():
    assert first_overdue((0, changed(DOWN, instance=instance(launched=0))), alert_after="10m") == 20


def test_without_ec2_a_nodes_age_is_its_objects():
    assert first_overdue((0, changed(machine(created=at(0)), instance=None)), alert_after="10m") == 20


@pytest.mark.parametrize(("remove", "expected"), [(["down"], None), (["down", "degraded"], 45), ([], None)])
def test_only_the_findings_in_remove_cost_a_node(remove, expected):
    assert first_overdue((0, degraded()), remove=remove) == expected


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({HOLD: "2026-12-09T03:44:00Z"}, 90),
        ({HOLD: "2026-12-09T05:44:00+02:00"}, 90),
        ({HOLD: " 2026-12-09t03:44:00z "}, 90),
        ({HOLD: "2026-12-01T00:00:00Z"}, 45),
        ({HOLD: "2026-12-01T00:00:00"}, None),
        ({HOLD: "2026-13-01T00:00:00Z"}, None),
        ({HOLD: "9999-12-31T23:59:59-12:00"}, None),
        ({HOLD: "tomorrow"}, None),
        ({HOLD: ""}, None),
        ({"karpenter.sh/do-not-repair": "true"}, None),
        ({"karpenter.sh/do-not-repair": "yes"}, None),
        ({"karpenter.sh/do-not-repair": "False"}, 45),
        ({"karpenter.sh/do-not-disrupt": "true"}, 45),
    ],
)
def test_an_annotation_holds_until_its_time_and_for_ever_if_unreadable(annotations, expected):
    assert first_overdue((0, machine(annotations=annotations))) == expected


TAGGED = changed(DOWN, instance=instance(tags={**OURS, HOLD: "2026-12-09T03:44:00Z"}))


def test_an_ec2_tag_holds_even_while_ec2_cannot_be_asked():
    assert first_overdue((0, TAGGED)) == 90
    assert first_overdue((0, TAGGED), (1, changed(DOWN, instance=None))) == 90


def test_a_hold_that_is_taken_away_ends():
    assert first_overdue((0, TAGGED), (1, DOWN)) == 45
    assert first_overdue((0, machine(annotations={HOLD: "x"})), (1, DOWN)) == 45


def test_a_hold_outlives_the_node_object():
    assert first_overdue((0, machine(annotations={HOLD: "x"})), (1, changed(DOWN, node=None))) is None


def test_the_hold_of_a_healthy_node_outlives_its_object_too():
    held, gone = machine(ready="True", annotations={HOLD: "x"}), changed(DOWN, node=None)
    assert first_overdue((0, held), (30, gone), remove=["unjoined"]) is None
    assert first_overdue((0, machine(ready="True")), (30, gone), remove=["unjoined"]) == 75


def test_an_instance_with_no_node_is_excluded_by_its_nodeclaims_labels():
    stray = Machine(instance_id(1), None, claim(labels={"team": "research"}), instance())
    assert first_overdue((0, stray), remove=["unjoined"], exclude=["team=research"]) is None


@pytest.mark.parametrize(("exclude", "expected"), [(["team=a", "team=research"], None), (["team=research,tier"], 45)])
def test_any_selector_that_matches_whole_excludes(exclude, expected):
    assert first_overdue((0, machine(labels={"team": "research"})), exclude=exclude) == expected


@pytest.mark.parametrize(
    ("status", "since", "expected"), [("True", 38, 68), ("True", None, 68), ("True", 900, 68), ("False", 38, 45)]
)
def test_a_reboot_by_karpenter_protects_for_30_minutes(status, since, expected):
    rebooting = changed(DOWN, claim=claim(conditions={"Rebooting": condition(status, since)}))
    assert first_overdue((0, DOWN), (38, rebooting), (40, rebooting)) == expected


@pytest.mark.parametrize(
    ("spared", "reason"),
    [
        (changed(DOWN, instance=instance(state=InstanceState.STOPPED)), "stopped"),
        (machine(labels={"sagemaker.amazonaws.com/node-health-status": "x"}), "not-ec2"),
        (machine(labels={"eks.amazonaws.com/compute-type": "hybrid"}), "not-ec2"),
        (machine(labels={"eks.amazonaws.com/compute-type": "fargate"}), "not-ec2"),
        (Machine("uid-1", machine(instance_id=None).node), "unidentified"),
    ],
)
def test_some_nodes_are_never_removable(spared, reason):
    assert first_overdue((0, spared)) is None
    assert spare_reasons(watch((0, spared), until=0), policy(), at(0)) == {reason}


def test_the_alarm_watches_only_removable_nodes():
    held, young = watch((0, machine(annotations={HOLD: "x"})), until=50), watch((40, machine(since=40)), until=50)
    assert longest_failure([held, young], policy(), at(50)) == minutes(10)
    assert longest_failure([held], policy(), at(50)) == minutes(0)


@pytest.mark.parametrize(
    ("seen", "quarantined", "expected"),
    [
        (degraded(), False, True),
        (changed(degraded(), instance=instance(launched=0)), False, True),
        (changed(degraded(), instance=None), False, True),
        (changed(degraded(), node=changed(degraded().node, cordoned=True)), False, True),
        (changed(degraded(), node=changed(degraded().node, cordoned=True)), True, False),
        (degraded(), True, True),
        (degraded(reason="DCGMError"), False, False),
        (DOWN, False, False),
        (changed(degraded(), node=changed(degraded().node, annotations={HOLD: "x"})), False, False),
        (changed(degraded(), node=changed(degraded().node, deleting=True)), False, False),
        (changed(degraded(), instance=instance(tags={"kubernetes.io/cluster/other": "owned"})), False, False),
    ],
)
def test_which_nodes_need_a_quarantine(seen, quarantined, expected):
    record = changed(watch((0, seen), until=0), quarantined=quarantined)
    assert needs_quarantine(seen, record, policy(quarantine=True), at(0)) is expected


def test_the_alarm_watches_the_longest_of_them():
    records = [watch((since, machine(since=since)), until=50) for since in (40, 10)]
    assert longest_failure(records, policy(), at(50)) == minutes(40)


def test_a_machine_of_unknown_age_is_not_booting():
    assert first_overdue((0, changed(machine(created=None), instance=None))) == 45


def test_one_hold_is_enough_though_another_has_run_out():
    record = watch((0, changed(TAGGED, node=changed(DOWN.node, annotations={HOLD: "2026-12-01T00:00:00Z"}))), until=0)
    assert record.is_held(at(89))
    assert not record.is_held(at(90))


def test_a_hold_outlives_a_node_that_can_no_longer_be_read():
    assert watch((0, machine(annotations={HOLD: "x"})), (1, machine(legible=False)), until=1).holds


def test_a_reboot_with_no_time_that_is_there_at_first_sight_counts_from_then():
    rebooting = changed(machine(since=38), claim=claim(conditions={"Rebooting": condition("True", None)}))
    assert first_overdue((38, rebooting), alert_after="5m") == 68


def test_a_node_that_vanished_before_its_cordon_needs_none():
    assert not needs_quarantine(changed(degraded(), node=None), watch((0, degraded()), until=0), policy(), at(0))


@pytest.mark.parametrize("annotations", [{HOLD: "x"}, {"karpenter.sh/do-not-repair": "true"}])
@pytest.mark.parametrize("between", [changed(DOWN, node=None), None])
def test_a_hold_stands_when_the_node_registers_again_without_it(annotations, between):
    spells = (0, machine(annotations=annotations)), (10, between), (11, machine(uid="new")), (30, machine(uid="new"))
    assert first_overdue(*spells) is None


def test_the_new_nodes_own_annotation_replaces_it():
    again = machine(uid="new", annotations={HOLD: "2026-12-09T03:44:00Z"})
    assert first_overdue((0, machine(annotations={HOLD: "x"})), (10, again)) == 90


def test_it_ends_once_the_node_has_recovered():
    spells = (
        (0, machine(annotations={HOLD: "x"})),
        (10, machine(ready="True", uid="new")),
        (30, machine(since=30, uid="new")),
    )
    assert first_overdue(*spells, remove=["down", "degraded"]) == 75


def test_a_vanished_node_stays_excluded_for_as_long_as_its_selector_is_in_the_settings():
    excluded = watch((0, machine(labels={"team": "a"})), until=0, settings=policy(exclude=["team=a"]))
    assert holds_of(changed(DOWN, node=None), excluded, policy(exclude=["team=a"]), at(1))
    assert not holds_of(changed(DOWN, node=None), excluded, policy(), at(1))
