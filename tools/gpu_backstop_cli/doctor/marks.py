"""Whether the backstop can keep Karpenter off a node, and which nodes it has marked for that."""

from collections.abc import Iterator

from gpu_backstop.adapters.kube_http import ClusterError
from gpu_backstop.core.alerts.outages import ReadFailureCause
from gpu_backstop.core.fleet.marks import ADMISSION_POLICY, KEEP, annotations_to_unmark
from gpu_backstop.core.fleet.model import Machine
from gpu_backstop.core.wording import join_first
from gpu_backstop_cli.checks import Grade
from gpu_backstop_cli.doctor.access import apply_rbac
from gpu_backstop_cli.doctor.subject import Subject, Verdict

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_POLICIES = "validatingadmissionpolicies"


def admission_policy(subject: Subject) -> Verdict:
    if not subject.deployment.backstop.policy.removes_nodes:
        return Verdict(Grade.SKIP, "These settings remove no node, so they mark none.")
    if subject.get("/apis/karpenter.sh/v1") is None:
        return Verdict(Grade.SKIP, "Karpenter is not installed.")
    in_force = _try_policy(subject)
    if in_force:
        return Verdict(Grade.PASS, "It refused a dry run of Karpenter's repair.")
    if in_force is None and _is_applied(subject):
        return Verdict(Grade.PASS, "It is applied. Trying it would need a NodeClaim, and the right to patch that.")
    detail = (
        f"{ADMISSION_POLICY} is not in force. Karpenter before 1.15 can take a node that the backstop keeps, "
        "and removals wait where they would let it."
    )
    is_served = any(one["name"] == _POLICIES for one in (subject.get(_ADMISSION) or {}).get("resources", ()))
    upgrade = [] if is_served else ["Upgrade the cluster to Kubernetes 1.30 or later, and then:"]
    return Verdict(Grade.FAIL, detail, [*upgrade, apply_rbac(subject)])


def marks(subject: Subject) -> Verdict:
    marked = _marked(subject)
    if not marked:
        return Verdict(Grade.PASS, "No node is marked.")
    detail = f"Marked, to keep Karpenter off: {', '.join(map(_name, marked))}."
    if subject.found and subject.policy.removes_nodes:
        failed = {record.key for record in subject.state.failed}
        stale = [machine for machine in marked if machine.key not in failed]
        why = f"No longer failed: {join_first([_name(one) for one in stale])}. If their marks outlast 5 minutes, run:"
    else:
        stale, why = marked, "No backstop that could take these off is deployed. To do it yourself:"
    if not stale:
        return Verdict(Grade.PASS, detail)
    return Verdict(Grade.WARN, detail, [why, *(line for machine in stale for line in _unmarking(subject, machine))])


def _try_policy(subject: Subject) -> bool | None:
    try:
        return subject.api.is_policy_in_force()
    except ClusterError as error:
        if error.blindness.cause is ReadFailureCause.FORBIDDEN:
            return None
        raise


def _is_applied(subject: Subject) -> bool:
    binding = (subject.get(f"{_ADMISSION}/validatingadmissionpolicybindings/{ADMISSION_POLICY}") or {}).get("spec", {})
    denies = binding.get("policyName") == ADMISSION_POLICY and "Deny" in binding.get("validationActions", ())
    return denies and subject.get(f"{_ADMISSION}/{_POLICIES}/{ADMISSION_POLICY}") is not None


def _marked(subject: Subject) -> list[Machine]:
    """In scope or not, since the scope may have changed."""
    claims = {claim.instance_id or claim.uid: claim for claim in subject.api.labelled_claims()}
    nodes = subject.api.over_nodes(lambda found: [n for n in found if KEEP in n.annotations or n.key in claims])
    with_nodes = [Machine(node.key, node, claims.pop(node.key, None)) for node in nodes]
    return [*with_nodes, *(Machine(key, claim=claim) for key, claim in claims.items())]


def _name(machine: Machine) -> str:
    return machine.node.name if machine.node else machine.key


def _unmarking(subject: Subject, machine: Machine) -> Iterator[str]:
    if machine.claim:
        yield subject.kubectl("label", "nodeclaim", machine.claim.name, f"{KEEP}-")
    if machine.node and (keys := annotations_to_unmark(machine.node)):
        yield subject.kubectl("annotate", "node", machine.node.name, *(f"{key}-" for key in keys))
