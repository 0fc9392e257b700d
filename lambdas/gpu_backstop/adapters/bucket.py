"""The S3 bucket that keeps receipts."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec

from gpu_backstop.adapters.aws import Aws, Timeouts

PREFIX = "receipts/"


def node_prefix(node: str) -> str:
    return f"{PREFIX}{quote(node, safe='')}/"


def receipt_key(node: str, machine: str, action: str, at: datetime) -> str:
    return f"{node_prefix(node)}{at.astimezone(UTC):%Y%m%dT%H%M%SZ}-{action}-{quote(machine, safe='')}.json"


class Bucket:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    def put(self, key: str, receipt: Mapping[str, object]) -> None:
        body = msgspec.json.format(msgspec.json.encode(receipt), indent=1)
        self._aws.client("s3", Timeouts.BRIEF).put_object(
            Bucket=self._name, Key=key, Body=body, ContentType="application/json"
        )

    def keys(self, prefix: str) -> Iterator[str]:
        for page in self._aws.client("s3").get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix):
            yield from (entry["Key"] for entry in page.get("Contents", ()))

    def get(self, key: str) -> bytes:
        return bytes(self._aws.client("s3").get_object(Bucket=self._name, Key=key)["Body"].read())
