import os
from contextlib import ExitStack

import pytest

from gpu_backstop_drill.seal import environment
from testing.kube_apiserver import programs
from testing.kube_apiserver.server import running
from tests.lambdas.apiserver.wire import tapped
from tests.lambdas.apiserver.worlds import open_real_world


def _fetch(packages, proxies):
    try:
        with environment(proxies):
            return programs.fetch(packages)
    except programs.NotBuiltHere as error:
        if os.environ.get("CI", "").lower() == "true":
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def aws_cli(download_proxies):
    return _fetch(programs.AWS_CLI, download_proxies)


@pytest.fixture(scope="session")
def apiserver(download_proxies):
    with running(_fetch(programs.KUBERNETES, download_proxies), watch_cache=False) as cluster:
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
