"""A small HTTP server on 127.0.0.1, for the cluster's API and for the AWS endpoint."""

import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from gpu_backstop_drill.seal import LOOPBACK

_POLL_SECONDS = 0.02  # how long closing a server can take


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # the path, with its query
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case
    body: bytes = b""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)


class HungUp(Exception):
    """The connection ends with no answer."""


Application = Callable[[Request], Response]


class _Connection(BaseHTTPRequestHandler):
    server: "_Server"
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        try:
            response = self.server.application(Request(self.command, self.path, headers, body))
        except HungUp:
            self.close_connection = True
            return
        self.send_response_only(response.status)
        sent = {"Content-Length": len(response.body), **{key.title(): value for key, value in response.headers.items()}}
        for name, value in sent.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _answer  # noqa: N815

    def log_message(self, format: str, *args: Any) -> None:
        """Standard error belongs to the drill's progress."""


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, application: Application, tls: ssl.SSLContext | None) -> None:
        super().__init__((LOOPBACK, 0), _Connection)
        self.application = application
        self._tls = tls
        self._open: set[socket.socket] = set()

    def finish_request(self, request: Any, client_address: Any) -> None:
        # A client may hang up, or refuse the certificate.
        with suppress(OSError), self._tls.wrap_socket(request, server_side=True) if self._tls else request as stream:
            self._open.add(stream)
            try:
                super().finish_request(stream, client_address)
            finally:
                self._open.discard(stream)

    def server_close(self) -> None:
        for stream in list(self._open):
            with suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)
        super().server_close()


@contextmanager
def listening(application: Application, tls: ssl.SSLContext | None = None) -> Iterator[str]:
    """Serve `application` on a free port, and give its URL."""
    with _Server(application, tls) as server:
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://{LOOPBACK}:{server.server_address[1]}"
        finally:
            server.shutdown()
