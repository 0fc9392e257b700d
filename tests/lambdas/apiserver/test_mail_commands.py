"""Each command that a mail prints is cut from a real mail, run as printed by the real `aws` or `kubectl`, and works."""

import ast
import inspect
import json
import os
import re
import subprocess
import time
from pathlib import Path
from unittest import mock

import pytest

from gpu_backstop.core.mail import commands
from gpu_backstop_drill.aws import stock
from gpu_backstop_drill.calls import ServerError
from gpu_backstop_drill.cluster.store import merged
from gpu_backstop_drill.templates import template_for
from testing.kube_apiserver.admin import NODES, POOLS
from tests.lambdas.apiserver.worlds import FIRST_ROUND, SECOND_ROUND, churn, copy_cluster, open_later_world, without

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("apiserver")]

# Every command, by the function of `commands` or the part of the stack that prints it.
PRINTED = {
    "pause": r"aws dynamodb put-item .*\"pause\"",
    "resume": r"aws dynamodb delete-item ",
    "reset_breaker": r"aws dynamodb put-item .*\"reset\"",
    "hold:tag": r"aws ec2 create-tags ",
    "hold:annotation": r"kubectl annotate node ",
    "unprotect": r"aws ec2 modify-instance-attribute ",
    "reboot_or_remove:reboot": r"aws ec2 reboot-instances ",
    "reboot_or_remove:instance": r"aws ec2 terminate-instances ",
    "reboot_or_remove:node": r"kubectl delete node ",
    "read_console": r"aws ec2 get-console-output ",
    "uncordon": r"kubectl patch node ",
    "cap_pool:nodepool": r"kubectl patch nodepool .*\"cpu\":\"0\"",
    "cap_pool:static": r"kubectl patch nodepool .*\"nodes\":\"0\"",
    "cap_pool:group": r"aws autoscaling suspend-processes ",
    "cap_unread_pool": r"kubectl get nodepool ",
    "lift_cap:nodepool": r"kubectl patch nodepool (?!.*\"0\")",
    "lift_cap:group": r"aws autoscaling resume-processes ",
    "free_pods": r"kubectl taint node ",
    "receipts": r"aws s3 sync ",
    "apply_rbac": r"aws ssm get-parameter .* \| kubectl apply ",
    "show_cluster:access": r"aws eks describe-cluster .*accessConfig",
    "show_cluster:endpoint": r"aws eks describe-cluster .*resourcesVpcConfig",
    "stack:nodes": r"kubectl get nodes$",
    "stack:log": r"aws logs tail ",
}
COMMAND = re.compile(r"(?:^  |: )((?:aws|kubectl) .*)$", re.MULTILINE)

# Each as awkward as its system allows.
AWKWARD_CLUSTER = "1e3_-" + "X" * 95
AWKWARD_NODE = "1e3." + ".".join(["no-pods" * 8] * 4)
AWKWARD_GROUP = '--dry-run it\'s "gpu", $(touch ran) `touch ran`; * \\ é'
DRAIN = {"remove": ["down", "degraded"]}


def kind_of(command):
    kinds = [kind for kind, pattern in PRINTED.items() if re.match(pattern, command)]
    assert len(kinds) == 1, f"no test here runs this command: {command}"
    return kinds[0]


