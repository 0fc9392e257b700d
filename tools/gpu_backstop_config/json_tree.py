"""JSON values, one or several in a row, as in JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gpu_backstop_config.tree import MAX_DEPTH, TOO_DEEP, Malformed, Tree

_NOT_SPACE = re.compile(r"\S")


class _Number(str):
    """As it was typed."""


def json_values(text: str, **hooks: Any) -> Iterator[tuple[int, Any]]:
    """Each value, with the line on which it starts. `hooks` are JSONDecoder's."""
    decoder, line, counted, end = json.JSONDecoder(**hooks), 1, 0, 0
    while start := _NOT_SPACE.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except ValueError as error:
            problem = getattr(error, "msg", error)
            raise Malformed(getattr(error, "lineno", line), f"not valid JSON, or cut short: {problem}") from None
        except RecursionError:
            raise Malformed(line, TOO_DEEP) from None
        yield line, value


def json_trees(text: str) -> Iterator[Tree]:
    """The parser tells no lines, so every part of a value has the line on which the whole starts."""
    for line, value in json_values(text, object_pairs_hook=tuple, parse_int=_Number, parse_float=_Number):
        yield _tree(value, line, 1)


def _tree(value: object, line: int, depth: int) -> Tree:
    if depth > MAX_DEPTH:
        raise Malformed(line, TOO_DEEP)
    if isinstance(value, list):
        return Tree(line, [_tree(item, line, depth + 1) for item in value])
    if isinstance(value, tuple):
        content: dict[str, Tree] = {}
        for key, item in value:
            if key in content:
                raise Malformed(line, f"{key!r} is given twice")
            content[key] = _tree(item, line, depth + 1)
        return Tree(line, content)
    if isinstance(value, str):  # half a surrogate pair could not be printed
        return Tree(line, value.encode(errors="replace").decode(), quoted=not isinstance(value, _Number))
    return Tree(line, json.dumps(value))
