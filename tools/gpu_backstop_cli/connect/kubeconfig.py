"""The way into a cluster through the user's kubeconfig."""

import base64
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from gpu_backstop.adapters.kube_http import Connection, connect
from gpu_backstop_cli.exits import Refused, Unable
from gpu_backstop_cli.options import Target
from gpu_backstop_config.text import MEGABYTE, BadInput, read_text
from gpu_backstop_config.validation_errors import printable

_LIMIT = 16 * MEGABYTE
# The loader checks little, so a file of another shape fails in any of these ways.
_UNUSABLE = (ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, AttributeError, KeyError, RecursionError)


def open_kubeconfig(target: Target) -> Connection:
    files = str(target.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    paths = [path for file in files.split(os.pathsep) if file and (path := Path(file).expanduser()).exists()]
    if not paths:
        raise BadInput(printable(f"{files}: no such kubeconfig"))
    configuration = Configuration()
    try:
        with _logged_errors() as errors:
            _loader(paths, target.context).load_and_set(configuration)
    except BadInput:
        raise
    except _UNUSABLE as error:
        raise BadInput(printable(f"{files}: cannot be used as a kubeconfig: {_in_brief(error)}")) from None
    if errors:
        raise Unable(
            f"The kubeconfig's credential plugin failed; you may need to sign in ({_in_brief(errors[0].msg)})."
        )
    # It would report each retry on standard error, beside our own line.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    return connect(configuration, lambda: configuration.auth_settings().get("BearerToken", {}).get("value"))


def check_same_cluster(connection: Connection, described: Mapping[str, Any]) -> None:
    """`described` is EKS's account of the cluster. A tunnel has another address, but verifies against the same CA."""
    configuration = connection.client.configuration
    if _address(configuration.host) == _address(described.get("endpoint", "")):
        return
    authority = base64.b64decode(described.get("certificateAuthority", {}).get("data", "")).split()
    trusted = Path(configuration.ssl_ca_cert).read_bytes().split() if configuration.ssl_ca_cert else None
    if not (configuration.verify_ssl and authority and trusted == authority):
        raise Refused(
            f"The kubeconfig points at {configuration.host}, and the cluster {described['name']} is at "
            f"{described.get('endpoint')}. Nothing was changed: choose another --context, or --cluster."
        )


def _address(url: str) -> str:
    return urlsplit(url).netloc.lower().removesuffix(":443")


def _loader(paths: list[Path], context: str | None) -> Any:
    if len(paths) > 1:
        merged = KubeConfigMerger(os.pathsep.join(map(str, paths))).config  # type: ignore[no-untyped-call]
        return KubeConfigLoader(merged, context, config_base_path=None)  # type: ignore[no-untyped-call]
    config = yaml.safe_load(read_text(paths[0], limit=_LIMIT))
    if not isinstance(config, dict):
        raise ConfigException("it has no clusters, contexts and users")
    folder = str(paths[0].resolve().parent)
    return KubeConfigLoader(config, context, config_base_path=folder)  # type: ignore[no-untyped-call]


@contextmanager
def _logged_errors() -> Iterator[list[logging.LogRecord]]:
    """When a credential plugin fails, the loader only logs it, and goes on as nobody."""
    handler = BufferingHandler(capacity=100)
    handler.setLevel(logging.ERROR)
    logging.root.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.root.removeHandler(handler)


def _in_brief(message: object) -> str:
    return " ".join(str(message).split())[:200]
