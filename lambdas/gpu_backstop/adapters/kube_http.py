"""Raw requests to a Kubernetes API server, with our own errors for the answers that callers handle."""

import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import msgspec
import urllib3
from kubernetes.client import ApiClient, ApiException, Configuration

from gpu_backstop.adapters.manifests import MALFORMED
from gpu_backstop.core.alerts.outages import ReadFailure, ReadFailureCause

_Item = TypeVar("_Item")

PAGE_SIZE = 500
_TIMEOUT = (3, 15)  # to connect, and between bytes
_STALE_AFTER_SECONDS = 120


class _Retry(urllib3.Retry):
    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        """A 429 was not acted on, so it is safe to repeat whatever the verb. The server says how long to wait."""
        return status_code == HTTPStatus.TOO_MANY_REQUESTS


_RETRIES = _Retry(
    total=3,
    connect=1,
    read=1,
    other=0,
    redirect=0,
    # Repeated after its answer was lost, a write would conflict with itself, and so seem to have had no effect.
    allowed_methods=("GET",),
    backoff_factor=0.5,
    retry_after_max=5,
    raise_on_status=False,
    raise_on_redirect=False,
)


class ClusterError(Exception):
    def __init__(self, cause: ReadFailureCause, detail: str) -> None:
        super().__init__(detail[:300])
        self.blindness = ReadFailure(cause, detail[:300])


class NotFound(ClusterError):
    pass


class Conflict(ClusterError):
    """The object is no longer the one that was read."""


class Expired(ClusterError):
    """A listing outlived its snapshot and must start again."""


class Invalid(ClusterError):
    """Validation or an admission policy refused the write."""


class Overloaded(ClusterError):
    pass


_ERRORS: dict[int, tuple[type[ClusterError], ReadFailureCause]] = {
    HTTPStatus.UNAUTHORIZED: (ClusterError, ReadFailureCause.UNAUTHORIZED),
    HTTPStatus.FORBIDDEN: (ClusterError, ReadFailureCause.FORBIDDEN),
    HTTPStatus.NOT_FOUND: (NotFound, ReadFailureCause.API_ERROR),
    HTTPStatus.CONFLICT: (Conflict, ReadFailureCause.API_ERROR),
    HTTPStatus.GONE: (Expired, ReadFailureCause.API_ERROR),
    HTTPStatus.UNPROCESSABLE_ENTITY: (Invalid, ReadFailureCause.API_ERROR),
    HTTPStatus.TOO_MANY_REQUESTS: (Overloaded, ReadFailureCause.API_ERROR),
}


class _Cursor(msgspec.Struct):
    token: str | None = msgspec.field(default=None, name="continue")


class _Page(msgspec.Struct, Generic[_Item]):
    items: list[_Item] | None  # required: an answer without it must not pass for an empty cluster
    metadata: _Cursor = msgspec.field(default_factory=_Cursor)


class _Cause(msgspec.Struct):
    field: str = ""


class _Details(msgspec.Struct):
    causes: tuple[_Cause, ...] = ()


class _Status(msgspec.Struct):
    message: str
    details: _Details = msgspec.field(default_factory=_Details)


@dataclass(frozen=True)
class Connection:
    client: ApiClient
    authorization: Callable[[], str | None]
    compressed: bool = False  # an eighth of the bytes, for twice the API server's work


def connect(
    configuration: Configuration, authorization: Callable[[], str | None], *, compressed: bool = False
) -> Connection:
    configuration.retries = _RETRIES
    configuration.connection_pool_maxsize = 32
    return Connection(_client(configuration), authorization, compressed)


def _client(configuration: Configuration) -> ApiClient:
    client = ApiClient(configuration)
    if configuration.verify_ssl and (configuration.ca_cert_data or configuration.ssl_ca_cert):
        # Python 3.13 and later demand key identifiers, which a cluster made with Kubernetes 1.16 or older lacks for
        # life. The chain and the host name are verified all the same. `Configuration` has no setting for this.
        tls = urllib3.util.create_urllib3_context()
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = tls
    return client


