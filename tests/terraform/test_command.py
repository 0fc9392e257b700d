"""`gpu-backstop export terraform`, with a zip that takes no download. test_page.py builds the real one."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpu_backstop_cdk import bundle
from gpu_backstop_cli.main import app
from gpu_backstop_terraform import resources

FILE = "cluster: prod\nemails: oncall@example.com\n"
EXPORTED = ["documents.tf.json", "lambda.zip", "main.tf.json", "outputs.tf.json", "rbac", "variables.tf.json"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bundle, "build", lambda folder, _: folder.mkdir())


def export(text, *words):
    Path("backstop.yaml").write_text(text)
    return CliRunner().invoke(app, ["export", "terraform", "--out", "out", *words], catch_exceptions=False)


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def test_it_writes_the_module_and_prints_what_the_call_must_give():
    result = export(FILE + "kms_key_arn: terraform\n")
    assert (result.exit_code, sorted(path.name for path in Path("out").iterdir())) == (0, EXPORTED)
    assert '  source       = "./out"\n' in result.stdout
    assert '  kms_key_arn  = "" # The KMS key' in result.stdout
    assert 'source = "./out/rbac"' in result.stdout


def test_the_settings_may_come_from_standard_input():
    result = CliRunner().invoke(app, ["export", "terraform", "--out", "out", "--config", "-"], input=FILE)
    assert (result.exit_code, 'module "gpu_backstop_prod"' in result.stdout) == (0, True)


def test_it_replaces_its_own_export_and_no_other_clusters():
    assert export(FILE).exit_code == 0
    Path("out/mine.tf").write_text("# mine")
    before = contents()
    refused = export(FILE, "-c", "cluster=pro")
    assert (refused.exit_code, contents()) == (2, before)
    assert "was not exported for the cluster pro." in refused.stderr
    assert export(FILE, "-c", "dry_run=true").exit_code == 0
    assert contents().keys() == before.keys()
    assert contents() != before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cluster: prod", "emails: is required"),
        ("emails: a@example.com", "cluster: is required"),
        ("emails: a@example.com\nclusters: [a, b]", "choose one with --cluster: a, b"),
        (FILE + "vpc: {id: terraform, subnets: [subnet-0123abcd, terraform]}", "stands for a whole list"),
        (FILE + "kms_key_arn: var.key", "is not the ARN of a KMS key"),
    ],
)
def test_bad_settings_are_refused_and_nothing_is_written(text, cause):
    result = export(text)
    assert (result.exit_code, Path("out").exists()) == (2, False)
    assert cause in result.stderr


def test_what_has_no_translation_stops_the_export(monkeypatch):
    monkeypatch.delitem(resources.KINDS, "AWS::SSM::Document")
    result = export(FILE)
    assert (result.exit_code, Path("out").exists()) == (3, False)
    assert "no translation for BackstopPauseRunbook07736109, of type AWS::SSM::Document" in result.stderr


def test_without_node_it_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = export(FILE)
    assert (result.exit_code, "needs Node.js" in result.stderr) == (3, True)


def test_a_file_in_the_folders_place_is_named():
    Path("out").write_text("mine")
    result = export(FILE)
    assert (result.exit_code, Path("out").read_text()) == (3, "mine")
    assert "Not a directory" in result.stderr
