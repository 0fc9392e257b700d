import codecs
from datetime import timedelta
from pathlib import Path

import pytest

from gpu_backstop.core.policy import Policy
from gpu_backstop_cdk.app import read_settings
from gpu_backstop_config.settings_file import load_settings
from gpu_backstop_config.text import BadInput

BASE = "cluster: prod\nemails: oncall@example.com\n"
FLEET = """\
emails: oncall@example.com
breaker: {max_nodes: 4}
clusters:
  - prod
  - cluster: research
    region: eu-west-1
    emails: [lab@example.com]
    breaker: {window: 2h}
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text, **context):
    if text is not None:
        Path("backstop.yaml").write_text(text, encoding="utf-8")
    return [*read_settings(context).values()]


def faults(text, **context):
    with pytest.raises(BadInput) as raised:
        load(text, **context)
    return str(raised.value).splitlines()


def test_a_cluster_and_an_address_are_enough():
    [settings] = load(None, cluster="prod", email="oncall@example.com")
    assert settings.emails == ("oncall@example.com",)
    assert settings.policy == Policy(cluster="prod")


def test_with_nothing_given_each_missing_key_says_how_to_give_it():
    assert faults(None) == [
        "settings: cluster: is required: add -c cluster=NAME, or put it in backstop.yaml",
        "settings: emails: is required: add -c email=ADDRESS, or put it in backstop.yaml",
    ]


def test_a_topic_of_your_own_needs_no_address():
    assert load("cluster: prod\ntopic_arn: arn:aws:sns:us-east-1:111122223333:pager")[0].emails == ()


def test_the_command_line_overrides_the_file_key_by_key():
    context = {"alert_after": "1h", "breaker.window": "2h", "remove": "down, no-gpu", "prices.p5.48xlarge": "30"}
    [settings] = load(BASE + "alert_after: 30m\nbreaker: {max_nodes: 4}", **context, exclude="[a=b, c]")
    assert settings.alert_after == timedelta(hours=1)
    assert (settings.breaker.max_nodes, settings.breaker.window) == (4, timedelta(hours=2))
    assert settings.remove == ("down", "no-gpu")
    assert settings.prices == {"p5.48xlarge": 30}
    assert settings.exclude == ("a=b", "c")


def test_the_context_of_cdk_json_may_hold_whole_values():
    [settings] = load(BASE, dry_run=True, tags={"team": "ml"})
    assert (settings.dry_run, settings.tags) == (True, {"team": "ml"})


def test_a_mistyped_context_key_is_refused_and_the_cdks_own_are_not():
    cdks = {"aws:cdk:enable-path-metadata": True, "@aws-cdk/core:checkSecretUsage": True, "cli-telemetry": False}
    assert faults(BASE, dryrun="true", **cdks) == ["-c: dryrun: unknown key; did you mean dry_run?"]


def test_another_file_can_be_named():
    Path("other.yaml").write_text("cluster: other\nemails: a@example.com")
    assert load(BASE, config="other.yaml")[0].cluster == "other"
    assert faults(BASE, config="absent.yaml") == ["absent.yaml: No such file or directory"]


def test_two_spellings_of_the_file_are_not_guessed_between():
    Path("backstop.yml").write_text(BASE)
    assert load(None)[0].cluster == "prod"
    assert "keep one" in faults(BASE)[0]


@pytest.mark.parametrize("typed", ["90m", "90 min", "1h30m", "1.5h", "'1 hour 30 minutes'"])
def test_durations_are_read_as_people_type_them(typed):
    assert load(BASE + f"alert_after: {typed}")[0].alert_after == timedelta(minutes=90)


@pytest.mark.parametrize(
    "typed",
    ["[a@example.com, b@example.com]", "a@example.com, b@example.com", "a@example.com;b@example.com;a@example.com"],
)
def test_addresses_may_be_a_list_or_a_line(typed):
    assert load(f"cluster: prod\nemails: {typed}")[0].emails == ("a@example.com", "b@example.com")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"# Zürich\n---\n{text}\n\n".encode("cp1252"),
    ],
    ids=["bom", "crlf", "powershell", "ansi"],
)
def test_a_file_reads_the_same_however_it_was_saved(save):
    Path("saved.yaml").write_bytes(save(FLEET))
    assert load_settings("saved.yaml") == load(FLEET)


def test_digits_stay_as_typed():
    [settings] = load("cluster: 2026\nemails: a@example.com\naccount: 012345678901\ntags: {version: 1.10}")
    assert (settings.cluster, settings.account, settings.tags) == ("2026", "012345678901", {"version": "1.10"})


def test_a_section_whose_keys_are_all_commented_out_is_as_if_absent():
    assert load(BASE + "breaker:\nprices:\ntags:\nvpc:\n") == load(BASE)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("alert-after: 1h", ":3: alert-after: unknown key; did you mean alert_after?"),
        ("alert_after: 45", ":3: alert_after: '45' is not a duration"),
        ("dry_run: maybe", ":3: dry_run: must be true or false, not 'maybe'"),
        ("dry_run:", ":3: dry_run: must be true or false, not empty"),
        ("cluster_access: root", ":3: cluster_access: must be 'rbac', 'admin' or 'manual', not 'root'"),
        ("retention: 36h", ":3: retention: must be a whole number of days"),
        ("topic_arn: arn:aws:sns:us-east-1:111122223333:a.fifo", "not FIFO"),
        ("kms_key_arn: arn:aws:kms:us-east-1:111122223333:alias/aws/sns", "an alias will not do"),
        ("tags: {'aws:team': a}", "is not a tag key"),
        ("vpc: {subnets: [subnet-0123abcd]}", ":3: vpc: give security_groups, or the VPC's id"),
        ("vpc: {id: vpc-0123abcd, subnets: []}", ":3: vpc: subnets must list 1 to 16"),
        ("warn_after: 1h", "warn_after (1h) must be shorter than alert_after (45m)"),
        ("region: eu-west-1\ntopic_arn: arn:aws:sns:us-east-1:111122223333:a", "must all be in the cluster's region"),
        ("clusters: [a]", ":1: cluster: give either cluster or clusters, not both"),
        (f"exclude: [{', '.join(f'team=research-{n}' for n in range(200))}]", "Lambda's 4 KB environment"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_setting_gets_one_line(line, fault):
    [found] = faults(BASE + line)
    assert fault in found


def test_every_fault_is_reported_at_once():
    assert [fault.split(": ")[1] for fault in faults("scope: cpu\nemails: nobody", settle="5")] == [
        "cluster",
        "scope",
        "settle",
        "emails",
    ]


def test_the_arn_of_a_cluster_is_refused_with_its_name():
    [fault] = faults(None, cluster="arn:aws:eks:us-east-1:111122223333:cluster/prod", email="a@example.com")
    assert fault == "-c: cluster: must be the cluster's name, not its ARN: prod"


def test_clusters_share_the_top_level_and_override_it():
    prod, research = load(FLEET)
    assert (prod.cluster, prod.emails, prod.region) == ("prod", ("oncall@example.com",), None)
    assert (research.emails, research.region) == (("lab@example.com",), "eu-west-1")
    assert (research.breaker.max_nodes, research.breaker.window) == (4, timedelta(hours=2))


def test_the_command_line_picks_one_of_the_clusters():
    assert [settings.region for settings in load(FLEET, cluster="research")] == ["eu-west-1"]
    assert faults(FLEET, cluster="reserch") == ["backstop.yaml:3: clusters: has no 'reserch'; did you mean research?"]


def test_a_shared_fault_is_said_once_and_a_clusters_own_has_its_line():
    assert faults(FLEET + "    scope: cpu\ndashbord: true") == [
        "backstop.yaml:10: dashbord: unknown key; did you mean dashboard?",
        "backstop.yaml:9: scope: must be 'gpu' or 'all', not 'cpu'",
    ]


@pytest.mark.parametrize(
    ("clusters", "fault"),
    [("[a, a]", "listed twice"), ("[]", "must list 1 to"), ("", "must list 1 to"), ("[{name: a}]", "`cluster: NAME`")],
)
def test_a_bad_list_of_clusters_is_refused(clusters, fault):
    assert fault in faults(f"emails: a@example.com\nclusters: {clusters}")[0]


def test_only_a_command_that_deploys_nothing_may_go_without_settings():
    assert read_settings({"aws:cdk:bundling-stacks": []}) == {}
    with pytest.raises(BadInput):
        read_settings({"aws:cdk:bundling-stacks": ["**"]})


def test_the_functions_get_the_policy_and_no_address():
    [settings] = load(BASE + "repeat_every: 6h\nbreaker: {max_nodes: 1}\nprices: {p5.48xlarge: 30}")
    sent = settings.policy.model_dump_json(exclude_defaults=True)
    assert "example.com" not in sent
    assert Policy.model_validate_json(sent) == settings.policy
    assert (settings.policy.repeat_every, settings.policy.breaker.max_nodes) == (timedelta(hours=6), 1)
