import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gpu_backstop.core.policy import Policy
from gpu_backstop.core.rbac import Actor, rights
from gpu_backstop_cli.main import app
from gpu_backstop_config.rbac_manifest import rbac_manifest, rbac_objects

POLICIES = [{}, {"dry_run": True}, {"quarantine": True, "remove": ["down", "degraded"]}, {"remove": []}]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["rbac", *arguments])


def granted(manifest):
    """What each group may do, by following the bindings as Kubernetes would."""
    objects = list(yaml.safe_load_all(manifest))
    roles = {(o["kind"], o["metadata"]["name"], o["metadata"].get("namespace")): o for o in objects}
    found = set()
    for binding in (o for o in objects if "roleRef" in o):
        namespace = binding["metadata"].get("namespace")
        for rule in roles[binding["roleRef"]["kind"], binding["roleRef"]["name"], namespace]["rules"]:
            [subject], [api_group], [resource] = binding["subjects"], rule["apiGroups"], rule["resources"]
            found |= {(subject["name"], verb, api_group, resource, namespace) for verb in rule["verbs"]}
    return found


@pytest.mark.parametrize("keys", POLICIES)
def test_the_manifest_grants_exactly_the_rights_used(keys):
    policy = Policy(cluster="prod", **keys)
    assert granted(rbac_manifest(policy)) == {
        (actor.group, right.verb, right.resource.api_group, right.resource, right.resource.namespace)
        for actor in Actor
        for right in rights(actor, policy)
    }


def test_every_policy_names_the_same_objects_so_that_applying_one_revokes_another():
    names = [[(o["kind"], o["metadata"]) for o in rbac_objects(Policy(cluster="prod", **keys))] for keys in POLICIES]
    assert all(each == names[0] for each in names)


@pytest.mark.parametrize(
    ("keys", "marks"),
    [
        ({}, True),
        ({"action": "notify", "rules": [{"match": "team=a", "action": "remove"}]}, True),
        ({"dry_run": True}, False),
        ({"action": "notify"}, False),
        ({"remove": [], "quarantine": True}, False),
    ],
)
def test_the_admission_policy_comes_last_and_only_with_settings_that_mark(keys, marks):
    kinds = [one["kind"] for one in yaml.safe_load_all(rbac_manifest(Policy(cluster="prod", **keys)))]
    assert kinds[8:] == ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] * marks


def test_with_every_right_the_manifest_fits_a_standard_ssm_parameter():
    policy = Policy(cluster="prod", quarantine=True, churn="cap", remove=["down", "degraded"])
    manifest = rbac_manifest(policy)
    assert all(granted(rbac_manifest(Policy(cluster="prod", **keys))) <= granted(manifest) for keys in POLICIES)
    assert len(manifest.encode()) <= 4096
    assert "{{" not in manifest  # which SSM refuses


def test_with_no_file_it_prints_the_defaults(run):
    result = run()
    assert (result.exit_code, result.stdout) == (0, rbac_manifest(Policy(cluster="prod")))


def test_it_follows_the_file_and_the_command_line_overrides_that(run):
    Path("backstop.yaml").write_text("dry_run: true")
    assert {right[1] for right in granted(run().stdout)} == {"get", "list"}
    assert "delete" in {right[1] for right in granted(run("-c", "dry_run=false").stdout)}


def test_several_clusters_need_a_choice(run):
    Path("fleet.yaml").write_text("clusters: [prod, {cluster: lab, dry_run: true}]")
    assert "choose one with --cluster: prod, lab" in run("--config", "fleet.yaml").stderr
    chosen = run("--config", "fleet.yaml", "--cluster", "lab")
    assert chosen.stdout == rbac_manifest(Policy(cluster="lab", dry_run=True))


@pytest.mark.parametrize("arguments", [("-c", "dryrun=true"), ("-c", "dry_run"), ("--config", "absent.yaml")])
def test_bad_input_prints_nothing_for_kubectl_to_apply(run, arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)


def test_settings_are_read_without_starting_node():
    check = "import sys, gpu_backstop_cdk.app, gpu_backstop_config.rbac_manifest; sys.exit('jsii' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
