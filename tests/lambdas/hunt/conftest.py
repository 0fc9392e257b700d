import pytest

from testing.hunt.rig import quiet_and_inline


@pytest.fixture(autouse=True)
def _quiet_and_inline():
    with quiet_and_inline():
        yield
