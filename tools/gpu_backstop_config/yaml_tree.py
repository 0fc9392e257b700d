"""YAML (and so JSON) to plain values, remembering the line of every key.

Values are built from the parser's events rather than by `yaml.safe_load`, which keeps the last of two equal keys,
expands aliases without limit, and reads `no`, `010` and `1:30` as False, 8 and 90.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

MAX_DEPTH = 50
MAX_ALIASED_VALUES = 50_000

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_MERGE = "<<"
_SURROGATE = r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
_STRAYS = {
    re.compile(r"^ *\t", re.MULTILINE): "indent with spaces, not tabs",
    re.compile(r"\xa0"): "there is a no-break space on or just above this line; type a plain one",
    re.compile(r"^[ ]*(//|/\*)|[,\[{\"][ ]+// ", re.MULTILINE): "comments start with #, not with // or /*",
    re.compile(r"^```", re.MULTILINE): "take out the Markdown fence",
}


class Malformed(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass(frozen=True, slots=True)
class Tree:
    line: int
    content: "str | list[Tree] | dict[str, Tree]"
    quoted: bool = False
    size: int = 1
    height: int = 0

    def value(self) -> object:
        if isinstance(self.content, dict):
            return {key: child.value() for key, child in self.content.items()}
        if isinstance(self.content, list):
            return [child.value() for child in self.content]
        return self.content if self.quoted else _read_scalar(self.content)

    def child(self, key: str | int) -> "Tree | None":
        if isinstance(self.content, dict) and isinstance(key, str):
            return self.content.get(key)
        if isinstance(self.content, list) and isinstance(key, int) and 0 <= key < len(self.content):
            return self.content[key]
        return None


def parse_trees(text: str, first_line: int = 1) -> list[Tree]:
    """One tree for each document in `text`."""
    try:
        events = yaml.parse(_respell_surrogates(text), Loader=_PARSER)
        builder = _Builder(events, first_line)
        return [builder.build(next(events), 0) for event in events if isinstance(event, yaml.DocumentStartEvent)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        problem = str(error.problem)
        nearby = "\n".join(text.split("\n")[max(0, line - 1) : line + 1])
        if hint := next((hint for stray, hint in _STRAYS.items() if stray.search(nearby)), None):
            problem += f"; {hint}"
        elif error.context_mark and error.context_mark.line != line:
            problem += f" ({error.context} from line {first_line + error.context_mark.line})"
        raise Malformed(first_line + line, f"not valid YAML or JSON: {problem}") from None
    except (yaml.YAMLError, UnicodeError):
        odd = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, odd.start() if odd else 0)
        raise Malformed(first_line + line, "holds a control character") from None


def _respell_surrogates(text: str) -> str:
    """JSON escapes an emoji as two halves. YAML refuses those, and wants it whole."""
    if not re.search(_SURROGATE, text):
        return text
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text

    def whole(match: re.Match[str]) -> str:
        if not match["halves"]:
            return match[0]
        letters = json.loads(f'"{match[0]}"').encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return "".join(f"\\U{ord(letter):08x}" for letter in letters)

    return re.sub(rf"\\\\|(?P<halves>(?:{_SURROGATE})+)", whole, text)


def _read_scalar(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else text


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], first_line: int) -> None:
        self._events = events
        self._first_line = first_line
        self._anchors: dict[str, Tree] = {}
        self._aliased = 0

    def build(self, event: yaml.Event, depth: int) -> Tree:
        line = self._first_line + (event.start_mark.line if event.start_mark else 0)
        tag = getattr(event, "tag", None)
        if tag and tag not in _STANDARD_TAGS:
            raise Malformed(line, f"the YAML tag {tag!r} is not supported; put a value that starts with ! in quotes")
        if isinstance(event, yaml.AliasEvent):
            return self._follow(str(event.anchor), line, depth)
        if isinstance(event, yaml.ScalarEvent):
            tree = Tree(line, event.value, quoted=bool(event.style) or str(tag).endswith(":str"))
        else:
            _check_depth(depth + 1, line)
            items = self._items(depth + 1)
            content = _pair_up(items) if isinstance(event, yaml.MappingStartEvent) else items
            size, height = sum(item.size for item in items), max((item.height for item in items), default=0)
            tree = Tree(line, content, size=size + 1, height=height + 1)
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = tree
        return tree

    def _items(self, depth: int) -> list[Tree]:
        items = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            items.append(self.build(event, depth))
        return items

    def _follow(self, anchor: str, line: int, depth: int) -> Tree:
        if anchor not in self._anchors:
            raise Malformed(line, f"*{anchor} refers to no complete &{anchor} above it")
        tree = self._anchors[anchor]
        self._aliased += tree.size
        if self._aliased > MAX_ALIASED_VALUES:
            raise Malformed(line, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        _check_depth(depth + tree.height, line)
        return tree


def _check_depth(depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise Malformed(line, f"nested more than {MAX_DEPTH} levels deep")


def _pair_up(items: list[Tree]) -> dict[str, Tree]:
    """A mapping from its keys and values in turn. Each value takes the line of its key."""
    own: dict[str, Tree] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.content, str):
            raise Malformed(key.line, "a key must be plain text")
        if key.content in own:
            raise Malformed(key.line, f"{key.content!r} is given twice; it is also on line {own[key.content].line}")
        own[key.content] = Tree(key.line, value.content, value.quoted, value.size, value.height)
    if merged := own.pop(_MERGE, None):
        for source in merged.content if isinstance(merged.content, list) else [merged]:
            if not isinstance(source.content, dict):
                raise Malformed(merged.line, f"{_MERGE} can only merge mappings")
            own = source.content | own
    return own
