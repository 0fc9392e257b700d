"""The core's values as items of a table: a key, the format's version, and JSON."""

from typing import TypeVar

import msgspec

from gpu_backstop.adapters.aws import AWS_ERRORS
from gpu_backstop.adapters.ledger_formats import UNCONVERTIBLE, from_format_1, version_of
from gpu_backstop.adapters.table import Item, Key, Unwritten

_Value = TypeVar("_Value")


class LedgerError(Exception):
    pass


STORAGE_ERRORS = (*AWS_ERRORS, Unwritten, LedgerError)


def flat(key: Key, **attributes: str | int) -> Item:
    return {"pk": key[0], "sk": key[1], "version": version_of(key[0], key[1]), **attributes}


def encode(key: Key, value: object, **attributes: str | int) -> Item:
    return flat(key, body=msgspec.json.encode(value, order="deterministic").decode(), **attributes)


def decode(item: Item | None, type_: type[_Value]) -> _Value:
    if item is None:
        return type_()
    name = f"the ledger's item {item['pk']}/{item['sk']}"
    version, latest, body = item.get("version"), version_of(str(item["pk"]), str(item["sk"])), str(item.get("body"))
    if version not in (1, latest):
        raise LedgerError(f"{name} has format {version}, and this release reads formats up to {latest}")
    try:
        if version == latest:
            return msgspec.json.decode(body, type=type_)
        return msgspec.convert(from_format_1(str(item["pk"]), msgspec.json.decode(body, type=dict)), type_)
    except (msgspec.MsgspecError, *UNCONVERTIBLE) as error:
        raise LedgerError(f"{name} cannot be read: {error}") from error
