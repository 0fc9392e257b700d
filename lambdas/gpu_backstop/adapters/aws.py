"""boto3 clients whose time-outs fit inside a Lambda's, and their errors in one line."""

from enum import Enum
from threading import Lock
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

AWS_ERRORS = (BotoCoreError, ClientError)
_THROTTLED = frozenset({"RequestLimitExceeded", "RequestResourceCountExceeded", "Throttling", "ThrottlingException"})


class Timeouts(Enum):
    """Read time-out in seconds, and attempts."""

    NORMAL = (10, 4)
    BRIEF = (3, 2)  # for what is worth having and not worth waiting for


class Aws:
    """Makes each client when it is first used: most probes need only three."""

    def __init__(self, session: boto3.Session) -> None:
        self.session = session
        self._clients: dict[tuple[str, Timeouts, str | None], Any] = {}
        self._lock = Lock()  # clients can be shared between threads; the session that makes them cannot

    def client(self, service: str, patience: Timeouts = Timeouts.NORMAL, region: str | None = None) -> Any:
        with self._lock:
            if (key := (service, patience, region)) not in self._clients:
                seconds, attempts = patience.value
                config = Config(
                    connect_timeout=min(seconds, 3),
                    read_timeout=seconds,
                    retries={"mode": "standard", "total_max_attempts": attempts},
                    max_pool_connections=32,
                )
                self._clients[key] = self.session.client(service, region_name=region, config=config)  # type: ignore[call-overload]
            return self._clients[key]


def error_code(error: Exception) -> str:
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""


def is_throttle(error: Exception) -> bool:
    return error_code(error) in _THROTTLED


def error_message(error: Exception) -> str:
    if isinstance(error, ClientError):
        return f"{error.operation_name}: {error_code(error)}: {error.response.get('Error', {}).get('Message')}"[:300]
    return (str(error) or type(error).__name__)[:300]