@pytest.fixture
def paste(real, aws_cli, tmp_path, request):
    """Runs the latest command of a kind that a world's mails have printed, on a machine with only the two programs."""
    tools, home = tmp_path / "bin", tmp_path / "home"
    tools.mkdir()
    home.mkdir()
    (tools / "aws").symlink_to(aws_cli / "aws")
    (tools / "kubectl").symlink_to(real.programs / "kubectl")
    (tmp_path / "kubeconfig").write_text(json.dumps(real.endpoint.kubeconfig("real")))
    unrun = set(request.function.pastes)

    def run(world, kind):
        printed = {kind_of(command): command for mail in world.mails for command in COMMAND.findall(mail.body)}
        machine = {"PATH": f"{tools}:{os.defpath}", "HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "kubeconfig")}
        # The reader's own Region is another, or none.
        environment = {name: value for name, value in world.environment.items() if not name.endswith("_REGION")}
        environment |= machine | {"PYTHONUTF8": "1"}
        result = subprocess.run(["sh", "-c", printed[kind]], cwd=home, env=environment, capture_output=True, text=True)
        assert (result.returncode, (home / "ran").exists()) == (0, False), f"{printed[kind]}\n{result.stderr}"
        unrun.discard(kind)
        return result.stdout

    run.home = home
    with mock.patch.object(stock, "SERVICES", (*stock.SERVICES, "logs")):
        yield run
    assert not unrun


def pastes(*kinds):
    def mark(test):
        test.pastes = kinds
        return test

    return mark


def rename(world, name, new_name):
    old = world.node(name)
    world.admin.discard(f"{NODES}/{name}")
    world.admin.create(merged(old, {"metadata": {"name": new_name, "managedFields": None}}))


def test_no_command_that_a_mail_can_print_goes_unrun():
    run = {kind for test in globals().values() if inspect.isfunction(test) for kind in getattr(test, "pastes", ())}
    assert run == PRINTED.keys()
    public = {name for name, value in vars(commands).items() if getattr(value, "__module__", "") == commands.__name__}
    printers = {name for name in public if not name.startswith("_")} - {"titled"}
    assert {kind.partition(":")[0] for kind in PRINTED} == {*printers, "stack"}
    # A new branch in one of them would spell a new command.
    spelled = re.findall(r'"kubectl", "(\w+)", "(\w+)"|_aws\(site, "(\w+)", "([\w-]+)"', inspect.getsource(commands))
    for words in {" ".join(filter(None, found)) for found in spelled} - {"sts get-caller-identity"}:
        assert any(f" {words} " in pattern for pattern in PRINTED.values()), f"no test here runs {words}"


def test_mails_spell_no_command_of_their_own():
    for path in set(Path(commands.__file__).parents[2].rglob("*.py")) - {Path(commands.__file__)}:
        texts = [node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)]
        assert not [text for text in texts if re.search(r"(^|: |  )(aws|kubectl) [a-z]", str(text))], path


def test_the_state_machine_and_the_alarms_print_only_commands_that_are_run_here():
    with open_later_world() as world:
        template = json.dumps(template_for(world.scenario.settings)["Resources"])
    found = COMMAND.findall(template.replace("\\\\n", "\n").replace("\\n", "\n"))
    assert {kind_of(command) for command in found} - {"apply_rbac"} == {"stack:nodes", "stack:log"}


@pastes("pause", "resume", "receipts")
def test_pause_stops_the_next_step_resume_lets_it_go_and_the_receipts_come_down(deploy, paste):
    world = deploy()
    rename(world, "gpu-1", AWKWARD_NODE)
    world.fail(AWKWARD_NODE)
    world.advance_to(FIRST_ROUND)
    paste(world, "pause")
    world.advance_to(SECOND_ROUND + 5)
    assert world.state("gpu-1") == "running"
    paste(world, "resume")
    world.advance_to(SECOND_ROUND + 10)
    assert world.state("gpu-1") == "shutting-down"
    paste(world, "receipts")
    fetched = [json.loads(path.read_bytes()) for path in sorted(paste.home.rglob("*.json"))]
    assert (fetched, fetched[0]["identity"]["name"]) == (world.receipts(), AWKWARD_NODE)


@pastes("hold:tag", "unprotect")
def test_lifting_protection_lets_a_node_go_and_a_hold_keeps_one(deploy, paste):
    world = deploy(pools=[{"name": "gpu", "nodes": 3, "kind": "plain"}])
    world.happen(nodes=["gpu-1", "gpu-2"], instance="protected")
    world.fail("gpu-1", "gpu-2")
    world.advance_to(FIRST_ROUND)
    paste(world, "unprotect")
    world.advance_to(SECOND_ROUND)
    assert (world.state("gpu-1"), world.state("gpu-2")) == ("shutting-down", "running")
    paste(world, "hold:tag")
    world.happen(nodes=["gpu-2"], instance="unprotected")
    world.advance_to(SECOND_ROUND + 5)
    assert (world.state("gpu-2"), world.mails[-1].kind) == ("running", "clear")


