from contextlib import ExitStack

import pytest

from testing.kube_apiserver import programs
from testing.kube_apiserver.server import running
from tests.lambdas.apiserver.wire import tapped
from tests.lambdas.apiserver.worlds import open_real_world


@pytest.fixture(scope="session")
def aws_cli(fetch_programs):
    return fetch_programs(programs.AWS_CLI)


@pytest.fixture(scope="session")
def apiserver(fetch_programs):
    with running(fetch_programs(programs.KUBERNETES), watch_cache=False) as cluster:
        yield cluster


@pytest.fixture
def real(apiserver):
    """The real cluster, with no nodes in it."""
    yield apiserver
    apiserver.empty()


@pytest.fixture
def wire():
    with tapped() as tap:
        yield tap


@pytest.fixture
def deploy(real):
    """Opens a drill's account and fleet, with the functions pointed at the real cluster."""
    with ExitStack() as worlds:
        yield lambda **plot: worlds.enter_context(open_real_world(real, **plot))
