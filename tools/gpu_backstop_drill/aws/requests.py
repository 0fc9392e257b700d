"""What a modelled service is given, and how it refuses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from gpu_backstop_drill.site import Identity, Json

Item = TypeVar("Item")


class AwsError(Exception):
    """The service refuses. The caller gets it as botocore's ClientError."""

    def __init__(self, code: str, message: str, status: int = 400, more: Json | None = None) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status, self.more = code, message, status, more or {}


class NotModelled(Exception):
    """AWS may well accept this, but the drill cannot say what would come of it."""


@dataclass(frozen=True)
class AwsRequest:
    identity: Identity
    service: str
    operation: str
    params: Json
    ask_moto: Callable[[], Json]

    def accept_only(self, *names: str) -> None:
        if unknown := self.params.keys() - set(names):
            raise NotModelled(f"the parameter {min(unknown)}")

    def page(self, items: list[Item], size: int) -> tuple[list[Item], Json]:
        """Those that NextToken asks for, and the next token if there are more."""
        token = self.params.get("NextToken", "0")
        if not token.isdecimal():
            raise AwsError("InvalidNextToken", "The NextToken is not valid.")
        end = int(token) + size
        return items[int(token) : end], {"NextToken": str(end)} if end < len(items) else {}
