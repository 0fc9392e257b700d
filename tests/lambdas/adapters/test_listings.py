"""Lists that come in pages: each item once and in order, or else an error."""

import gzip
import json
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
from kubernetes.client import Configuration

from gpu_backstop.adapters.cluster import Cluster
from gpu_backstop.adapters.kube_http import ClusterError, Expired, Kube, connect
from gpu_backstop_drill.loopback import Response, listening

NODES = "/api/v1/nodes"
# Built-in kinds have their metadata first, and custom resources have it last.
BUILT_IN, CUSTOM = ("metadata", "items"), ("items", "metadata")
in_either_order = pytest.mark.parametrize("order", [BUILT_IN, CUSTOM])


def bodies(pages, order=BUILT_IN):
    tokens = [{"continue": str(number)} for number in range(1, len(pages))] + [{}]
    lists = ({"metadata": token, "items": items} for token, items in zip(tokens, pages, strict=True))
    return [json.dumps({key: one[key] for key in order}, separators=(",", ":")).encode() for one in lists]


@contextmanager
def serving(page):
    """Gives a client, and the numbers of the pages that it has asked for."""
    asked = []

    def answer(request):
        asked.append(number := int(parse_qs(urlsplit(request.target).query).get("continue", [0])[0]))
        return page(number)

    with listening(answer) as url:
        yield Kube(lambda: connect(Configuration(host=url), lambda: None)), asked


def in_pages(pages, order=BUILT_IN, expired=None):
    return serving(lambda number: Response(410 if number == expired else 200, bodies(pages, order)[number]))


def decoded(items):
    return [json.loads(bytes(item)) for item in items]


@in_either_order
@pytest.mark.parametrize("count", [1, 2, 5])
def test_each_page_is_asked_for_once_and_at_most_one_ahead_of_the_caller(count, order):
    seen = []
    with in_pages([[number] for number in range(count)], order) as (kube, asked):
        for item in kube.items(NODES):
            seen.append(int(bytes(item)))
            assert len(asked) <= len(seen) + 1
    assert seen == asked == list(range(count))


def test_the_next_page_is_asked_for_while_the_caller_has_this_one():
    second_is_asked_for = threading.Event()

    def page(number):
        if number == 1:
            second_is_asked_for.set()
        return Response(200, bodies([[0], [1]])[number])

    with serving(page) as (kube, _):
        items = kube.items(NODES)
        first = next(items)
        assert second_is_asked_for.wait(timeout=10)
        assert decoded([first, *items]) == [0, 1]


@in_either_order
def test_a_label_named_continue_is_no_token(order):
    labelled = {"metadata": {"labels": {"continue": "7"}}}
    with in_pages([[labelled], [labelled]], order) as (kube, asked):
        assert decoded(kube.items(NODES)) == [labelled, labelled]
    assert asked == [0, 1]


@pytest.mark.parametrize("size", [1, 1_000_000])
def test_a_compressed_page_is_read_whole(size):
    pages = [["x" * size], ["y" * size]]
    packed = [Response(200, gzip.compress(body), {"Content-Encoding": "gzip"}) for body in bodies(pages)]
    with serving(packed.__getitem__) as (kube, _):
        assert decoded(kube.items(NODES)) == ["x" * size, "y" * size]


@in_either_order
@pytest.mark.parametrize("expired", [1, 2, 3])
def test_a_page_that_fails_ends_the_listing_with_its_error(expired, order):
    with in_pages([[0], [1], [2], [3]], order, expired) as (kube, asked), pytest.raises(Expired):
        list(kube.items(NODES))
    assert asked == list(range(expired + 1))


@pytest.mark.parametrize("cut", [0, 1, 2])
@pytest.mark.parametrize("promised_whole", [True, False])
def test_a_page_that_is_cut_short_is_an_error_and_not_a_smaller_cluster(cut, promised_whole):
    def page(number):
        body = bodies([["x" * 2000]] * 3)[number]
        length = {"Content-Length": str(len(body))} if promised_whole else {}
        return Response(200, body[:1500], {"Connection": "close", **length}) if number == cut else Response(200, body)

    with serving(page) as (kube, _), pytest.raises(ClusterError):
        list(kube.items(NODES))


def test_a_token_that_comes_again_is_an_error_and_not_an_endless_listing():
    with serving(lambda _: Response(200, bodies([[0], [1]])[0])) as (kube, asked), pytest.raises(ClusterError):
        list(kube.items(NODES))
    assert asked == [0, 1]


def test_a_listing_that_is_given_up_leaves_no_answer_for_the_next_request():
    with in_pages([[0], [1], [2]]) as (kube, _):
        given_up = kube.items(NODES)
        next(given_up)
        given_up.close()
        assert decoded(kube.items(NODES)) == [0, 1, 2]


@pytest.mark.parametrize("flaw", [b'"labels":7', b'"labels":{"a":"\xff"}'])
def test_a_node_that_cannot_be_read_hides_none_of_its_page(flaw):
    nodes = [{"metadata": {"name": name}} for name in "abcd"]
    pages = [body.replace(b'"name":"b"', b'"name":"b",' + flaw) for body in bodies([nodes[:3], nodes[3:]])]
    with serving(lambda number: Response(200, pages[number])) as (kube, _):
        found = Cluster(kube).over_nodes(list)
    assert [node.name if node.legible else None for node in found] == ["a", None, "c", "d"]
