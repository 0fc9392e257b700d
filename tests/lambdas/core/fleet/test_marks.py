import pytest

from gpu_backstop.core.fleet.marks import (
    DO_NOT_DISRUPT,
    DO_NOT_REPAIR,
    KEEP,
    annotations_to_mark,
    annotations_to_unmark,
    has_marks,
    is_marked,
    label_value,
    marked_at,
    our_annotations,
)
from tests.lambdas.core.builders import at, changed, claim, machine, node

BOTH = {DO_NOT_DISRUPT, DO_NOT_REPAIR}


def marked(annotations, minute=0):
    return annotations | annotations_to_mark(node(annotations=annotations), at(minute))


def unmarked(annotations):
    dropped = annotations_to_unmark(node(annotations=annotations))
    return {key: value for key, value in annotations.items() if key not in dropped}


def kept(annotations, label=None):
    return changed(machine(annotations=annotations), claim=claim(labels={} if label is None else {KEEP: label}))


def test_marking_adds_both_annotations_and_records_that():
    assert marked({}) == {
        KEEP: "2026-12-09T02:14:00Z karpenter.sh/do-not-disrupt karpenter.sh/do-not-repair",
        DO_NOT_DISRUPT: "true",
        DO_NOT_REPAIR: "true",
    }
    assert (our_annotations(marked({})), unmarked(marked({}))) == (BOTH, {})


@pytest.mark.parametrize("value", ["true", "false", "", "30m"])
@pytest.mark.parametrize("keys", [{DO_NOT_DISRUPT}, {DO_NOT_REPAIR}, BOTH])
def test_a_users_annotation_is_neither_changed_nor_removed(keys, value):
    theirs = dict.fromkeys(keys, value)
    after = marked(theirs)
    assert (after | theirs, our_annotations(after), unmarked(after)) == (after, BOTH - keys, theirs)
    assert is_marked(kept(after, label_value(at(0))))


def test_one_of_ours_that_someone_changed_is_theirs():
    edited = marked({}) | {DO_NOT_REPAIR: "yes"}
    assert (our_annotations(edited), marked(edited, 5)) == ({DO_NOT_DISRUPT}, edited)
    assert unmarked(edited) == {DO_NOT_REPAIR: "yes"}


def test_one_that_someone_removed_is_put_back_as_ours():
    left = marked({DO_NOT_REPAIR: "true"})
    del left[DO_NOT_REPAIR]
    assert not is_marked(kept(left, label_value(at(0))))
    assert (our_annotations(marked(left, 5)), marked_at(kept(marked(left, 5)))) == (BOTH, at(5))


def test_there_is_nothing_to_write_twice_or_on_a_node_that_cannot_be_read():
    assert annotations_to_mark(node(annotations=marked({})), at(5)) == {}
    assert annotations_to_mark(node(legible=False), at(5)) == {}
    assert annotations_to_unmark(node(annotations={DO_NOT_REPAIR: "true"})) == {}


@pytest.mark.parametrize("value", ["", "true", "2026-12-09", "99999-01-01T00:00:00Z", "{}", "example.com/theirs"])
def test_an_unreadable_record_claims_nothing_and_can_be_replaced_or_removed(value):
    theirs = {DO_NOT_REPAIR: "true", "example.com/theirs": "true"}
    odd = kept(theirs | {KEEP: value}, value)
    assert (marked_at(odd), is_marked(odd), has_marks(odd)) == (None, False, True)
    assert unmarked(odd.node.annotations) == unmarked(marked(odd.node.annotations)) == theirs
    assert is_marked(kept(marked(odd.node.annotations), value))


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (kept({}), (False, False, None)),
        (kept(marked({})), (False, True, at(0))),
        (kept({}, label_value(at(3))), (False, True, at(3))),
        (kept(marked({}), label_value(at(3))), (True, True, at(3))),
        (changed(kept({}, label_value(at(3))), node=None), (True, True, at(3))),
        (changed(kept(marked({})), claim=None), (False, True, at(0))),
        (changed(kept({}), node=None, claim=None), (False, False, None)),
    ],
)
def test_how_far_a_machine_is_marked_and_since_when(one, expected):
    assert (is_marked(one), has_marks(one), marked_at(one)) == expected
