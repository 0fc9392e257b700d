"""The core's values as items of a table: a key, the format's version, and JSON."""

from typing import TypeVar

import msgspec

from gpu_backstop.adapters.aws import AWS_ERRORS
from gpu_backstop.adapters.table import Item, Key, Unwritten

FORMAT_VERSION = 1

_Value = TypeVar("_Value")


class LedgerError(Exception):
    pass


STORAGE_ERRORS = (*AWS_ERRORS, Unwritten, LedgerError)


def flat(key: Key, **attributes: str | int) -> Item:
    return {"pk": key[0], "sk": key[1], "version": FORMAT_VERSION, **attributes}


def encode(key: Key, value: object, **attributes: str | int) -> Item:
    return flat(key, body=msgspec.json.encode(value, order="deterministic").decode(), **attributes)


def decode(item: Item | None, type_: type[_Value]) -> _Value:
    if item is None:
        return type_()
    name = f"the ledger's item {item['pk']}/{item['sk']}"
    if item.get("version") != FORMAT_VERSION:
        raise LedgerError(f"{name} has format {item.get('version')}, and this release reads format {FORMAT_VERSION}")
    try:
        return msgspec.json.decode(str(item.get("body")), type=type_)
    except msgspec.MsgspecError as error:
        raise LedgerError(f"{name} cannot be read: {error}") from error
