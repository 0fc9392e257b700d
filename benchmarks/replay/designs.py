"""Who takes part."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from benchmarks.replay.cluster import CLUSTER
from benchmarks.replay.play import Design
from gpu_backstop_config.settings_file import load_policy

RECOMMENDED = Path(__file__).parents[2] / "examples/recommended.yaml"


class Entrant(StrEnum):
    KARPENTER = "Karpenter alone"
    COUNT_ALARM = "Count alarm"
    DEFAULTS = "gpu-backstop, defaults"
    RECOMMENDED = "gpu-backstop, recommended"


@dataclass(frozen=True, slots=True)
class Designs:
    entrants: Mapping[Entrant, Design]
    rebooting: Design


def load_designs(settle: str | None = None) -> Designs:
    """Raises BadInput."""

    def backstop(path: Path | None, **settings: str) -> Design:
        overrides = {"cluster": CLUSTER, **({"settle": settle} if settle else {}), **settings}
        return Design(backstop=load_policy(path, overrides))

    entrants = {
        Entrant.KARPENTER: Design(),
        Entrant.COUNT_ALARM: Design(has_count_alarm=True),
        Entrant.DEFAULTS: backstop(None),
        Entrant.RECOMMENDED: backstop(RECOMMENDED),
    }
    return Designs(entrants, backstop(None, action="reboot"))
