"""Nodes and NodeClaims from what kubectl printed, however it was asked and saved."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from gpu_backstop.adapters.manifests import MALFORMED, parse_claim, parse_node
from gpu_backstop.core.fleet.model import Node, NodeClaim
from gpu_backstop_config.documents import load_documents
from gpu_backstop_config.text import MEGABYTE, BadInput, name_of, read_text
from gpu_backstop_config.validation_errors import printable
from gpu_backstop_config.yaml_tree import Tree

LIMIT = 256 * MEGABYTE
_HOW = "give it the output of: kubectl get nodes -o json"
# Most of a Node's YAML, and of no use here. Cutting it out first makes the parse several times faster.
_BULK = re.compile(r"^( +)(?:images|managedFields):\n(?:\1[ -].*\n)+", re.MULTILINE)
_SPACE = re.compile(r"\s*")


class _Head(msgspec.Struct):
    kind: str | None = None
    metadata: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    items: list[msgspec.Raw] | msgspec.UnsetType | None = msgspec.UNSET


_decode = msgspec.json.Decoder(_Head | list[msgspec.Raw]).decode


@dataclass
class Dump:
    """By name, so an object that was given twice counts once."""

    nodes: dict[str, Node] = field(default_factory=dict)
    claims: dict[str, NodeClaim] = field(default_factory=dict)
    other_kinds: set[str] = field(default_factory=set)


def read_dump(paths: Sequence[str]) -> Dump:
    dump = Dump()
    for path in paths:
        name = printable(name_of(path))
        documents = _as_json(read_text(path, limit=LIMIT), name)
        if not documents:
            raise BadInput(f"{name}: is empty; {_HOW}")
        try:
            for kind, raw in (found for document in documents for found in _objects(document, "Node")):
                _add(dump, kind, raw)
        except MALFORMED as error:
            raise BadInput(
                printable(f"{name}: holds something that is no Kubernetes object ({error}); {_HOW}")
            ) from None
    if not dump.nodes and (kinds := dump.other_kinds | ({"NodeClaim"} if dump.claims else set())):
        names = ", ".join(map(name_of, paths))
        raise BadInput(printable(f"{names}: holds no Node, only {', '.join(sorted(kinds))[:200]}; {_HOW}"))
    return dump


def _add(dump: Dump, kind: str, raw: bytes | msgspec.Raw) -> None:
    if kind == "Node":
        node = parse_node(raw)
        dump.nodes[node.name] = node
    elif kind == "NodeClaim":
        claim = parse_claim(raw)
        dump.claims[claim.name] = claim
    else:
        dump.other_kinds.add(kind)


def _objects(raw: bytes | msgspec.Raw, assumed: str) -> Iterator[tuple[str, bytes | msgspec.Raw]]:
    """The API server leaves `kind` off the items of a NodeList; kubectl's List has it on each."""
    head = _decode(raw)
    if isinstance(head, list):
        items = head
    elif head.items is not msgspec.UNSET:
        items, assumed = head.items or [], (head.kind or "").removesuffix("List") or assumed
    elif head.kind or head.metadata:
        yield head.kind or assumed, raw
        return
    else:
        raise msgspec.ValidationError("it has no kind, metadata or items")
    for item in items:
        yield from _objects(item, assumed)


def _as_json(text: str, name: str) -> list[bytes | msgspec.Raw]:
    """Each document in the text."""
    if text.lstrip().startswith(("{", "[")):
        try:
            return _json_documents(text)
        except RecursionError:
            raise BadInput(f"{name}: is nested too deeply; {_HOW}") from None
        except ValueError as error:
            if len(text) > MEGABYTE:  # too large to have been typed as YAML in braces
                raise BadInput(f"{name}: not valid JSON, perhaps cut short: {error}") from None
    lean = _BULK.sub(lambda bulk: "\n" * bulk[0].count("\n"), text)
    if lean.lstrip().startswith("NAME "):
        raise BadInput(f"{name}: is kubectl's table; {_HOW}")
    return [msgspec.json.encode(_plain(document.tree)) for document in load_documents(lean, name)]


def _json_documents(text: str) -> list[bytes | msgspec.Raw]:
    try:
        return [msgspec.json.decode(text, type=msgspec.Raw)]
    except msgspec.DecodeError:
        pass  # there may be several, one after another
    documents: list[bytes | msgspec.Raw] = []
    decoder, end = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        _, end = decoder.raw_decode(text, start)
        documents.append(text[start:end].encode())
    return documents


def _plain(tree: Tree, key: str = "") -> object:
    """Scalars stay text, as an unquoted `status: False` or a label of `8` was meant."""
    if isinstance(tree.content, dict):
        return {key: _plain(child, key) for key, child in tree.content.items()}
    if isinstance(tree.content, list):
        return [_plain(child) for child in tree.content]
    is_null = not tree.quoted and tree.content in ("", "null", "~")
    return tree.value() if is_null or key == "unschedulable" else tree.content
