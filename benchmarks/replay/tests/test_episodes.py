from dataclasses import replace

from benchmarks.replay.episodes import BLIPS, SILENT_IN_THE_TRACE, STORMS, Kind, episodes
from benchmarks.replay.model import POOL_SIZE, Episode
from benchmarks.replay.trace import DAY, HOUR, Fault, Symptom


def silent(start, end, server=0):
    return Fault(start, end, server, Symptom.SILENT)


def test_a_fault_that_soon_returns_shares_an_episode_and_a_later_one_does_not():
    trace = [silent(1000, 1010, 7), silent(1070, 1080, 7), silent(1141, 1150, 7)]
    assert episodes(trace, seed=0)[Kind.SILENT] == [Episode((silent(0, 10), silent(70, 80))), Episode((silent(0, 9),))]


def test_a_long_fault_is_cut_and_one_with_no_length_or_no_symptom_is_left_out():
    broken = Fault(0, 9 * DAY, 0, Symptom.BROKEN_GPU)
    found = episodes([broken, silent(5, 5), Fault(9, 90, 1)], seed=0)
    assert found[Kind.BROKEN_GPU_NO_REPAIR] == [Episode((replace(broken, end=8 * HOUR),), repair=False)]
    assert found[Kind.SILENT] == []


def test_every_server_gets_one_place_in_one_pool():
    found = episodes([silent(0, 10, server) for server in range(400)], seed=0)[Kind.SILENT]
    assert [[fault.server for fault in episode.faults] for episode in found] == [list(range(16))] * 25


def test_the_seed_alone_decides_what_is_random():
    trace = [silent(server, 500, server) for server in range(400)]
    first, again, other = (episodes(trace, seed) for seed in (1, 1, 2))
    assert first == again
    random = {*SILENT_IN_THE_TRACE, *STORMS, *BLIPS, Kind.PARTITION_CHECKPOINTS}
    assert {kind for kind in Kind if first[kind] != other[kind]} == random


def test_the_two_rows_of_blips_differ_only_in_the_pool():
    found = episodes([], seed=0)
    for elsewhere, next_door in zip(found[Kind.BLIPS_ELSEWHERE], found[Kind.BLIPS_NEXT_DOOR], strict=True):
        assert [replace(f, server=0) for f in elsewhere.faults] == [replace(f, server=0) for f in next_door.faults]
        assert all((f.server >= POOL_SIZE) == (f.symptom is Symptom.PARTITION) for f in elsewhere.faults)
        assert next_door.places == POOL_SIZE
