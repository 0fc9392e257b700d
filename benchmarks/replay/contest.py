"""Every design through the same episodes, and the sweeps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from benchmarks.replay.assumed import CHECKPOINT_LENGTHS, MENDED_AFTER
from benchmarks.replay.cluster import Unknowns
from benchmarks.replay.designs import Designs, Entrant
from benchmarks.replay.episodes import KARPENTER_DEAD, LOOPS, Kind
from benchmarks.replay.model import Episode
from benchmarks.replay.play import Design, Score, play, total
from benchmarks.replay.targets import Scores, ratio

SHARES = (0, 0.25, 0.5, 0.75, 1)


@dataclass(frozen=True, slots=True)
class Outcome:
    scores: Scores
    by_time_to_mend: Mapping[Kind, Mapping[int, float]]  # billed on the recommended settings, over the count alarm's
    by_checkpoint: Mapping[int, Score]  # partitions; this and the rest are on the defaults
    by_power_metric: Mapping[float, Score]  # partitions
    by_busy_when_silent: Mapping[float, Score]  # storms
    by_reboot_cure: Mapping[float, Score]  # storms, with `action: reboot`


def contest(episodes: Mapping[Kind, Sequence[Episode]], designs: Designs) -> Outcome:
    play_once = cache(play)
    defaults, storms = designs.entrants[Entrant.DEFAULTS], episodes[Kind.STORM]

    def score(some: Iterable[Episode], design: Design, **unknowns: float) -> Score:
        return total(play_once(episode, design, Unknowns(**unknowns)) for episode in some)

    def billed_ratio(kind: Kind, mended_at: int) -> float:
        some = [episode for episode in episodes[kind] if episode.mended_at == mended_at]
        ours, alarm = (score(some, designs.entrants[who]) for who in (Entrant.RECOMMENDED, Entrant.COUNT_ALARM))
        return ratio(ours.billed_minutes, alarm.billed_minutes)

    def with_checkpoints_of(minutes: int) -> list[Episode]:
        some = episodes[Kind.PARTITION_CHECKPOINTS]
        return [episode for episode in some if episode.checkpoints and episode.checkpoints.minutes == minutes]

    return Outcome(
        scores={
            kind: {entrant: score(some, design) for entrant, design in designs.entrants.items()}
            for kind, some in episodes.items()
        },
        by_time_to_mend={kind: {at: billed_ratio(kind, at) for at in MENDED_AFTER} for kind in LOOPS + KARPENTER_DEAD},
        by_checkpoint={minutes: score(with_checkpoints_of(minutes), defaults) for minutes in CHECKPOINT_LENGTHS},
        by_power_metric={share: score(episodes[Kind.PARTITION], defaults, has_power_metric=share) for share in SHARES},
        by_busy_when_silent={share: score(storms, defaults, busy_when_silent=share) for share in SHARES},
        by_reboot_cure={share: score(storms, designs.rebooting, cured_by_reboot=share) for share in SHARES},
    )
