import atexit
import gc
import os

import pytest
from hypothesis import settings

from gpu_backstop_drill.seal import environment, sealed
from testing.kube_apiserver import programs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The CDK and moto keep millions of objects, and at Python's own threshold walking them takes much of a run.
gc.set_threshold(1_000_000)
atexit.register(gc.freeze)  # or Python walks them several times more as it exits

collect_ignore = ["tests/verify"]  # unless it is named, as by `make verify`

_PROXIES = {name: value for name, value in os.environ.items() if name.upper().endswith("_PROXY")}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("slow_after_first"):
            if item.function in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)


@pytest.fixture(scope="session", autouse=True)
def _sealed():
    """No test can reach a real account, cluster or metadata address, whatever the environment holds."""
    with sealed():
        yield


@pytest.fixture(scope="session")
def download_proxies():
    """The user's proxy settings, which the seal removes, for the few fixtures that download a package."""
    return {"NO_PROXY": "", **_PROXIES}


@pytest.fixture(scope="session")
def fetch_programs(download_proxies):
    """From conda-forge. Where it has no build, the test is skipped, but not in CI."""

    def fetch(packages):
        try:
            with environment(download_proxies):
                return programs.fetch(packages)
        except programs.NotBuiltHere as error:
            if os.environ.get("CI", "").lower() == "true":
                raise
            pytest.skip(str(error))

    return fetch
