"""The failures that the trace cannot hold. Times are minutes.

Each kind's episodes were fixed before its first run, so that none is tuned to a result.
"""

from dataclasses import replace
from itertools import product
from random import Random

from benchmarks.replay.model import LONGEST_FAULT, POOL_SIZE, BadAmi, Checkpoints, Episode
from benchmarks.replay.trace import DAY, HOUR, Fault, Symptom

MENDED_AFTER = (2 * HOUR, 8 * HOUR, DAY)  # a bad AMI, or a dead Karpenter
BAD_AMI_NODES = (2, 8)  # under and over the 20% at which Karpenter's repair stops
BLOCKS_REPAIR = 5  # the fewest nodes that do
STORM_LENGTHS = (20, 40, 3 * HOUR, 12 * HOUR)
SUDDEN = (10, 10, 10)  # a storm of each length begins within each of these
STAGGERED = (30, HOUR, 2 * HOUR)
PARTITION_NODES = (1, 8, 16)
SHORT_PARTITIONS = (20, 40, HOUR, 2 * HOUR, 6 * HOUR)
LONG_PARTITIONS = (12 * HOUR,)  # it outlasts the default `spare_working`
CHECKPOINT_LENGTHS = (2, 5, 10, 15)
CHECKPOINT_EVERY = (30, HOUR)  # from, to
BLIP_EPISODES = 12  # for each reason why repair leaves the dead nodes
BLIPPING_NODES = 8
BLIPS_BEGIN_WITHIN = 90
BLIP_LENGTH = (2, 25)  # from, to: too short for Karpenter's repair
ROLLING_REBOOTS = ((10, 15), (15, 5), (50, 10))  # how long each node is down, and how soon the next one follows


def storms(seed: int, onsets: tuple[int, ...], nodes: int = POOL_SIZE // 2) -> list[Episode]:
    chance = Random(f"storms {seed}")

    def fault(place: int, onset: int, length: int) -> Fault:
        start = chance.randrange(onset)
        return Fault(start, start + chance.randint(length // 2, length * 3 // 2), place, Symptom.SILENT)

    return [
        Episode(tuple(fault(place, onset, length) for place in range(nodes)))
        for onset, length in product(onsets, STORM_LENGTHS)
    ]


def bad_amis(*, registers: bool) -> list[Episode]:
    return [Episode(bad_ami=BadAmi(nodes, registers, at)) for nodes, at in product(BAD_AMI_NODES, MENDED_AFTER)]


def with_karpenter_dead(symptom: Symptom) -> list[Episode]:
    return [Episode((Fault(0, at + LONGEST_FAULT, 0, symptom),), karpenter_back_at=at) for at in MENDED_AFTER]


def partitions(lengths: tuple[int, ...]) -> list[Episode]:
    return [
        Episode(tuple(Fault(0, length, place, Symptom.PARTITION) for place in range(nodes)))
        for nodes, length in product(PARTITION_NODES, lengths)
    ]


def partitions_with_checkpoints(seed: int) -> list[Episode]:
    chance = Random(f"checkpoints {seed}")

    def checkpoints(minutes: int) -> Checkpoints:
        every = chance.randint(*CHECKPOINT_EVERY)
        return Checkpoints(chance.randrange(every), every, minutes)

    return [
        replace(episode, checkpoints=checkpoints(minutes))
        for minutes, episode in product(CHECKPOINT_LENGTHS, partitions(SHORT_PARTITIONS))
    ]


def blips(seed: int, *, in_another_pool: bool) -> list[Episode]:
    """Some nodes die and are not repaired. Meanwhile sound ones go silent for a while, and half of those are idle."""
    chance = Random(f"blips {seed}")
    first = POOL_SIZE if in_another_pool else BLOCKS_REPAIR
    neighbours = range(first, first + BLIPPING_NODES)

    def blip(place: int) -> Fault:
        start = chance.randrange(BLIPS_BEGIN_WITHIN)
        return Fault(start, start + chance.randint(*BLIP_LENGTH), place, Symptom.PARTITION)

    return [
        Episode(
            (*(Fault(0, LONGEST_FAULT, place, Symptom.SILENT) for place in range(dead)), *map(blip, neighbours)),
            repair=repair,
            idle=frozenset(neighbours[::2]),
        )
        for dead, repair in ((BLOCKS_REPAIR, True), (1, False)) * BLIP_EPISODES
    ]


def planned_reboots() -> list[Episode]:
    return [
        Episode(tuple(Fault(n * every, n * every + down, n, Symptom.PLANNED_REBOOT) for n in range(POOL_SIZE)))
        for down, every in ROLLING_REBOOTS
    ]
