"""A DynamoDB table, as plain items. Every read is consistent, and there are no transactions."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gpu_backstop.adapters.aws import AWS_ERRORS, Aws, error_code

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

Key = tuple[str, str]
Item = Mapping[str, str | int]  # with `pk` and `sk`

_BATCH = 25
_BATCH_ATTEMPTS = 8


class Unwritten(Exception):
    pass


class Table:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    @property
    def _client(self) -> "DynamoDBClient":
        return self._aws.client("dynamodb")

    def scan(self) -> Iterator[Item]:
        for page in self._client.get_paginator("scan").paginate(TableName=self._name, ConsistentRead=True):
            yield from map(_plain, page["Items"])

    def between(self, pk: str, first: str, last: str) -> Iterator[Item]:
        """In the order of `sk`."""
        pages = self._client.get_paginator("query").paginate(
            TableName=self._name,
            KeyConditionExpression="pk = :pk AND sk BETWEEN :first AND :last",
            ExpressionAttributeValues=_typed({":pk": pk, ":first": first, ":last": last}),
            ConsistentRead=True,
        )
        for page in pages:
            yield from map(_plain, page["Items"])

    def get(self, key: Key) -> Item | None:
        item = self._client.get_item(TableName=self._name, Key=_key(key), ConsistentRead=True).get("Item")
        return _plain(item) if item else None

    def put(self, item: Item) -> None:
        self._client.put_item(TableName=self._name, Item=_typed(item))

    def swap(self, item: Item, revision: str | None) -> bool:
        """Write only if the stored item still has `revision` (None: there is none), or is this very write."""
        expected = "revision = :read" if revision else "attribute_not_exists(revision)"
        values = {":written": item["revision"], **({":read": revision} if revision else {})}
        try:
            self._client.put_item(
                TableName=self._name,
                Item=_typed(item),
                ConditionExpression=f"{expected} OR revision = :written",
                ExpressionAttributeValues=_typed(values),
            )
        except AWS_ERRORS as error:
            if error_code(error) == "ConditionalCheckFailedException":
                return False
            raise
        return True

    def delete(self, key: Key) -> None:
        self._client.delete_item(TableName=self._name, Key=_key(key))

    def write_many(self, puts: Iterable[Item] = (), deletes: Iterable[Key] = ()) -> None:
        requests: list[Any] = [{"PutRequest": {"Item": _typed(item)}} for item in puts]
        requests += [{"DeleteRequest": {"Key": _key(key)}} for key in deletes]
        for start in range(0, len(requests), _BATCH):
            self._write_batch(requests[start : start + _BATCH])

    def _write_batch(self, requests: list[Any]) -> None:
        # A throttled batch succeeds, and lists what it left out.
        for attempt in range(_BATCH_ATTEMPTS):
            if attempt:
                time.sleep(0.025 * 2**attempt)
            answer = self._client.batch_write_item(RequestItems={self._name: requests})
            if not (requests := answer.get("UnprocessedItems", {}).get(self._name, [])):
                return
        raise Unwritten(f"DynamoDB left {len(requests)} items unwritten after {_BATCH_ATTEMPTS} attempts")


def _key(key: Key) -> dict[str, Any]:
    return _typed({"pk": key[0], "sk": key[1]})


def _typed(item: Item) -> dict[str, Any]:
    return {name: {"S": value} if isinstance(value, str) else {"N": str(value)} for name, value in item.items()}


def _plain(item: Mapping[str, Mapping[str, Any]]) -> Item:
    return {name: value["S"] if "S" in value else _number_or_text(value) for name, value in item.items()}


def _number_or_text(value: Mapping[str, Any]) -> int | str:
    """People write some items by hand, so an attribute of any other type comes back as text."""
    return int(value["N"]) if value.get("N", "").isdigit() else str(next(iter(value.values())))
