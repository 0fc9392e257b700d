"""The ways a person keeps the backstop off one node."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from gpu_backstop.core.fleet.marks import DO_NOT_REPAIR, KEEP, our_annotations
from gpu_backstop.core.fleet.model import Node
from gpu_backstop.core.selectors import selects
from gpu_backstop.core.times import parse_time

HOLD_UNTIL = "gpu-backstop/hold-until"
HOLD_REASON = "gpu-backstop/hold-reason"
_MAX_VALUE = 100
_MAX_REASON = 200


class HoldSource(StrEnum):
    ANNOTATION = "annotation"
    TAG = "tag"
    DO_NOT_REPAIR = "do-not-repair"
    EXCLUDE = "exclude"


_ANNOTATIONS = {HoldSource.ANNOTATION: HOLD_UNTIL, HoldSource.DO_NOT_REPAIR: DO_NOT_REPAIR}


@dataclass(frozen=True, slots=True)
class Hold:
    source: HoldSource
    value: str  # as it was written
    until: datetime | None = None  # None: until someone takes it away
    outlived: bool = False  # it was on an earlier Node object of this instance
    node_uid: str = ""  # of the Node that has or had the annotation
    reason: str = ""

    def is_active(self, now: datetime) -> bool:
        return self.until is None or now < self.until


def holds_on_node(node: Node, exclude: tuple[str, ...]) -> Iterator[Hold]:
    for hold in holds_in_annotations(node.annotations):
        yield replace(hold, node_uid=node.uid)
    yield from holds_by_labels(node.labels, exclude)


def holds_in_annotations(annotations: Mapping[str, str]) -> Iterator[Hold]:
    if HOLD_UNTIL in annotations:
        yield _until(HoldSource.ANNOTATION, annotations)
    # A value that we cannot read holds: someone meant something by it.
    if DO_NOT_REPAIR in _peoples(annotations) and annotations[DO_NOT_REPAIR].strip().lower() != "false":
        yield Hold(HoldSource.DO_NOT_REPAIR, annotations[DO_NOT_REPAIR][:_MAX_VALUE])


def holds_by_labels(labels: Mapping[str, str], exclude: tuple[str, ...]) -> Iterator[Hold]:
    return (Hold(HoldSource.EXCLUDE, selector) for selector in exclude if selects(selector, labels))


def holds_that_outlive(holds: Iterable[Hold], nodes: Sequence[Node], last_uid: str) -> Iterator[Hold]:
    """Those whose Node is gone. A kubelet registers a new one without them, so only its own annotation replaces one."""
    for hold in holds:
        key, uid = _ANNOTATIONS.get(hold.source), hold.node_uid or ("" if hold.outlived else last_uid)
        if key and not any(node.legible and (node.uid == uid or key in _peoples(node.annotations)) for node in nodes):
            yield replace(hold, outlived=True)


def exclusions_that_outlive(holds: Iterable[Hold], node: Node, last_uid: str) -> Iterator[Hold]:
    """A kubelet registers again without the labels that people added."""
    for hold in holds:
        is_of_another_node = hold.outlived or last_uid not in ("", node.uid)
        if hold.source is HoldSource.EXCLUDE and is_of_another_node and not selects(hold.value, node.labels):
            yield replace(hold, outlived=True)


def is_worth_remembering(hold: Hold) -> bool:
    """Of a healthy node, in case its Node goes. It is then `unjoined`, and `down` if it registers again NotReady."""
    return hold.source is not HoldSource.TAG


def holds_on_instance(tags: Mapping[str, str]) -> Iterator[Hold]:
    if HOLD_UNTIL in tags:
        yield _until(HoldSource.TAG, tags)


def _peoples(annotations: Mapping[str, str]) -> AbstractSet[str]:
    """The keys that are not our own marks."""
    return annotations.keys() - our_annotations(annotations) if KEEP in annotations else annotations.keys()


def _until(source: HoldSource, entries: Mapping[str, str]) -> Hold:
    value, reason = entries[HOLD_UNTIL], entries.get(HOLD_REASON, "")
    return Hold(source, value[:_MAX_VALUE], parse_time(value), reason=reason[:_MAX_REASON])
