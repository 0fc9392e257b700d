"""Records from JSON, JSON Lines or YAML. One bad record refuses the file, so that no list is quietly cut short."""

import difflib
from collections.abc import Iterator
from pathlib import Path

from gpu_backstop_cli.triage.records import Record
from gpu_backstop_config.documents import MAX_FAULTS, Document, load_documents
from gpu_backstop_config.text import MEGABYTE, BadInput, name_of, read_text
from gpu_backstop_config.validation_errors import KeyPath, printable

LIMIT = 5 * MEGABYTE

_FIELDS = tuple(Record.model_fields)
_TYPO_LIKENESS = 0.8


def read_records(path: str | Path) -> list[Record]:
    return parse_records(read_text(path, limit=LIMIT), name_of(path))


def parse_records(text: str, name: str) -> list[Record]:
    records: list[Record] = []
    faults: list[str] = []
    for document, at, value in _entries(text, name):
        try:
            _check_keys(document, at, value)
            records.append(document.validate(Record, at))
        except BadInput as error:
            faults += str(error).splitlines()
        if len(faults) > MAX_FAULTS:
            faults[MAX_FAULTS:] = [f"{printable(name)}: and more faults"]
            break
    if faults or not records:
        raise BadInput("\n".join(faults) or f"{printable(name)}: holds no record")
    return records


def _entries(text: str, name: str) -> Iterator[tuple[Document, KeyPath, object]]:
    for document in load_documents(text, name):
        if isinstance(value := document.value, list):
            yield from ((document, (index,), item) for index, item in enumerate(value))
        else:
            yield document, (), value


def _check_keys(document: Document, at: KeyPath, value: object) -> None:
    """Other keys, such as the node or the time, are welcome. A misspelt field is not: it would read as unknown."""
    if not isinstance(value, dict):
        raise BadInput(document.fault(at, "a record must be `key: value` pairs"))
    absent = [field for field in _FIELDS if field not in value]
    typos = [
        document.fault((*at, key), f"unknown key; did you mean {match}?")
        for key in value
        if key not in _FIELDS
        for match in difflib.get_close_matches(key[:80].lower(), absent, n=1, cutoff=_TYPO_LIKENESS)
    ]
    if typos:
        raise BadInput("\n".join(typos))
    if len(absent) == len(_FIELDS):
        raise BadInput(document.fault(at, f"has none of a record's fields: {', '.join(_FIELDS)}"))
