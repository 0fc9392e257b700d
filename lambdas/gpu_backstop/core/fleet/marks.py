"""The marks that keep Karpenter off a failed node which the backstop keeps.

`KEEP` is a label on the NodeClaim, which our admission policy matches. It is also an annotation on the Node, which says
when we marked it and which of Karpenter's annotations we added: `2026-12-09T02:14:00Z karpenter.sh/do-not-repair`.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

from gpu_backstop.core.fleet.model import Machine, Node, NodeClaim
from gpu_backstop.core.times import parse_time, write_time

KEEP = "gpu-backstop/keep"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DO_NOT_REPAIR = "karpenter.sh/do-not-repair"
ADMISSION_POLICY = "gpu-backstop-keep"  # its binding has the same name
KARPENTER_ANNOTATIONS = (DO_NOT_DISRUPT, DO_NOT_REPAIR)

_ON = "true"
_LABEL_TIME = "%Y%m%dT%H%M%S%z"  # a label's value cannot hold a colon


def our_annotations(annotations: Mapping[str, str]) -> frozenset[str]:
    """Those of Karpenter's that we added, and nobody has changed. One that `KEEP` does not name is the user's."""
    added = annotations.get(KEEP, "").split()
    return frozenset(key for key in KARPENTER_ANNOTATIONS if key in added and annotations.get(key) == _ON)


def marked_at(machine: Machine) -> datetime | None:
    """When we last added a mark. None if there is none, or no time can be read."""
    node, claim = machine.node, machine.claim
    times = (_annotated_at(node) if node else None, _labelled_at(claim) if claim else None)
    return max(filter(None, times), default=None)


def is_marked(machine: Machine) -> bool:
    """Every mark that can be there is. It may have no Node, but it needs a NodeClaim."""
    node, claim = machine.node, machine.claim
    return claim is not None and KEEP in claim.labels and (node is None or _is_annotated(node))


def allows_disruption(node: Node | None) -> bool:
    """By the user's own annotation, which we never change."""
    return node is not None and node.annotations.get(DO_NOT_DISRUPT, _ON) != _ON


def has_marks(machine: Machine) -> bool:
    """There is something of ours to take off."""
    node, claim = machine.node, machine.claim
    return (claim is not None and KEEP in claim.labels) or (node is not None and KEEP in node.annotations)


def annotations_to_mark(node: Node, now: datetime) -> dict[str, str]:
    """As a merge patch, which is empty if there is nothing to do. An illegible Node may have the user's own."""
    if _is_annotated(node) or not node.legible:
        return {}
    missing = [key for key in KARPENTER_ANNOTATIONS if key not in node.annotations]
    ours = sorted(our_annotations(node.annotations).union(missing))
    return {KEEP: " ".join([write_time(now), *ours]), **dict.fromkeys(missing, _ON)}


def annotations_to_unmark(node: Node) -> dict[str, None]:
    """As a merge patch, which is empty if there is nothing to do."""
    return dict.fromkeys([KEEP, *sorted(our_annotations(node.annotations))]) if KEEP in node.annotations else {}


def label_value(now: datetime) -> str:
    """The time, since there may be no Node to record it."""
    return f"{now.astimezone(UTC):%Y%m%dT%H%M%SZ}"


def _is_annotated(node: Node) -> bool:
    return _annotated_at(node) is not None and all(key in node.annotations for key in KARPENTER_ANNOTATIONS)


def _annotated_at(node: Node) -> datetime | None:
    return parse_time(node.annotations.get(KEEP, "").partition(" ")[0])


def _labelled_at(claim: NodeClaim) -> datetime | None:
    try:
        return datetime.strptime(claim.labels.get(KEEP, ""), _LABEL_TIME)  # noqa: DTZ007 - the format has a zone
    except ValueError:
        return None
