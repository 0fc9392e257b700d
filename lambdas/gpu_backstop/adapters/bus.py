"""The default event bus, for chat and paging."""

import json
from collections.abc import Mapping

from gpu_backstop.adapters.aws import AWS_ERRORS, Aws, Timeouts, error_message
from gpu_backstop.resource_names import EVENT_SOURCE, DetailType


class Bus:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def put(self, detail_type: DetailType, detail: Mapping[str, object]) -> str | None:
        """Returns what went wrong, if anything did: the mail must not wait on this."""
        try:
            answer = self._aws.client("events", Timeouts.BRIEF).put_events(
                Entries=[{"Source": EVENT_SOURCE, "DetailType": detail_type, "Detail": json.dumps(detail)}]
            )
        except AWS_ERRORS as error:
            return error_message(error)
        return str(answer["Entries"][0].get("ErrorCode")) if answer.get("FailedEntryCount") else None
