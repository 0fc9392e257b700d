"""Whether the functions are let into the cluster, and may terminate its instances."""

from itertools import product

import yaml

from gpu_backstop.adapters.aws import AWS_ERRORS, error_code, items_of
from gpu_backstop.adapters.ec2 import Instances
from gpu_backstop.core.fleet.model import InstanceState
from gpu_backstop.core.fleet.ownership import is_member, is_owned, owner_tags
from gpu_backstop.core.mail.watchdog import RESTORE
from gpu_backstop.core.rbac import Actor, rights
from gpu_backstop.core.wording import count, join_first
from gpu_backstop.resource_names import DeployTool, rbac_parameter
from gpu_backstop_cli.checks import Grade
from gpu_backstop_cli.doctor.subject import Json, Subject, Verdict
from gpu_backstop_config.rbac_manifest import access_policy_arn, rbac_objects

_MOST_TAGGED = 100


def authentication_mode(subject: Subject) -> Verdict:
    mode = _mode(subject)
    if mode != "CONFIG_MAP" or subject.cluster_access == "manual":
        return Verdict(Grade.PASS, f"{mode}, with cluster_access: {subject.cluster_access}.")
    switch = ("--name", subject.cluster, "--access-config", "authenticationMode=API_AND_CONFIG_MAP")
    fix = [
        subject.command("eks", "update-cluster-config", *switch),
        "That cannot be undone. Or set `cluster_access: manual`, and map the two roles in aws-auth.",
    ]
    return Verdict(Grade.FAIL, "It is CONFIG_MAP, which allows no access entries.", fix)


def access_entries(subject: Subject) -> Verdict:
    resources = subject.deployment.resources
    roles = {Actor.PROBE: resources.probe_role_arn, Actor.ROUND: resources.round_role_arn}
    fixes = {actor: fix for actor, role in roles.items() if (fix := _let_in(subject, actor, role))}
    if not fixes:
        return Verdict(Grade.PASS, "The cluster knows both roles.")
    detail = f"The cluster does not let in the role of the {' or the '.join(fixes)}."
    if subject.deploy_with is DeployTool.TERRAFORM and subject.cluster_access != "manual":
        return Verdict(Grade.FAIL, detail, [RESTORE[subject.deploy_with]])  # one made by hand would fail the next apply
    return Verdict(Grade.FAIL, detail, [line for fix in fixes.values() for line in fix])


def rbac(subject: Subject) -> Verdict:
    if subject.deployment.resources.cluster_access == "admin":
        return Verdict(Grade.SKIP, "With cluster_access: admin, the access entries carry the rights.")
    lacking, surplus, off = [], [], []
    for wanted in rbac_objects(subject.policy):
        kind, metadata = wanted["kind"], wanted["metadata"]
        place = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
        found = subject.get(f"/apis/{wanted['apiVersion']}{place}/{kind.lower()}s/{metadata['name']}")
        features = [
            _feature(subject, metadata["name"], grant) for grant in sorted(_grants(wanted) - _grants(found or {}))
        ]
        if found is None or not all(features):
            lacking.append(f"{kind} {metadata['name']}")
        elif features:
            off += features
        elif _grants(found) - _grants(wanted):
            surplus.append(f"{kind} {metadata['name']}")
    if lacking:
        return Verdict(Grade.FAIL, f"Missing or incomplete: {join_first(lacking)}.", [apply_rbac(subject)])
    if off:
        detail = f"Off until it is applied again: {'; '.join(dict.fromkeys(off))}."
        return Verdict(Grade.WARN, detail, [apply_rbac(subject)])
    if surplus:
        return Verdict(Grade.WARN, f"Grants more than the settings need: {join_first(surplus)}.", [apply_rbac(subject)])
    return Verdict(Grade.PASS, "The roles and bindings are those that the deployed settings need.")


def apply_rbac(subject: Subject) -> str:
    if subject.deploy_with is DeployTool.TERRAFORM:
        return "terraform apply  # in the configuration that calls the module's rbac submodule"
    value = ("--name", rbac_parameter(subject.cluster), "--query", "Parameter.Value", "--output", "text")
    return f"{subject.command('ssm', 'get-parameter', *value)} | {subject.kubectl('apply', '-f', '-')}"


