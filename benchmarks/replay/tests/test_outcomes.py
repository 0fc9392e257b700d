"""Each expected figure follows from the rules on paper. An instance stops a minute after its NodeClaim's deletion."""

import pytest

from benchmarks.replay.cluster import Unknowns
from benchmarks.replay.designs import Entrant, load_designs
from benchmarks.replay.episodes import Kind
from benchmarks.replay.model import POOL_SIZE, BadAmi, Checkpoints, Episode
from benchmarks.replay.play import Score, play
from benchmarks.replay.targets import page_targets, targets
from benchmarks.replay.trace import Fault, Symptom

pytestmark = pytest.mark.slow

DESIGNS = load_designs()
ALONE, ALARM, DEFAULTS, RECOMMENDED = DESIGNS.entrants.values()


def together(nodes, symptom=Symptom.SILENT, minutes=600):
    return tuple(Fault(0, minutes, place, symptom) for place in range(nodes))


def score(design, faults=(), unknowns=None, **episode):
    return play(Episode(faults, **episode), design, unknowns or Unknowns())


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        (ALONE, Score(billed_minutes=600, lacking_minutes=600)),
        (ALARM, Score(billed_minutes=46, calls_for_action=1, mails=1, lacking_minutes=51, removed=1)),
        (DEFAULTS, Score(billed_minutes=46, mails=2, lacking_minutes=51, removed=1)),
    ],
)
def test_one_silent_node_with_repair_off(design, expected):
    assert score(design, together(1), repair=False) == expected


@pytest.mark.parametrize(
    ("symptom", "nodes", "each"),
    [(Symptom.SILENT, 4, 31), (Symptom.SILENT, 5, 600), (Symptom.BROKEN_GPU, 4, 11), (Symptom.BROKEN_GPU, 5, 600)],
)
def test_repair_stops_above_a_fifth_of_the_pool_rounded_up(symptom, nodes, each):
    assert score(ALONE, together(nodes, symptom)).billed_minutes == nodes * each


def test_repair_resumes_when_a_recovery_unblocks_it():
    assert score(ALONE, (*together(4), Fault(10, 100, 4, Symptom.SILENT))).billed_minutes == 4 * 101 + 90


def test_a_replacement_is_rid_of_the_old_fault_and_meets_the_later_ones():
    assert score(ALONE, (*together(1), Fault(100, 110, 0, Symptom.SILENT))).billed_minutes == 31 + 10


def test_with_karpenter_dead_only_a_termination_stops_the_bill():
    alarm, ours = (score(design, together(1), karpenter_back_at=80) for design in (ALARM, DEFAULTS))
    assert (alarm.billed_minutes, alarm.mails, ours.billed_minutes) == (81, 3, 60)


def test_a_broken_gpu_goes_after_its_drain_on_the_recommended_settings_and_the_alarm_never_sees_it():
    scores = (score(design, together(1, Symptom.BROKEN_GPU), repair=False) for design in (ALARM, RECOMMENDED))
    assert [one.billed_minutes for one in scores] == [600, 56]


def test_karpenter_relaunches_what_never_registers_until_the_pool_is_capped():
    alarm, ours = (score(design, bad_ami=BadAmi(3, False, 60)) for design in (ALARM, RECOMMENDED))
    assert (alarm.billed_minutes, alarm.removed, alarm.mails) == (3 * 61, 3 * 4, 0)
    assert (ours.billed_minutes, ours.removed) == (
        3 * 3 * 16,
        3 * 3,
    )  # only the second batch shows a loop
    assert ours.lacking_minutes > alarm.lacking_minutes


def test_the_count_alarm_relaunches_what_is_never_ready_where_repair_has_stopped():
    alone, alarm = (score(design, bad_ami=BadAmi(8, True, 60)) for design in (ALONE, ALARM))
    assert (alone.removed, alarm.removed, alarm.destroyed) == (8, 16, 0)


@pytest.mark.parametrize(("design", "share", "destroyed"), [(ALARM, 1, 8), (DEFAULTS, 1, 0), (DEFAULTS, 0.75, 2)])
def test_a_partition_spares_the_nodes_that_have_the_power_metric(design, share, destroyed):
    result = score(design, together(8, Symptom.PARTITION, 50), Unknowns(has_power_metric=share))
    assert (result.destroyed, result.billed_minutes) == (destroyed, 0)


def test_a_failed_node_that_draws_power_bills_for_as_long_as_it_is_spared():
    busy = Unknowns(busy_when_silent=1)
    scores = (score(design, together(1), busy, repair=False) for design in (ALARM, DEFAULTS))
    assert [one.billed_minutes for one in scores] == [46, 46 + 8 * 60]


def test_reboots_that_overlap_trip_the_count_alarm_but_not_the_backstop():
    relay = tuple(Fault(15 * n, 15 * n + 20, n, Symptom.PLANNED_REBOOT) for n in range(3))
    assert [score(one, relay, acts_on_status_checks=False).destroyed for one in (ALARM, DEFAULTS)] == [1, 0]


