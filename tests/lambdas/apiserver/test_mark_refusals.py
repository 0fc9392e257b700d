"""What becomes of marking, and of the round that needs it, when a real API server says no."""

from datetime import timedelta

import pytest

from gpu_backstop.core.fleet.marks import DO_NOT_DISRUPT, DO_NOT_REPAIR, KEEP, has_marks, is_marked
from gpu_backstop.core.fleet.model import Machine
from gpu_backstop.marks import NO_POLICY, OUT_OF_TIME, Marks
from gpu_backstop_cli.connect.deployment import open_deployment
from gpu_backstop_cli.options import Target
from testing.kube_apiserver.admin import NODES
from tests.lambdas.apiserver.worlds import FIRST_ROUND, SECOND_ROUND, without

pytestmark = pytest.mark.xdist_group("apiserver")


@pytest.fixture
def world(deploy):
    world = deploy(pools=[{"name": "gpu", "nodes": 4}])
    world.advance_to(0)
    return world


@pytest.fixture
def backstop(world):
    """With the rights of the cluster's administrator."""
    return open_deployment(Target("prod", "us-east-1", None, None, None)).backstop


@pytest.fixture
def read(world, backstop):
    def machine(name="gpu-1"):
        node = backstop.cluster.node(name)
        return Machine(node.key, node, backstop.cluster.claim(world.fleet.machines[name].claim_name))

    return machine


def soon(backstop):
    return backstop.now() + timedelta(minutes=1)


def annotate(world, annotations):
    world.admin.patch(f"{NODES}/gpu-1", {"metadata": {"annotations": annotations}})


def without_the_policy(rbac):
    return [manifest for manifest in rbac if manifest["kind"] != "ValidatingAdmissionPolicyBinding"]


def test_after_a_conflict_the_node_is_read_again_so_an_annotation_that_a_user_just_set_stays_theirs(
    world, backstop, read
):
    stale, marks = read(), Marks(backstop)
    annotate(world, {DO_NOT_DISRUPT: "true"})
    assert (marks.put_on([stale], soon(backstop)), marks.in_force, is_marked(read())) == ([], {stale.key}, True)
    stale = read()
    annotate(world, {"note": "another write"})
    marks.take_off([stale], soon(backstop))
    assert (has_marks(read()), read().node.annotations.get(DO_NOT_DISRUPT)) == (False, "true")


def test_a_node_that_keeps_changing_is_given_up_after_three_attempts(world, backstop, read, monkeypatch):
    mark, attempts, marks = backstop.cluster.mark, [], Marks(backstop)

    def mark_after_another_write(*arguments):
        attempts.append(annotate(world, {"note": str(len(attempts))}))
        mark(*arguments)

    monkeypatch.setattr(backstop.cluster, "mark", mark_after_another_write)
    [problem] = marks.put_on([read()], soon(backstop))
    assert "409" in problem
    assert (len(attempts), marks.in_force, has_marks(read())) == (3, set(), False)


def test_without_the_policy_the_marks_go_on_but_are_not_in_force(world, real, backstop, read):
    real.grant(without_the_policy(world.printed_rbac()))
    marks = Marks(backstop)
    assert marks.put_on([read(), read("gpu-2")], soon(backstop)) == [NO_POLICY] * 2
    assert (marks.in_force, is_marked(read())) == (set(), True)


def test_a_claim_that_is_deleted_before_the_second_read_is_no_problem_and_is_not_called_marked(world, backstop, read):
    stale, marks = read(), Marks(backstop)
    backstop.cluster.delete_claim(stale.claim)
    assert (marks.put_on([stale], soon(backstop)), marks.in_force) == ([], set())


def test_no_mark_is_begun_once_the_time_is_up(backstop, read):
    assert Marks(backstop).put_on([read()], backstop.now()) == [OUT_OF_TIME]
    assert not has_marks(read())


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("reduced", "cause"),
    [(lambda rbac: without(rbac, "round", "patch", "nodes"), "HTTP 403"), (without_the_policy, NO_POLICY)],
    ids=["no-right", "no-policy"],
)
def test_a_blocked_pool_waits_until_its_held_node_can_be_marked(world, real, reduced, cause):
    real.grant(reduced(world.printed_rbac()))
    annotate(world, {DO_NOT_REPAIR: "true"})
    world.fail("gpu-1", "gpu-2")
    world.advance_to(FIRST_ROUND + 1)
    mail = world.mail("incident")
    assert mail.subject.endswith("cannot keep Karpenter off, action needed")
    assert (cause in mail.body, "kubectl apply" in mail.body, world.is_deleting("gpu-2")) == (True, True, False)
    real.grant(world.printed_rbac())
    world.advance_to(SECOND_ROUND + 1)
    assert (KEEP in world.claim("gpu-1")["metadata"]["labels"], world.is_deleting("gpu-2")) == (True, True)