class Kube:
    def __init__(self, open_connection: Callable[[], Connection]) -> None:
        self._open = open_connection
        self._connection: Connection | None = None
        self._used_at = time.time()

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str | int] | None = None,
        body: Mapping[str, Any] | None = None,
        accept: str = "application/json",
    ) -> bytes:
        connection = self._live_connection()
        headers = {"Accept": accept, "Accept-Encoding": "gzip" if connection.compressed else "identity"}
        if authorization := connection.authorization():
            headers["Authorization"] = authorization
        if body is not None:
            headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            _, url, headers, _, _ = connection.client.param_serialize(
                method, path, query_params=list((query or {}).items()), header_params=headers
            )
            answer = connection.client.call_api(method, url, headers, body, _request_timeout=_TIMEOUT)
            data: bytes = answer.read()  # type: ignore[no-untyped-call]
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            self._connection = None  # the cluster may have been made again, with another endpoint and CA
            raise _unreachable(error) from error
        if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise _refusal(answer.status, data)
        return data

    def items(self, path: str, *, accept: str = "application/json", **query: str) -> Iterator[msgspec.Raw]:
        """Every item of a list, undecoded."""
        return self.items_as(msgspec.Raw, path, accept=accept, **query)

    def items_as(
        self, type_: type[_Item], path: str, *, accept: str = "application/json", **query: str
    ) -> Iterator[_Item | msgspec.Raw]:
        """Every item of a list. The next page is fetched while the caller works through this one.

        If an item is not of this type, its whole page comes undecoded, so that it hides none of the others.
        """

        def fetch(**paging: str) -> bytes:
            return self.request("GET", path, query={"limit": PAGE_SIZE, **query, **paging}, accept=accept)

        tokens: set[str] = set()
        with ThreadPoolExecutor(max_workers=1) as fetcher:
            page = _decode_page(type_, path, fetch())
            while token := page.metadata.token:
                if token in tokens:
                    raise ClusterError(ReadFailureCause.API_ERROR, f"{path} named the same page twice")
                tokens.add(token)
                following = fetcher.submit(fetch, **{"continue": token})
                yield from page.items or ()
                page = _decode_page(type_, path, following.result())
            yield from page.items or ()

    def _live_connection(self) -> Connection:
        """Lambda and NAT gateways drop idle sockets unannounced, and a write that meets one is not repeated."""
        connection = self._connection = self._connection or self._open()
        idle_since, self._used_at = self._used_at, time.time()
        if self._used_at - idle_since > _STALE_AFTER_SECONDS:
            connection.client.close()  # type: ignore[no-untyped-call]
            connection = self._connection = replace(connection, client=_client(connection.client.configuration))
        return connection


def _decode_page(type_: type[_Item], path: str, body: bytes) -> _Page[_Item] | _Page[msgspec.Raw]:
    with suppress(*MALFORMED):
        return msgspec.json.decode(body, type=_Page[type_])  # type: ignore[valid-type]
    try:
        return msgspec.json.decode(body, type=_Page[msgspec.Raw])
    except MALFORMED as error:
        raise ClusterError(ReadFailureCause.API_ERROR, f"{path} did not answer with a list: {error}") from error


def _unreachable(error: Exception) -> ClusterError:
    reason = getattr(error, "reason", None) or error
    # urllib3 opens its messages with the connection's repr, which differs every time.
    detail = str(reason).rpartition(">: ")[2].rpartition(">, ")[2]
    return ClusterError(ReadFailureCause.UNTRUSTED if _is_untrusted(error) else ReadFailureCause.UNREACHABLE, detail)


def _is_untrusted(error: BaseException | None) -> bool:
    """urllib3 and the client each wrap the error that they caught."""
    if error is None or isinstance(error, ssl.SSLCertVerificationError):
        return error is not None
    wrapped = (error.__cause__ or error.__context__, *error.args)
    return any(_is_untrusted(inner) for inner in wrapped if isinstance(inner, BaseException))


def _refusal(status: int, data: bytes) -> ClusterError:
    try:
        refusal = msgspec.json.decode(data, type=_Status)
    except msgspec.MsgspecError:
        refusal = _Status(data[:200].decode(errors="replace").strip())
    kind, cause = _ERRORS.get(status, (ClusterError, ReadFailureCause.API_ERROR))
    if status == HTTPStatus.UNPROCESSABLE_ENTITY and _Cause("metadata.uid") in refusal.details.causes:
        kind = Conflict  # how a patch with the wrong uid is refused
    return kind(cause, f"HTTP {status}: {refusal.message}")
