"""What the client repeats by itself. Only the model can lose an answer on demand."""

import pytest
from kubernetes.client import Configuration

from gpu_backstop.adapters.kube_http import ClusterError, Kube, connect
from gpu_backstop.core.alerts.outages import ReadFailureCause
from gpu_backstop_drill.calls import Throttled, TimedOut
from gpu_backstop_drill.cluster.api import ApiServer
from gpu_backstop_drill.cluster.server import serving

NODE = "/api/v1/nodes/a"


@pytest.fixture
def api():
    api = ApiServer()
    api.store.put({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})
    return api


@pytest.fixture
def kube(api, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with serving(api) as endpoint:
        configuration = Configuration(host=endpoint.url, ca_cert_data=endpoint.ca_pem.decode())
        yield Kube(lambda: connect(configuration, lambda: f"Bearer {endpoint.admin_token}"))


def first_call_meets(api, mishap):
    def hook(call, proceed):
        if len(api.calls.attempted) > 1:
            return proceed()
        if mishap is TimedOut:
            proceed()
        raise mishap

    return api.calls.intercepted(hook)


def test_a_read_whose_answer_is_lost_is_repeated(api, kube):
    with first_call_meets(api, TimedOut):
        assert b'"a"' in kube.request("GET", NODE)


@pytest.mark.parametrize("method", ["PATCH", "DELETE"])
def test_a_write_whose_answer_is_lost_is_not_repeated_so_it_cannot_pass_for_refused(api, kube, method):
    with first_call_meets(api, TimedOut), pytest.raises(ClusterError) as raised:
        kube.request(method, NODE, body={})
    assert (raised.value.blindness.cause, len(api.calls.attempted)) == (ReadFailureCause.UNREACHABLE, 1)


@pytest.mark.parametrize("method", ["PATCH", "DELETE"])
def test_a_write_that_is_told_429_is_repeated(api, kube, method):
    with first_call_meets(api, Throttled):
        kube.request(method, NODE, body={})
    assert (len(api.calls.attempted), len(api.calls.effective)) == (2, 1)
