"""Keeps a drill away from real accounts and clusters, whatever the user's environment holds."""

import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

from gpu_backstop_drill.site import ACCOUNT, OPERATOR, REGION

LOOPBACK = "127.0.0.1"

_STEERING_PREFIXES = ("AWS_", "AMAZON_", "BOTO", "KUBE", "CDK_", "MOTO_", "POWERTOOLS_", "BACKSTOP_", "GPU_BACKSTOP_")
_STEERING_NAMES = {"LOG_LEVEL", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSLKEYLOGFILE", "TEST_SERVER_MODE"}
_SEALED = {
    "AWS_ACCESS_KEY_ID": OPERATOR.access_key,
    "AWS_SECRET_ACCESS_KEY": OPERATOR.secret_key,
    "AWS_REGION": REGION,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "BOTO_CONFIG": os.devnull,
    "KUBECONFIG": os.devnull,
    "MOTO_ACCOUNT_ID": ACCOUNT,
    "CDK_DISABLE_CLI_TELEMETRY": "true",
    "NO_PROXY": "*",  # macOS and Windows keep proxies outside the environment too
    "TZ": "UTC",
}


def _steers(name: str) -> bool:
    name = name.upper()
    return name.startswith(_STEERING_PREFIXES) or name.endswith("_PROXY") or name in _STEERING_NAMES


@contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables, or with None unset them, for a while."""
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


def _apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in changes and hasattr(time, "tzset"):
        time.tzset()


@contextmanager
def sealed() -> Iterator[None]:
    """Made-up credentials, no config files, no proxies, UTC, and no host but this one."""
    resolve = socket.getaddrinfo

    def resolve_loopback(host: Any, *arguments: Any, **options: Any) -> Any:
        if host not in (LOOPBACK, "localhost"):
            raise socket.gaierror(socket.EAI_NONAME, f"a drill reaches only {LOOPBACK}, not {host}")
        return resolve(host, *arguments, **options)

    with (
        environment({**dict.fromkeys(filter(_steers, os.environ)), **_SEALED}),
        mock.patch.object(socket, "getaddrinfo", resolve_loopback),
    ):
        yield
