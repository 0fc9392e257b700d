"""The whole probe, handler to metrics, beside other readers of the same real API server."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC
from functools import partial
from statistics import fmean
from typing import Any

from time_machine import escape_hatch

from benchmarks.account import world_of
from benchmarks.manifests import full_claim, full_node
from benchmarks.prober import probe_of
from benchmarks.results import Result, at_most
from benchmarks.sandbox import Run, sandbox
from gpu_backstop_config.rbac_manifest import rbac_objects
from gpu_backstop_drill.aws.functions import Function
from gpu_backstop_drill.cluster.access import Authenticator
from gpu_backstop_drill.cluster.kinds import NODE, NODE_CLAIM
from gpu_backstop_drill.cluster.server import Endpoint
from gpu_backstop_drill.fleet.manifests import condition
from testing.kube_apiserver import programs
from testing.kube_apiserver.admin import NODES
from testing.kube_apiserver.server import running

FLEET = 5_000
FAILED = 5
# The API server collects its garbage about every second listing, which more than doubles the work of that one. With
# single listings in turn, it can fall on the same reader each time. In a row of them, each reader pays for its own.
# One listing varies by a fifth, so it takes about 60 to know a ratio to within 0.05.
TURNS, IN_A_ROW = 10, 6


def measure() -> Iterator[Result]:
    with running(programs.fetch(programs.KUBERNETES), watch_cache=True) as real, world_of(FLEET) as world:
        with ThreadPoolExecutor(8) as loaders:
            list(loaders.map(real.admin.create, map(full_node, world.cluster.store.all(NODE))))
            list(loaders.map(real.admin.create, map(full_claim, world.cluster.store.all(NODE_CLAIM))))
        real.grant(rbac_objects(world.scenario.settings.policy))
        real.authenticator = Authenticator("prod", partial(escape_hatch.datetime.datetime.now, UTC))
        with probe_of(world, real.endpoint) as probe, _bare_reader(probe.function, real.endpoint) as download:
            real.authenticator.entries = world.cluster.authenticator.entries
            probe.run()
            bare = {"plain": partial(download, "identity"), "gzip": partial(download, "gzip")}
            quiet = _in_turns({**bare, "probe": probe.run})
            for number in range(FAILED):
                silent = condition("Ready", "Unknown", escape_hatch.datetime.datetime.now(UTC))
                real.admin.patch(f"{NODES}/gpu-{number + 1}/status", {"status": {"conditions": [silent]}})
            faster = min(bare, key=lambda name: _mean_seconds(quiet[name]))
            troubled = _in_turns({faster: bare[faster], "probe": partial(probe.run, failed=FAILED)})
            real.admin.discard(f"{NODES}/gpu-{FLEET}")
            changed = probe.run(failed=FAILED + 1)
        (kubeconfig := world.folder / "real").write_text(json.dumps(real.endpoint.kubeconfig("real")))
        command = [real.programs / "kubectl", "get", "nodes", "-o", "json", "--kubeconfig", kubeconfig]
        kubectl = min(_time([*command, "--cache-dir", world.folder]) for _ in range(2))

    sent = {name: quiet[name][0].result / 1e6 for name in ("plain", "gzip")}
    yield Result("A Node's size", f"{sent['plain'] * 1000 / FLEET:.1f} KB")
    yield Result("kubectl get nodes -o json", f"{kubectl:.2f} s")
    for name, megabytes in sent.items():
        yield Result(f"Bare paged download, {name} ({megabytes:.1f} MB)", f"{_mean_seconds(quiet[name]):.2f} s")
    for title, runs in (("Probe, all healthy", quiet), (f"Probe, {FAILED} nodes failed", troubled)):
        seconds = _mean_seconds(runs["probe"])
        yield Result(title, f"{seconds:.2f} s")
        yield at_most("  against kubectl", seconds / kubectl, 0.15, "{:.2f}x")
        yield at_most("  against the faster bare download", seconds / _mean_seconds(runs[faster]), 1.4, "{:.2f}x")
    yield Result("Probe after a Node has left (it lists EC2's tags)", f"{changed.seconds:.2f} s")
    yield at_most("Probe's peak memory", changed.megabytes, 150, "{:.0f} MB")


@contextmanager
def _bare_reader(function: Function, endpoint: Endpoint) -> Iterator[Callable[[str], Run]]:
    way_in = {"url": endpoint.url, "token": endpoint.admin_token, "ca_pem": endpoint.ca_pem.decode()}
    with sandbox(replace(function, handler="benchmarks.download.handler"), aws_url="") as download:
        yield lambda encoding: download({**way_in, "encoding": encoding})


def _in_turns(readers: dict[str, Callable[[], Run]]) -> dict[str, list[Run]]:
    """So that whatever else the machine does weighs on all alike."""
    runs: dict[str, list[Run]] = {name: [] for name in readers}
    for _ in range(TURNS):
        for name, read in readers.items():
            runs[name] += (read() for _ in range(IN_A_ROW))
    return runs


def _mean_seconds(runs: list[Run]) -> float:
    return fmean(run.seconds for run in runs)


def _time(command: list[Any]) -> float:
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began