@pastes("hold:annotation")
def test_a_hold_keeps_an_auto_mode_node(deploy, paste):
    world = deploy(pools=[{"name": "gpu", "nodes": 2, "kind": "auto-mode"}])
    rename(world, "gpu-1", AWKWARD_NODE)
    world.fail(AWKWARD_NODE)
    world.advance_to(0)
    paste(world, "hold:annotation")
    world.advance_to(FIRST_ROUND + 1)
    assert (world.is_deleting("gpu-1"), world.incident_mails()) == (False, [])


@pastes("reboot_or_remove:reboot", "reboot_or_remove:instance")
def test_a_node_that_is_left_to_a_person_is_rebooted_and_removed(deploy, paste):
    world = deploy(pools=[{"name": "gpu", "nodes": 3, "kind": "plain"}], settings={"action": "notify"})
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND)
    paste(world, "reboot_or_remove:reboot")
    assert [name for name, machine in world.fleet.machines.items() if machine.rebooting_since] == ["gpu-1"]
    paste(world, "reboot_or_remove:instance")
    assert (world.state("gpu-1"), world.state("gpu-2")) == ("shutting-down", "running")


@pastes("reboot_or_remove:node")
def test_an_auto_mode_node_that_is_left_to_a_person_is_removed(deploy, paste):
    world = deploy(pools=[{"name": "gpu", "nodes": 2, "kind": "auto-mode"}], settings={"action": "notify"})
    rename(world, "gpu-1", AWKWARD_NODE)
    world.fail(AWKWARD_NODE)
    world.advance_to(FIRST_ROUND)
    paste(world, "reboot_or_remove:node")
    assert "deletionTimestamp" in world.node(AWKWARD_NODE)["metadata"]


