"""Whether the stack can be deployed, and whether it is alive and heard."""

import shlex

from gpu_backstop.adapters.aws import AWS_ERRORS, error_code
from gpu_backstop.core.alerts.outages import ReadFailureCause
from gpu_backstop.core.mail.probe_health import probe_problems
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.wording import count
from gpu_backstop.resource_names import DeployTool
from gpu_backstop_cli.checks import Grade
from gpu_backstop_cli.doctor.access import apply_rbac
from gpu_backstop_cli.doctor.subject import Subject, Verdict
from gpu_backstop_cli.output import utc

_BOOTSTRAP_PARAMETER = "/cdk-bootstrap/hnb659fds/version"  # the CDK's default qualifier
_OLDEST_BOOTSTRAP = 6  # what the template's own rule demands


def cluster_exists(subject: Subject) -> Verdict:
    try:
        described = subject.described
    except AWS_ERRORS as error:
        if error_code(error) != "ResourceNotFoundException":
            raise
        fix = ["Check --cluster, --region and --profile against:", subject.command("eks", "list-clusters")]
        return Verdict(Grade.FAIL, f"EKS has no cluster {subject.cluster} in this account and Region.", fix)
    if described["status"] in ("ACTIVE", "UPDATING"):
        return Verdict(Grade.PASS, f"{described['arn']}, Kubernetes {described['version']}.")
    wait = subject.command("eks", "wait", "cluster-active", "--name", subject.cluster)
    return Verdict(Grade.FAIL, f"It is {described['status']}.", [wait])


def bootstrap(subject: Subject) -> Verdict:
    account = subject.aws.client("sts").get_caller_identity()["Account"]
    if subject.settings and subject.settings.account not in (None, account):
        detail = f"backstop.yaml is for account {subject.settings.account}, and your credentials are for {account}."
        return Verdict(Grade.FAIL, detail, ["Give the --profile of that account."])
    if subject.deploy_with is DeployTool.TERRAFORM:
        return Verdict(Grade.SKIP, "Terraform needs none.")
    found = subject.aws.client("ssm").get_parameters(Names=[_BOOTSTRAP_PARAMETER])["Parameters"]
    version = found[0]["Value"] if found else ""
    if version.isdecimal() and int(version) >= _OLDEST_BOOTSTRAP:
        return Verdict(Grade.PASS, f"The CDK is bootstrapped, version {version}.")
    if subject.found:
        return Verdict(Grade.SKIP, "The stack was deployed without the CDK's default bootstrap.")
    detail = (
        f"The CDK's bootstrap is version {version}, which is too old." if version else "The CDK is not bootstrapped."
    )
    fix = [
        _cdk(subject, f"bootstrap aws://{account}/{subject.aws.session.region_name}"),
        "Terraform needs none. To use that, put `deploy_with: terraform` in backstop.yaml.",
    ]
    return Verdict(Grade.FAIL, detail, fix)


def deployed_as_written(subject: Subject) -> Verdict:
    settings = subject.settings
    if subject.found is None:
        return Verdict(Grade.SKIP, "Not deployed yet.", _deploy(subject))
    if settings is None:
        return Verdict(Grade.PASS, "Deployed.")
    keys = [key for key in Policy.model_fields if key != "cluster"]  # the file need not name it
    if differing := [key for key in keys if getattr(settings, key) != getattr(subject.policy, key)]:
        detail = f"backstop.yaml differs from what is deployed in: {', '.join(differing)}."
        return Verdict(Grade.WARN, detail, _deploy(subject))
    return Verdict(Grade.PASS, "Deployed, with the policy that backstop.yaml has.")


def last_probe(subject: Subject) -> Verdict:
    probe, now = subject.state.probe, subject.deployment.backstop.now()
    if not (found := probe_problems(probe, now)):
        seen = utc(probe.last_seen or now, now)
        return Verdict(Grade.PASS, f"It saw {count(probe.in_scope, 'node')} in scope at {seen}.")
    fix = [problem.fix for problem in found]
    if found[0].cause is ReadFailureCause.FORBIDDEN:
        fix.append(apply_rbac(subject))
    elif found[0].cause is None:
        function = ("--function-name", subject.deployment.resources.probe_function)
        query = ("--query", "LoggingConfig.LogGroup", "--output", "text")
        log_group = subject.command("lambda", "get-function-configuration", *function, *query)
        fix.append(f'{subject.command("logs", "tail", "--since", "30m")} "$({log_group})"')
    return Verdict(Grade.FAIL, " ".join(problem.what for problem in found), fix)


def brakes(subject: Subject) -> Verdict:
    state, policy, where = subject.state, subject.policy, subject.target.flags
    applied = {}
    if policy.dry_run:
        applied["dry_run is on"] = "Take dry_run out of the settings, deploy, and apply the RBAC again."
    if state.active_pause(subject.deployment.backstop.now()):
        applied["it is paused"] = f"gpu-backstop resume {where}"
    if policy.breaker.enabled and state.breaker.tripped_at:
        applied["the breaker has tripped"] = f"gpu-backstop breaker reset {where}"
    if applied:
        return Verdict(Grade.WARN, f"Removals are held back: {', '.join(applied)}.", [*applied.values()])
    return Verdict(Grade.PASS, "No dry run, pause or tripped breaker.")


def _deploy(subject: Subject) -> list[str]:
    has_address = subject.settings and (subject.settings.emails or subject.settings.topic_arn)
    address = "" if has_address else " -c email=YOUR_ADDRESS"
    if subject.deploy_with is DeployTool.TERRAFORM:
        return [f"gpu-backstop export terraform --cluster {subject.cluster}{address} --out DIR", "terraform apply"]
    return [_cdk(subject, f"deploy -c cluster={subject.cluster}{address}")]


def _cdk(subject: Subject, words: str) -> str:
    profile = f" --profile {shlex.quote(subject.target.profile)}" if subject.target.profile else ""
    return f"AWS_REGION={subject.aws.session.region_name} npx cdk {words}{profile}"