@pytest.mark.parametrize("design", [ALONE, DEFAULTS])
def test_karpenter_replaces_an_unmarked_node_whose_reboot_fails_the_status_check(design):
    assert score(design, together(1, Symptom.PLANNED_REBOOT, 10), repair=False).destroyed == 1


@pytest.mark.parametrize(("share", "billed", "removed"), [(1, 55, 0), (0, 76, 1)])
def test_a_reboot_keeps_the_instance_if_it_cures(share, billed, removed):
    result = score(DESIGNS.rebooting, together(1), Unknowns(cured_by_reboot=share), repair=False)
    assert (result.billed_minutes, result.removed) == (billed, removed)


@pytest.mark.parametrize(("nodes", "each"), [(1, 8), (5, 31), (8, 600)])
def test_where_pods_move_karpenter_consolidates_one_node_and_repairs_more_than_it_would(nodes, each):
    result = score(ALONE, together(nodes), pods_move=True)
    assert (result.billed_minutes, result.lacking_minutes) == (nodes * each, nodes * 10)


def test_a_node_that_returns_after_its_pods_have_moved_is_no_loss():
    result = score(ALONE, together(8, Symptom.PARTITION, 20), pods_move=True)
    assert (result.removed, result.destroyed) == (8, 0)


def test_each_pool_has_its_own_fifth():
    assert score(ALONE, (*together(5), Fault(0, 600, POOL_SIZE, Symptom.SILENT))).billed_minutes == 5 * 600 + 31


@pytest.mark.parametrize(("place", "is_idle", "destroyed"), [(1, True, 1), (1, False, 0), (POOL_SIZE, True, 0)])
def test_only_an_idle_neighbour_in_the_same_pool_goes_along(place, is_idle, destroyed):
    faults = (*together(1), Fault(38, 50, place, Symptom.PARTITION))
    idle = frozenset([place] * is_idle)
    assert [score(one, faults, repair=False, idle=idle).destroyed for one in (ALARM, DEFAULTS)] == [1, destroyed]


def test_a_node_that_was_busy_until_it_died_waits_for_the_next_round():
    faults = (*together(1), Fault(38, 600, 1, Symptom.SILENT))
    assert score(DEFAULTS, faults, repair=False).billed_minutes == 46 + (61 - 38)


@pytest.mark.parametrize(("first", "minutes", "destroyed"), [(35, 5, 0), (15, 35, 8)])
def test_a_partition_costs_its_nodes_only_if_a_dip_hides_all_their_work(first, minutes, destroyed):
    result = score(DEFAULTS, together(8, Symptom.PARTITION, 50), checkpoints=Checkpoints(first, 60, minutes))
    assert result.destroyed == destroyed


def test_a_gain_in_one_kind_hides_no_loss_in_another_and_each_target_has_its_settings():
    scores = {kind: dict.fromkeys(Entrant, Score()) | {Entrant.COUNT_ALARM: Score(100, 100)} for kind in Kind}
    scores[Kind.NEVER_READY][Entrant.RECOMMENDED] = Score(billed_minutes=31)
    scores[Kind.NEVER_REGISTERS][Entrant.DEFAULTS] = Score(billed_minutes=100)
    scores[Kind.STAGGERED][Entrant.DEFAULTS] = Score(billed_minutes=111)
    scores[Kind.PARTITION][Entrant.DEFAULTS] = Score(destroyed=10)
    scores[Kind.BLIPS_ELSEWHERE][Entrant.DEFAULTS] = Score(destroyed=11)
    missed = {kind for kind, result in targets(scores).items() if not result.met}
    assert missed == {Kind.NEVER_READY, Kind.STAGGERED, Kind.BLIPS_ELSEWHERE}


def test_a_trouble_pages_once_however_long_it_lasts_and_only_if_a_person_is_needed():
    mended = score(DEFAULTS, together(8))
    partition = score(DEFAULTS, together(16, Symptom.PARTITION, 100))
    dead = score(DEFAULTS, together(1), karpenter_back_at=100)
    assert (mended.pages, partition.pages, dead.pages) == (0, 1, 1)


def test_one_page_misses_the_target_where_nobody_is_needed_and_three_do_anywhere():
    scores = {kind: dict.fromkeys(Entrant, Score()) for kind in Kind}
    for kind, pages in {Kind.STORM: 1, Kind.PARTITION: 2, Kind.NEVER_READY: 3, Kind.BROKEN_GPU_NO_REPAIR: 1}.items():
        scores[kind][Entrant.DEFAULTS] = Score(most_pages=pages)
    assert {kind for kind, result in page_targets(scores).items() if not result.met} == {Kind.STORM, Kind.NEVER_READY}
