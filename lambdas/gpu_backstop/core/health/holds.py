"""The ways a person keeps the backstop off one node."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from gpu_backstop.core.selectors import selects
from gpu_backstop.core.times import parse_time

HOLD_UNTIL = "gpu-backstop/hold-until"
DO_NOT_REPAIR = "karpenter.sh/do-not-repair"
_MAX_VALUE = 100


class HoldSource(StrEnum):
    ANNOTATION = "annotation"
    TAG = "tag"
    DO_NOT_REPAIR = "do-not-repair"
    EXCLUDE = "exclude"


@dataclass(frozen=True, slots=True)
class Hold:
    source: HoldSource
    value: str  # as it was written
    until: datetime | None = None  # None: until someone takes it away
    outlived: bool = False  # it was on an earlier Node object of this instance

    def is_active(self, now: datetime) -> bool:
        return self.until is None or now < self.until


def holds_on_object(
    labels: Mapping[str, str], annotations: Mapping[str, str], exclude: tuple[str, ...]
) -> Iterator[Hold]:
    if HOLD_UNTIL in annotations:
        yield _until(HoldSource.ANNOTATION, annotations[HOLD_UNTIL])
    # A value that we cannot read holds: someone meant something by it.
    if annotations.get(DO_NOT_REPAIR, "false").strip().lower() != "false":
        yield Hold(HoldSource.DO_NOT_REPAIR, annotations[DO_NOT_REPAIR][:_MAX_VALUE])
    yield from (Hold(HoldSource.EXCLUDE, selector) for selector in exclude if selects(selector, labels))


def holds_that_outlive(holds: Iterable[Hold], annotations: Mapping[str, str]) -> Iterator[Hold]:
    """A kubelet registers a new Node without the old one's annotations. Nobody lifted those, unless it has its own."""
    keys = {HoldSource.ANNOTATION: HOLD_UNTIL, HoldSource.DO_NOT_REPAIR: DO_NOT_REPAIR}
    return (
        replace(hold, outlived=True) for hold in holds if hold.source in keys and keys[hold.source] not in annotations
    )


def holds_on_instance(tags: Mapping[str, str]) -> Iterator[Hold]:
    if HOLD_UNTIL in tags:
        yield _until(HoldSource.TAG, tags[HOLD_UNTIL])


def _until(source: HoldSource, value: str) -> Hold:
    return Hold(source, value[:_MAX_VALUE], parse_time(value))
