"""What is examined: a cluster, and its backstop as deployed or as backstop.yaml plans it."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from gpu_backstop.adapters.aws import Aws
from gpu_backstop.adapters.cluster import Cluster
from gpu_backstop.adapters.kube_http import Kube, NotFound
from gpu_backstop.core.fleet.model import Node
from gpu_backstop.core.health.snapshot import in_scope
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.policy import Policy
from gpu_backstop.resource_names import DeployTool
from gpu_backstop.settings import Settings
from gpu_backstop_cli.checks import Grade
from gpu_backstop_cli.connect.deployment import Deployment, describe_cluster, reach_cluster
from gpu_backstop_cli.failures import FAILURES
from gpu_backstop_cli.options import Target

Json = Mapping[str, Any]
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Verdict:
    status: Grade
    detail: str
    fix: Sequence[str] = ()


class NotDeployed(Exception):
    pass


@dataclass
class Subject:
    target: Target  # with backstop.yaml's profile, so that advice carries it
    aws: Aws
    cluster: str
    settings: Settings | None
    found: Deployment | None
    _answers: dict[str, Any] = field(default_factory=dict)

    @property
    def deployment(self) -> Deployment:
        if self.found is None:
            raise NotDeployed
        return self.found

    @property
    def account(self) -> str | None:
        """Unknown if nothing is deployed and STS does not answer."""
        if self.found:
            return self.found.backstop.site.account
        try:
            return self.aws.client("sts").get_caller_identity()["Account"]
        except FAILURES:
            return None

    @property
    def policy(self) -> Policy:
        if self.found:
            return self.found.backstop.policy
        return self.settings.policy if self.settings else Policy(cluster=self.cluster)

    @property
    def cluster_access(self) -> str:
        source = self.found.resources if self.found else self.settings
        return source.cluster_access if source else "rbac"

    @property
    def deploy_with(self) -> DeployTool:
        source = self.found.resources if self.found else self.settings
        return source.deploy_with if source else DeployTool.CDK

    @property
    def described(self) -> Json:
        return self._once("cluster", lambda: describe_cluster(self.aws, self.cluster))

    @property
    def api(self) -> Cluster:
        return Cluster(self._kube)

    @property
    def nodes(self) -> list[Node]:
        """Those in scope."""
        return self._once(
            "nodes",
            lambda: self.api.over_nodes(lambda found: [n for n in found if in_scope(n, self.policy)]),
        )

    @cached_property
    def state(self) -> LedgerState:
        return self.deployment.backstop.ledger.read()

    def get(self, path: str) -> Json | None:
        try:
            return dict(msgspec.json.decode(self._kube.request("GET", path)))
        except NotFound:
            return None

    def items(self, path: str, **query: str) -> list[Json]:
        return [msgspec.json.decode(item) for item in self._kube.items(path, **query)]

    def command(self, *words: str) -> str:
        return self.target.aws_command(*words)

    def kubectl(self, *words: str) -> str:
        flags = {"--kubeconfig": self.target.kubeconfig, "--context": self.target.context}
        return shlex.join(("kubectl", *(f"{flag}={given}" for flag, given in flags.items() if given), *words))

    @property
    def _kube(self) -> Kube:
        def reach() -> Kube:
            kube = reach_cluster(self.target, self.aws, self.cluster)
            kube.request("GET", "/version")
            return kube

        return self._once("kube", reach)

    def _once(self, name: str, ask: Callable[[], _Value]) -> _Value:
        """A failure is remembered too, or each check would wait for the same time-out."""
        if name not in self._answers:
            try:
                self._answers[name] = ask()
            except FAILURES as error:
                self._answers[name] = error
        answer: _Value | Exception = self._answers[name]
        if isinstance(answer, Exception):
            raise answer
        return answer
