"""Every check, in the order in which a deployment meets it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from gpu_backstop.resource_names import DeployTool
from gpu_backstop_cli.checks import Grade, Result, exit_code
from gpu_backstop_cli.connect.choice import choose_one
from gpu_backstop_cli.connect.deployment import Place, deployed_clusters, find_deployment, locate, only_backstop
from gpu_backstop_cli.doctor import access, egress, first_line, mail, marks, network, rules, stack, status_checks
from gpu_backstop_cli.doctor.subject import NotDeployed, Subject, Verdict
from gpu_backstop_cli.failures import FAILURES, explain_failure
from gpu_backstop_cli.options import Target
from gpu_backstop_config.text import BadInput

_CHANGES_THE_CLUSTER = ("aws eks update-", "aws eks create-", "helm upgrade")
# Scripts match on these names.
CHECKS: dict[str, Callable[[Subject], Verdict]] = {
    "cluster": stack.cluster_exists,
    "bootstrap": stack.bootstrap,
    "authentication mode": access.authentication_mode,
    "endpoint": network.endpoint,
    "vpc egress": egress.egress,
    "instance tags": access.instance_tags,
    "selectors": rules.selectors,
    "gpu power": rules.gpu_power,
    "performance check": status_checks.performance_check,
    "reboots": status_checks.reboots,
    "stack": stack.deployed_as_written,
    "subscribers": mail.subscribers,
    "alarms": mail.alarms,
    "access entries": access.access_entries,
    "rbac": access.rbac,
    "admission policy": marks.admission_policy,
    "marks": marks.marks,
    "last probe": stack.last_probe,
    "brakes": stack.brakes,
    "karpenter repair": first_line.karpenter_repair,
    "monitoring agent": first_line.monitoring_agent,
    "node group repair": first_line.node_group_repair,
}


def find_subject(target: Target) -> Subject:
    return subject_at(locate(choose_one(target, needs_settings=True)))


def subject_at(place: Place) -> Subject:
    if not (place.cluster or deployed_clusters(place.aws)):
        raise BadInput(f"No backstop is deployed in {place.region} yet. Name the cluster with --cluster.")
    cluster = place.cluster or only_backstop(place)
    target = replace(place.target, cluster=cluster)
    return Subject(target, place.aws, cluster, place.settings, find_deployment(place, cluster))


def examine(subject: Subject) -> list[Result]:
    results = []
    for name, check in CHECKS.items():
        try:
            verdict = check(subject)
        except NotDeployed:
            verdict = Verdict(Grade.SKIP, "Checked once the stack is deployed.")
        except FAILURES as error:
            verdict = Verdict(Grade.UNKNOWN, f"Could not be checked. {explain_failure(error)}")
        results.append(Result(name, verdict.status, verdict.detail, _fitted(verdict.fix, subject)))
    return results


def _fitted(fix: Sequence[str], subject: Subject) -> Sequence[str]:
    """Who deploys the backstop with Terraform probably has the cluster there too, and an apply would undo a repair."""
    if subject.deploy_with is DeployTool.TERRAFORM and any(line.startswith(_CHANGES_THE_CLUSTER) for line in fix):
        return [*fix, "If Terraform manages what that changes, make the change there instead."]
    return fix


def examination_json(subject: Subject, results: list[Result]) -> dict[str, object]:
    return {
        "ok": not exit_code(results),
        "cluster": subject.cluster,
        "account": subject.account,
        "region": subject.target.region,
        "deployed": bool(subject.found),
        "checks": [*map(asdict, results)],
    }