@pastes("reset_breaker", "uncordon")
def test_a_reset_lets_the_breaker_admit_more_and_our_cordon_can_be_lifted(deploy, paste):
    world = deploy(pools=[{"name": "gpu", "nodes": 4, "kind": "plain"}], settings=DRAIN)
    rename(world, "gpu-1", AWKWARD_NODE)
    names = [AWKWARD_NODE, "gpu-2", "gpu-3"]

    def cordoned():
        return [name for name in names if world.node(name)["spec"].get("unschedulable")]

    for name in names:
        world.degrade(name)
    world.advance_to(FIRST_ROUND)
    assert len(cordoned()) == 2
    paste(world, "reset_breaker")
    status = world.run("breaker", "status", "--json").output
    assert re.search(r"arn:aws:iam::\d+:user/operator", status), status
    assert re.search(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", status), status
    world.advance_to(SECOND_ROUND)
    assert cordoned() == names
    for name in names:
        world.report(name, "AcceleratedHardwareReady", "True")
    world.advance_to(SECOND_ROUND + 5)
    paste(world, "uncordon")
    assert cordoned() == names[1:]
    assert "annotations" not in world.node(AWKWARD_NODE)["metadata"]


def limits(real):
    return real.admin.find(f"{POOLS}/1e3")["spec"].get("limits", {})


@pastes("cap_pool:nodepool", "cap_pool:static", "lift_cap:nodepool")
def test_a_churning_nodepool_is_capped_in_the_way_that_fits_it_and_put_back(real, paste):
    for pool, kind, capped in (
        ({"limit": 1000}, "nodepool", {"cpu": "0"}),
        ({"static": True}, "static", {"nodes": "0"}),
    ):
        with open_later_world(pools=[{"name": "1e3", "nodes": 0, **pool}]) as world:
            copy_cluster(world, real)
            before = limits(real)
            churn(world, "1e3")
            paste(world, f"cap_pool:{kind}")
            assert limits(real) == capped
            paste(world, "lift_cap:nodepool")
            assert limits(real) == before
        real.empty()


@pastes("cap_unread_pool", "cap_pool:static")
def test_a_nodepool_that_cannot_be_read_gets_both_commands(real, paste):
    def refuse(call, proceed):
        if call.operation == "get nodepools":
            raise ServerError
        return proceed()

    with open_later_world(pools=[{"name": "1e3", "nodes": 0, "static": True, "limit": 4}]) as world:
        copy_cluster(world, real)
        with world.intercept(refuse):
            churn(world, "1e3")
        assert json.loads(paste(world, "cap_unread_pool")) == {"nodes": 4}
        paste(world, "cap_pool:static")
    assert limits(real) == {"nodes": "0"}


@pastes("cap_pool:group", "lift_cap:group", "read_console")
def test_a_churning_group_is_capped_and_resumed(paste):
    with open_later_world(pools=[{"name": "1e3", "nodes": 0, "kind": "managed-group"}]) as world:
        group = world.launcher.groups["1e3"]
        group.name = AWKWARD_GROUP
        churn(world, "1e3", {"aws:autoscaling:groupName": AWKWARD_GROUP})
        assert list(world.fleet.machines.values())[-1].instance_id in paste(world, "read_console")
        paste(world, "cap_pool:group")
        assert list(group.suspended) == ["Launch"]
        paste(world, "lift_cap:group")
        assert group.suspended == {}


@pastes("free_pods")
def test_a_leftover_node_that_the_backstop_may_not_taint_is_freed_by_hand(deploy, real, paste):
    world = deploy()
    real.grant(without(world.printed_rbac(), "round", "patch", "nodes"))
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND + 15)
    assert "taints" not in world.node("gpu-1")["spec"]
    paste(world, "free_pods")
    assert [taint["key"] for taint in world.node("gpu-1")["spec"]["taints"]] == ["node.kubernetes.io/out-of-service"]


@pastes("apply_rbac", "show_cluster:access", "show_cluster:endpoint")
def test_the_watchdogs_commands_show_the_cause_and_give_sight_back(deploy, real, paste):
    world = deploy(settings={"cluster": AWKWARD_CLUSTER})
    real.grant(())
    world.advance_to(10)
    paste(world, "apply_rbac")
    real.await_grants(world.printed_rbac())
    world.advance(1)
    assert "can read the cluster again" in world.mails[-1].subject

    real.authenticator.entries.pop("drill-round")
    world.invoke("round", {"step": "self-check"})
    assert json.loads(paste(world, "show_cluster:access")) == {"authenticationMode": "API"}

    world.aws.eks.cluster["endpoint"] = world.cluster_endpoint.url  # an impostor, for a function that starts cold
    world.aws.functions.by_role["round"].name += "-cold"
    world.invoke("round", {"step": "self-check"})
    assert json.loads(paste(world, "show_cluster:endpoint")) == ["ACTIVE", world.aws.eks.cluster["resourcesVpcConfig"]]


@pastes("stack:nodes", "stack:log")
def test_the_fallback_mail_shows_the_nodes_and_the_rounds_log(deploy, paste):
    world = deploy()
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND - 1)
    world.happen(stack="round-crashes")
    world.advance_to(FIRST_ROUND + 1)
    logs, group = world.client("logs"), {"logGroupName": world.aws.functions.by_role["round"].log_group}
    logs.create_log_group(**group)
    logs.create_log_stream(**group, logStreamName="a")
    line = {"timestamp": int(time.time() * 1000), "message": "why it crashed"}
    logs.put_log_events(**group, logStreamName="a", logEvents=[line])
    assert re.search(r"^gpu-1 +NotReady ", paste(world, "stack:nodes"), re.MULTILINE)
    assert "why it crashed" in paste(world, "stack:log")
