"""One drill: a fleet, its cluster and an account with the stack in it, on one virtual clock.

with open_world(read_scenario("outage.yaml")) as world:
    world.advance_to(45)
    print(world.mails[0].body)

This interface is for the project's own tests, and may change between releases.
"""

import itertools
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gpu_backstop.core.rbac import Actor
from gpu_backstop_config.admission_policy import admission_objects
from gpu_backstop_config.rbac_manifest import rbac_objects
from gpu_backstop_config.text import BadInput
from gpu_backstop_drill import script
from gpu_backstop_drill.aws import endpoint
from gpu_backstop_drill.aws.account import Account
from gpu_backstop_drill.aws.deployment import Deployment
from gpu_backstop_drill.aws.executions import Execution
from gpu_backstop_drill.aws.functions import Invocation
from gpu_backstop_drill.aws.gateway import client_of
from gpu_backstop_drill.aws.lookups import Eks
from gpu_backstop_drill.aws.sns import Mail
from gpu_backstop_drill.calls import Calls, Hook
from gpu_backstop_drill.clock import MINUTE, Clock, Turn, minute_of, moment_of
from gpu_backstop_drill.cluster.access import ADMIN
from gpu_backstop_drill.cluster.api import ApiServer
from gpu_backstop_drill.cluster.kinds import kind_of
from gpu_backstop_drill.cluster.server import serving
from gpu_backstop_drill.commands import Command, Runner, run_command
from gpu_backstop_drill.fleet.fleet import Fleet
from gpu_backstop_drill.fleet.karpenter import Karpenter
from gpu_backstop_drill.fleet.launcher import Launcher
from gpu_backstop_drill.fleet.zonal_shifts import ZonalShifts
from gpu_backstop_drill.loopback import listening
from gpu_backstop_drill.scenario import Event, Scenario
from gpu_backstop_drill.seal import environment, sealed
from gpu_backstop_drill.site import OPERATOR, DrillFailed, Json
from gpu_backstop_drill.templates import template_for

USAGE_ERROR = 2

# Each stack gets names of its own, so nothing that the handlers cache outlives its world.
_stacks = itertools.count(1)


@contextmanager
def open_world(
    scenario: Scenario, *, runner: Runner | None = None, template: Json | None = None, strict: bool = True
) -> Iterator["World"]:
    """The world just before its first minute. One may be open at a time: it takes over boto3 and the clock.

    Unless `strict` is off, advancing raises DrillFailed at the first fault.
    """
    with sealed(), ExitStack() as resources:
        yield World(scenario, template or template_for(scenario.settings), runner, strict, resources)


