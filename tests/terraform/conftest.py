import pytest

from testing.opentofu import tofu


@pytest.fixture(scope="session")
def opentofu(fetch_programs):
    return fetch_programs(tofu.PACKAGES)
