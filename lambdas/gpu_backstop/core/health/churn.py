"""Pools whose new instances keep failing, so that replacing them saves nothing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpu_backstop.core.health.records import Identity, MachineRecord

_CHURN_INSTANCES = 3


@dataclass(frozen=True, slots=True)
class Churn:
    pool: str
    lost: tuple[Identity, ...]


def churns(records: Iterable[MachineRecord]) -> list[Churn]:
    lost = defaultdict(list)
    for record in records:
        if record.lost:
            lost[record.identity.pool].append(record.identity)
    return [Churn(pool, tuple(lost[pool])) for pool in sorted(lost) if len(lost[pool]) >= _CHURN_INSTANCES]