class World:
    def __init__(
        self, scenario: Scenario, template: Json, runner: Runner | None, strict: bool, resources: ExitStack
    ) -> None:
        plot, name = scenario.plot, scenario.settings.cluster
        self.scenario = scenario
        self.faults: list[str] = []  # what AWS or the cluster would not have allowed, and what is not modelled
        self.commands: list[Command] = []
        self._runner, self._strict, self._resources = runner, strict, resources
        self.first_minute = min(0, plot.deployed, *(event.at for event in plot.events))
        self.clock = Clock(moment_of(self.first_minute))
        self.calls = Calls()
        self.cluster = ApiServer(name, self.clock.now, self.calls)
        self.cluster.on_denial = lambda user, message: self._report(f"RBAC refused the {user.name}: {message}")
        self.cluster.authenticator.entries[OPERATOR.access_key] = OPERATOR.secret_key, ADMIN
        self.cluster_endpoint = resources.enter_context(serving(self.cluster))
        self.fleet = Fleet(name, plot.pools, self.cluster.store, self.clock)
        self.launcher = Launcher(name, self.fleet, self.clock)
        self.zonal_shifts = ZonalShifts(self.fleet, enabled=any(event.zonal_shift for event in plot.events))
        self.karpenter = Karpenter(self.fleet, self.zonal_shifts, plot.karpenter)
        eks = Eks(name, self.cluster_endpoint, self.zonal_shifts)
        self.aws = Account(self.clock, self.calls, self.fleet, self.launcher, self.zonal_shifts, eks, self._report)
        self.folder = Path(resources.enter_context(TemporaryDirectory(prefix="gpu-backstop-drill-")))
        self._furnish_folder()
        resources.enter_context(environment({"KUBECONFIG": str(self.folder / "kubeconfig")}))
        resources.enter_context(self.clock.ruling())
        resources.enter_context(self.aws.opened())

        self.clock.at(moment_of(plot.deployed), Turn.EVENTS, partial(self._deploy, template))
        for index, event in enumerate(plot.events):
            self.clock.at(moment_of(event.at), Turn.EVENTS, partial(self._play, index, event))
        self.clock.every(MINUTE, self.clock.now(), Turn.FLEET, self._tick)

    @property
    def minute(self) -> int:
        return minute_of(self.clock.now())

    @property
    def mails(self) -> list[Mail]:
        return self.aws.sns.mails

    @property
    def executions(self) -> list[Execution]:
        return list(self.aws.executions.by_arn.values())

    @property
    def invocations(self) -> list[Invocation]:
        return self.aws.functions.invocations

    def advance_to(self, minute: float) -> None:
        """Play everything up to that minute, and what falls on it."""
        for step in (*range(self.minute, int(minute)), minute):
            self.clock.run_until(moment_of(step))
            if self.faults and self._strict:
                raise DrillFailed("\n".join(self.faults))

    def advance(self, minutes: float = 1) -> None:
        self.advance_to((self.clock.now() - moment_of(0)) / MINUTE + minutes)

    def finish(self) -> None:
        self.advance_to(self.scenario.plot.minutes)

    def happen(self, **keys: object) -> None:
        """An event, now, with the keys that it would have in a scenario."""
        script.play(self, Event.model_validate({"at": self.minute, **keys}))

    def set_admission_policy(self, *, applied: bool) -> None:
        """Apply or delete it, if the settings' manifest has it."""
        for manifest in admission_objects(self.scenario.settings.policy):
            if applied:
                self.cluster.store.put(manifest)
            else:
                self.cluster.store.discard(kind_of(manifest), manifest["metadata"]["name"])

    def intercept(self, hook: Hook) -> AbstractContextManager[None]:
        """While this is entered, `hook(call, proceed)` is around every call to AWS or the cluster.

        It fails a call by raising an `Interference`. Raised after `proceed()`, that loses only the answer.
        """
        return self.calls.intercepted(hook)

    def invoke(self, function: str, event: Json | None = None) -> Invocation:
        """Run `probe` or `round` now, outside its schedule. From within a hook, this makes two of them overlap."""
        return self.aws.functions.run(self.aws.functions.by_role[function], event or {})

    def client(self, service: str) -> Any:
        """A boto3 client with every right."""
        return client_of(OPERATOR, service)

    def run(self, *words: str) -> Command:
        if self._runner is None:
            raise DrillFailed("this world was opened without a runner for commands")
        command = run_command(self._runner, words, self.clock, self.folder)
        self.commands.append(command)
        return command

    @cached_property
    def environment(self) -> dict[str, str]:
        """For a subprocess, such as `aws` or `kubectl`, to reach this world and nothing else."""
        url = self._resources.enter_context(listening(partial(endpoint.answer, self.aws.gateway)))
        return {**os.environ, "AWS_ENDPOINT_URL": url}

    def _report(self, fault: str) -> None:
        if not any(known.endswith(fault) for known in self.faults):
            self.faults.append(f"minute {self.minute}: {fault}")

    def _furnish_folder(self) -> None:
        settings = self.scenario.settings
        files = {
            **self.scenario.plot.files,
            "backstop.yaml": settings.model_dump_json(exclude_defaults=True),
            "kubeconfig": json.dumps(self.cluster_endpoint.kubeconfig(settings.cluster)),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text, encoding="utf-8")

    def _deploy(self, template: Json) -> None:
        """`cdk deploy`, and the steps that the settings leave to the operator."""
        settings = self.scenario.settings
        deployment = Deployment(self.aws, self.cluster.authenticator)
        if settings.topic_arn:
            deployment.adopt_topic(settings.topic_arn)
        deployment.create(template, suffix=f"drill{next(_stacks)}")
        if settings.cluster_access == "manual":
            for actor in Actor:
                deployment.let_in(self.aws.functions.by_role[actor], [actor.group])
        if settings.cluster_access != "admin":
            for manifest in rbac_objects(settings.policy):
                self.cluster.store.put(manifest)
        if self.scenario.plot.admission_policy:
            self.set_admission_policy(applied=True)

    def _play(self, index: int, event: Event) -> None:
        document = self.scenario.document
        try:
            script.play(self, event)
        except script.NoSuchNode as error:
            raise BadInput(document.fault(("events", index, "nodes"), str(error))) from None
        if event.run and (command := self.commands[-1]).exit_code == USAGE_ERROR:
            problem = document.fault(("events", index, "run"), f"gpu-backstop {shlex.join(event.run)} was refused")
            raise BadInput(f"{problem}\n{command.output.strip()}")

    def _tick(self) -> None:
        self.fleet.tick()
        self.zonal_shifts.tick()
        self.karpenter.tick()
        self.launcher.tick()
