import pytest

from tests.tools.cli.deployed import deployed


@pytest.fixture
def world():
    with deployed() as world:
        yield world


@pytest.fixture
def outage():
    """gpu-1 is silent from minute 0, and overdue at minute 5."""
    with deployed("gpu-1") as world:
        yield world
