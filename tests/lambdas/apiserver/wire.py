"""A tap on what the functions send to the cluster. It changes nothing, but lets a test act between two requests."""

import json
import re
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from urllib3.connection import HTTPSConnection

from gpu_backstop_drill.cluster.access import TOKEN_PREFIX


@dataclass
class Exchange:
    method: str
    target: str
    headers: dict
    body: dict | None
    status: int | None = None
    encoding: str | None = None  # of the answer

    def matches(self, pattern):
        return re.search(pattern, f"{self.method} {self.target}") is not None


class Wire:
    def __init__(self):
        self.exchanges = []
        self.cues = []

    def before(self, pattern, action, *, times=1, skip=0):
        """Run `action` just before each of the next `times` requests like `PATCH .*/nodeclaims/`, after `skip`."""
        self.cues += [(pattern, None)] * skip + [(pattern, action)] * times

    def statuses(self, pattern):
        return [exchange.status for exchange in self.exchanges if exchange.matches(pattern)]

    def announce(self, exchange):
        self.exchanges.append(exchange)
        if cue := next((cue for cue in self.cues if exchange.matches(cue[0])), None):
            self.cues.remove(cue)
            if action := cue[1]:
                action()


@contextmanager
def tapped():
    wire, send, receive = Wire(), HTTPSConnection.request, HTTPSConnection.getresponse

    def request(connection, method, url, body=None, headers=None, **options):
        connection.exchange = Exchange(method, url, dict(headers), json.loads(body) if body else None)
        if TOKEN_PREFIX in headers.get("Authorization", ""):
            wire.announce(connection.exchange)
        send(connection, method, url, body, headers, **options)

    def getresponse(connection):
        response = receive(connection)
        connection.exchange.status = response.status
        connection.exchange.encoding = response.headers.get("Content-Encoding")
        return response

    with mock.patch.multiple(HTTPSConnection, request=request, getresponse=getresponse):
        yield wire
    assert not wire.cues, "the race that this test sets up never happened"
