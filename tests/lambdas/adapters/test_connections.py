"""The way to the API server, under conditions that only Lambda and EKS bring."""

import ssl
import threading
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
import time_machine
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kubernetes.client import Configuration

from gpu_backstop.adapters.kube_http import ClusterError, Conflict, Invalid, Kube, connect
from gpu_backstop.core.alerts.outages import ReadFailureCause
from gpu_backstop_drill.loopback import HungUp, Response, listening
from gpu_backstop_drill.seal import LOOPBACK

NODE = "/api/v1/nodes/a"
PEM = serialization.Encoding.PEM
VALID = (datetime(2020, 1, 1, tzinfo=UTC), datetime(2099, 1, 1, tzinfo=UTC))


@pytest.fixture(autouse=True)
def _lambdas_python(monkeypatch):
    """urllib3 picks its certificate checks by Python's version."""
    monkeypatch.setattr("urllib3.util.ssl_.sys", SimpleNamespace(version_info=(3, 14)))


def old_cluster(folder, address=LOOPBACK):
    """A CA and a server's TLS, with no key identifiers: as EKS made them up to Kubernetes 1.16."""
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())

    def issue(name, key, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={one}") for one in (name, "kubernetes"))
        unsigned = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, *VALID)
        return unsigned.add_extension(extension, critical=True).sign(ca_key, hashes.SHA256()).public_bytes(PEM)

    certificate = issue("kube-apiserver", key, x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]))
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(certificate + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem")
    return issue("kubernetes", ca_key, x509.BasicConstraints(ca=True, path_length=None)).decode(), tls


def kube_at(url, **trust):
    configuration = Configuration(host=url, **trust)
    return Kube(lambda: connect(configuration, lambda: None))


def answer(_):
    return Response(200, b"{}")


@pytest.mark.parametrize(("field", "expected"), [("metadata.uid", Conflict), ("metadata.annotations", Invalid)])
def test_a_patch_refused_for_its_uid_is_a_conflict_whatever_the_message(field, expected):
    status = f'{{"message": "metadata.uid", "details": {{"causes": [{{"field": "{field}"}}]}}}}'
    with listening(lambda _: Response(422, status.encode())) as url, pytest.raises(ClusterError) as raised:
        kube_at(url).request("PATCH", NODE, body={})
    assert raised.type is expected


@pytest.mark.parametrize("given_as", ["ca_cert_data", "ssl_ca_cert"])
def test_a_cluster_whose_ca_has_no_key_identifier_is_trusted(tmp_path, given_as):
    authority, tls = old_cluster(tmp_path)
    (tmp_path / "ca.pem").write_text(authority)
    trust = {"ca_cert_data": authority, "ssl_ca_cert": str(tmp_path / "ca.pem")}[given_as]
    with listening(answer, tls) as url:
        assert kube_at(url, **{given_as: trust}).request("GET", NODE) == b"{}"


@pytest.mark.parametrize("wrong", ["authority", "address"])
def test_a_certificate_from_another_ca_or_for_another_address_is_refused(tmp_path, wrong):
    authority, tls = old_cluster(tmp_path, "127.0.0.2" if wrong == "address" else LOOPBACK)
    trusted = trustme.CA().cert_pem.bytes().decode() if wrong == "authority" else authority
    with listening(answer, tls) as url, pytest.raises(ClusterError) as raised:
        kube_at(url, ca_cert_data=trusted).request("GET", NODE)
    assert raised.value.blindness.cause is ReadFailureCause.UNTRUSTED


def test_a_write_is_not_lost_on_a_connection_that_was_dropped_between_rounds():
    connections, dropped = set(), set()  # the server has a thread for each

    def answer_unless_dropped(request):
        if threading.current_thread() in dropped:
            raise HungUp
        connections.add(threading.current_thread())
        return answer(request)

    with listening(answer_unless_dropped) as url, time_machine.travel(datetime(2026, 12, 9, tzinfo=UTC)) as clock:
        kube = kube_at(url)
        for _ in range(5):
            kube.request("GET", NODE)
            clock.shift(timedelta(minutes=1))
        assert len(connections) == 1
        dropped |= connections
        clock.shift(timedelta(minutes=15))
        assert kube.request("PATCH", NODE, body={}) == b"{}"
