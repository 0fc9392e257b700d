import errno
import socket
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import pytest

from gpu_backstop_drill.seal import LOOPBACK
from testing.kube_apiserver import server


class Checked(Exception):
    pass


def test_the_ports_stay_taken_until_etcd_and_the_api_server_bind_them():
    def check_ports(program, flags, folder):
        if program.name == "etcd":
            ports = [urlsplit(flags[name]).port for name in ("listen-client-urls", "listen-peer-urls")]
        else:
            ports = [flags["secure-port"]]
        for port in ports:
            with socket.socket() as other, pytest.raises(OSError, match=rf"Errno {errno.EADDRINUSE}\b"):
                other.bind((LOOPBACK, port))
        if program.name == "kube-apiserver":
            raise Checked
        return mock.MagicMock()

    with (
        mock.patch.object(server, "started", check_ports),
        pytest.raises(Checked),
        server.running(Path(), watch_cache=False),
    ):
        pass