def instance_tags(subject: Subject) -> Verdict:
    nodes = {node.instance_id: node for node in subject.nodes if node.instance_id}
    if not nodes:
        return Verdict(Grade.SKIP, "No node in scope is an EC2 instance now, so there are no tags to check.")
    instances = Instances(subject.aws, subject.cluster).look_up(nodes)
    owner = owner_tags(subject.cluster)
    if elsewhere := [nodes[i.id].name for i in instances if i.state is InstanceState.GONE and nodes[i.id].is_ready]:
        detail = f"Ready, and not running in this account and Region: {join_first(elsewhere)}."
        return Verdict(Grade.FAIL, detail, ["If they did not end just now, deploy into the account that owns them."])
    present = [instance for instance in instances if not instance.state.is_final]
    untagged = [i.id for i in present if not (is_member if i.managed else is_owned)(i.tags, subject.cluster)]
    if not untagged:
        return Verdict(Grade.PASS, f"The cluster's tag is on each of {count(len(present), 'instance')} in scope.")
    tag = "Key={},Value={}".format(*next(iter(owner.items())))
    fix = [
        subject.command("ec2", "create-tags", "--tags", tag, "--resources", *untagged[:_MOST_TAGGED]),
        "Add the tag to their launch template too.",
    ]
    return Verdict(Grade.FAIL, f"Without the cluster's tag, so they cannot be terminated: {join_first(untagged)}.", fix)


def _feature(subject: Subject, role: str, grant: tuple[str, ...]) -> str:
    """What is off without this grant; nothing if it cannot be done without."""
    own = rights(Actor(role.rpartition("-")[2]), subject.policy)
    return next((one.only_for for one in own if grant == (one.resource.api_group, one.resource, one.verb)), "")


def _mode(subject: Subject) -> str:
    return str(subject.described.get("accessConfig", {}).get("authenticationMode", "CONFIG_MAP"))


def _let_in(subject: Subject, actor: Actor, role: str) -> list[str]:
    """What it takes to let the role in; nothing if it is."""
    entry = _access_entry(subject, role) if _mode(subject) != "CONFIG_MAP" else None
    if entry is None and subject.cluster_access == "manual" and _mode(subject) != "API":
        if actor.group in _aws_auth_groups(subject, role):
            return []
        if _mode(subject) == "CONFIG_MAP":
            mapping = f"- {{rolearn: '{role}', username: gpu-backstop-{actor}, groups: ['{actor.group}']}}"
            return ["kubectl edit configmap aws-auth --namespace kube-system  # and add to mapRoles:", mapping]
    whose = ("--cluster-name", subject.cluster, "--principal-arn", role)
    fix = []
    if entry is None or actor.group not in entry.get("kubernetesGroups", ()):
        verb = "update-access-entry" if entry else "create-access-entry"
        fix.append(subject.command("eks", verb, *whose, "--kubernetes-groups", actor.group))
    if subject.cluster_access == "admin" and not (entry and _has_access_policy(subject, role)):
        policy = ("--policy-arn", access_policy_arn(actor, subject.policy, role.split(":")[1]))
        fix.append(subject.command("eks", "associate-access-policy", *whose, *policy, "--access-scope", "type=cluster"))
    return fix


def _access_entry(subject: Subject, role: str) -> Json | None:
    try:
        answer = subject.aws.client("eks").describe_access_entry(clusterName=subject.cluster, principalArn=role)
    except AWS_ERRORS as error:
        if error_code(error) == "ResourceNotFoundException":
            return None
        raise
    return dict(answer["accessEntry"])


def _has_access_policy(subject: Subject, role: str) -> bool:
    paginator = subject.aws.client("eks").get_paginator("list_associated_access_policies")
    return any(items_of(paginator.paginate(clusterName=subject.cluster, principalArn=role), "associatedAccessPolicies"))


def _aws_auth_groups(subject: Subject, role: str) -> list[str]:
    config_map = subject.get("/api/v1/namespaces/kube-system/configmaps/aws-auth") or {}
    try:
        mappings = yaml.safe_load((config_map.get("data") or {}).get("mapRoles", "")) or []
        return [group for mapping in mappings if mapping["rolearn"] == role for group in mapping.get("groups") or ()]
    except (yaml.YAMLError, TypeError, KeyError):
        return []


def _grants(manifest: Json) -> set[tuple[str, ...]]:
    """What a role allows, or whom a binding binds to which role."""
    if "roleRef" in manifest:
        role = manifest["roleRef"]
        return {(role["kind"], role["name"], one["kind"], one["name"]) for one in manifest.get("subjects") or ()}
    rules = (rule for rule in manifest.get("rules") or () if not rule.get("resourceNames"))
    return {
        grant
        for rule in rules
        for grant in product(rule.get("apiGroups", ()), rule.get("resources", ()), rule["verbs"])
    }
