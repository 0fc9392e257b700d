"""The records of failures that have ended. They have a table of their own, since the probe scans the ledger whole."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from gpu_backstop.adapters.items import decode, encode
from gpu_backstop.adapters.table import Item, Key, Table
from gpu_backstop.core.failures.failure import KEPT_FOR, Failure, counted_once
from gpu_backstop.core.times import write_time

_PARTITION = "failure"


def failure_key(failure: Failure) -> Key:
    return _PARTITION, failure.id


def failure_item(failure: Failure) -> Item:
    return encode(failure_key(failure), failure, expires=int((failure.until + KEPT_FOR).timestamp()))


class FailureTable:
    def __init__(self, table: Table) -> None:
        self._table = table

    def save(self, failures: Iterable[Failure]) -> None:
        """One that is saved again replaces itself."""
        self._table.write_many(puts=map(failure_item, failures))

    def that_began(self, since: datetime | None, until: datetime) -> Iterator[Failure]:
        items = self._table.between(_PARTITION, write_time(since) if since else "0", f"{write_time(until)}~")
        return counted_once(decode(item, Failure) for item in items)
