"""The deployed probe in a sandbox, pointed at some cluster and run on the real clock."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from benchmarks.account import Instant
from benchmarks.sandbox import Invoke, Run, sandbox
from gpu_backstop.resource_names import ExtraMetrics, Metric, Variable
from gpu_backstop_drill.aws.functions import Function
from gpu_backstop_drill.cluster.server import Endpoint
from gpu_backstop_drill.loopback import listening
from gpu_backstop_drill.world import World


@dataclass(frozen=True)
class Prober:
    function: Function
    aws: Instant
    invoke: Invoke

    def run(self, failed: int = 0) -> Run:
        """A blind probe would be quick, so each must show that it saw what there is to see."""
        self.aws.latency = 0
        run = self.invoke()
        metrics = json.loads(run.log.splitlines()[-1])
        if (metrics.get(Metric.FAILED_NODES), metrics.get(Metric.HEARTBEAT)) != ([failed], [1]):
            raise RuntimeError(f"the probe did not find {failed} failed nodes:\n{run.log}")
        return run


@contextmanager
def probe_of(world: World, cluster: Endpoint) -> Iterator[Prober]:
    world.aws.eks.cluster |= {"endpoint": cluster.url, "certificateAuthority": {"data": cluster.ca_data}}
    world.aws.functions.sabotage["probe"] = "crashes"  # deploy it, but leave the ledger to the sandbox
    world.advance_to(0)
    deployed, aws = world.aws.functions.by_role["probe"], Instant(world)
    function = replace(deployed, variables={**deployed.variables, Variable.METRICS: ExtraMetrics.NODES})
    with listening(aws) as url, sandbox(function, url) as invoke:
        yield Prober(function, aws, invoke)
