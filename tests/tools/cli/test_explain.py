import copy
import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gpu_backstop_cli.explain import kubectl_output
from gpu_backstop_cli.main import app
from gpu_backstop_drill import observations
from gpu_backstop_drill.calls import ServerError
from gpu_backstop_drill.clock import moment_of
from gpu_backstop_drill.cluster.store import stamp
from tests.paths import ROOT
from tests.tools.cli.deployed import failing, report
from tests.tools.drill.worlds import SILENT

NOW = ("--now", "2026-12-09T03:00:00Z")
SAMPLE = json.loads((ROOT / "examples/nodes.json").read_text())
ITEMS = SAMPLE["items"]
NODES, CLAIMS = ITEMS[:-1], ITEMS[-1:]


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(data, *words):
    return CliRunner().invoke(app, ["explain", "-", *NOW, *words], input=data, catch_exceptions=False)


def explain(data, *words):
    result = run(data if isinstance(data, str | bytes) else json.dumps(data), "--json", *words)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def down_node(labels=None, **parts):
    changed = copy.deepcopy(NODES[0])
    changed["metadata"]["labels"] |= labels or {}
    for part, keys in parts.items():
        changed[part] |= keys
    return changed


def kindless(items):
    return [{key: value for key, value in item.items() if key not in ("kind", "apiVersion")} for item in items]


def test_each_failed_node_in_scope_has_its_finding_time_price_and_fate():
    found = explain(SAMPLE)
    keys = ("name", "finding", "failed_minutes", "usd_per_hour", "removal_at")
    assert [tuple(map(node.get, keys)) for node in found["nodes"]] == [
        ("train-1", "down", 50, 55.04, "2026-12-09T03:00:00Z"),
        ("train-2", "down", 20, 55.04, "2026-12-09T03:00:00Z"),
        ("serve-1", "degraded", 30, 10.4926, None),
        ("serve-2", "no-gpu", 165, 10.4926, None),
    ]
    assert "over 20% of the pool" in found["nodes"][0]["why_unrepaired"]
    assert (found["total"], found["in_scope"], found["not_ready_out_of_scope"]) == (6, 5, 1)
    assert all(source in " ".join(found["cannot_know"]) for source in ("EC2", "ledger"))


@pytest.mark.parametrize(("deleted", "promised"), [(None, True), ("2026-12-09T02:50:00Z", False)])
def test_a_cordon_is_not_promised_for_a_node_that_is_being_deleted(deleted, promised):
    Path("backstop.yaml").write_text("quarantine: true")
    degraded = next(node for node in NODES if node["metadata"]["name"] == "serve-1")
    [found] = explain({**degraded, "metadata": {**degraded["metadata"], "deletionTimestamp": deleted}})["nodes"]
    assert ("Cordoned at once" in found["outlook"]) is promised


def test_the_deploy_page_shows_what_is_printed():
    first_lines = run(json.dumps(SAMPLE)).stdout.splitlines()[:10]
    assert "\n".join(first_lines) in (ROOT / "docs/deploy.md").read_text()


BULK = {"images": [{"names": ["a", "b"], "sizeBytes": 1}]}
FORMS = {
    "yaml": yaml.safe_dump(SAMPLE),
    "yaml with images": yaml.safe_dump({"items": [{**item, "status": item["status"] | BULK} for item in ITEMS]}),
    "yaml unquoted": yaml.safe_dump(SAMPLE).replace("'", ""),
    "yaml documents": yaml.safe_dump_all(ITEMS, explicit_start=True),
    "array": json.dumps(ITEMS),
    "json lines": "\n".join(map(json.dumps, ITEMS)),
    "two typed lists": json.dumps({"kind": "NodeList", "items": kindless(NODES)})
    + json.dumps({"kind": "NodeClaimList", "items": kindless(CLAIMS)}, indent=4),
    "twice": json.dumps([*ITEMS, *ITEMS]),
    "powershell": json.dumps(SAMPLE, indent=4).replace("\n", "\r\n").encode("utf-16"),
    "byte-order mark": yaml.safe_dump(SAMPLE).encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_dump_reads_the_same(form):
    assert explain(FORMS[form]) == explain(SAMPLE)


def test_nodes_and_claims_may_come_in_two_files():
    Path("claims.yaml").write_text(yaml.safe_dump({"items": CLAIMS}))
    assert explain({"items": NODES}, "claims.yaml") == explain(SAMPLE)


def test_objects_of_other_kinds_are_skipped_and_named():
    found = explain([*ITEMS, {"kind": "Service", "metadata": {"name": "train-1"}}])
    assert found["nodes"] == explain(SAMPLE)["nodes"]
    assert "skipped: 'Service'" in " ".join(found["cannot_know"])


def test_it_says_when_claims_or_their_nodes_are_missing():
    assert "Without NodeClaims" in " ".join(explain(NODES)["cannot_know"])
    assert "serve-5x7kq" in " ".join(explain([NODES[0], *CLAIMS])["cannot_know"])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "is empty"),
        ("NAME    STATUS\ngpu-1   NotReady\n", "kubectl's table"),
        (json.dumps(SAMPLE)[:-200], "not valid"),
        (json.dumps({"kind": "PodList", "items": [{"metadata": {"name": "a"}}]}), "no Node, only Pod"),
        (json.dumps(CLAIMS), "no Node, only NodeClaim"),
        ('{"kind": "Status", "code": 403}', "only Status"),
        ("error: You must be logged in to the server", "no Kubernetes object"),
        ('{"items": [1]}', "no Kubernetes object"),
        ("[" * 100_000, "nest"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_no_dump_of_nodes_never_passes_for_a_healthy_cluster(data, cause):
    result = run(data)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def as_served(node):
    """With the fields that the API server always fills in."""
    metadata = node["metadata"] | {"resourceVersion": "7", "uid": "u"}
    return node | {"metadata": metadata, "status": node["status"] | BULK | {"nodeInfo": {"architecture": "amd64"}}}


SERVED = [as_served(NODES[0]), as_served(NODES[4])]
WHOLE = {
    "list": yaml.safe_dump({"apiVersion": "v1", "items": SERVED, "kind": "List", "metadata": {}}),
    "kind first": f"kind: List\n{yaml.safe_dump({'items': SERVED})}",
    "one node": yaml.safe_dump(SERVED[1]),
    "documents": yaml.safe_dump_all(SERVED),
    "array": yaml.safe_dump(SERVED),
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("form", WHOLE)
def test_yaml_cut_at_any_line_never_makes_a_healthy_node_down(form):
    lines, healthy = WHOLE[form].splitlines(keepends=True), NODES[4]["metadata"]["name"]
    assert healthy not in [node["name"] for node in explain(WHOLE[form])["nodes"]]
    results = [run("".join(lines[:end]), "--json") for end in range(1, len(lines))]
    found = [node for result in results if result.exit_code == 0 for node in json.loads(result.stdout)["nodes"]]
    assert healthy not in [node["name"] for node in found]
    assert any("is cut short" in result.stderr for result in results)


def test_kubectls_list_without_its_closing_kind_is_cut_short():
    result = run(WHOLE["list"].partition("kind: List")[0])
    assert (result.exit_code, result.stdout) == (2, "")
    assert "is cut short: it has `items` and no closing `kind: List`" in result.stderr


def test_a_whole_node_that_never_reported_is_not_taken_for_a_cut():
    node = copy.deepcopy(SERVED[1])
    del node["status"]["conditions"]
    assert explain(yaml.safe_dump(node)) == explain(node)


def test_a_label_called_images_is_read():
    Path("backstop.yaml").write_text("exclude: images=keep")
    node = down_node({"images": "keep"})
    assert explain(yaml.safe_dump(node)) == explain(node) != explain(down_node())


def test_a_dump_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(kubectl_output, "LIMIT", 100)
    assert "larger than the limit" in run(json.dumps(SAMPLE)).stderr


def test_an_empty_cluster_has_no_failed_nodes():
    assert explain({"kind": "List", "items": []})["nodes"] == []


def test_an_unknown_price_or_time_is_null_and_never_zero():
    found = explain(down_node({"node.kubernetes.io/instance-type": "p9.48xlarge"}))
    assert (found["nodes"][0]["usd_per_hour"], found["cost"]["usd_per_hour"]) == (None, None)
    [node] = explain(down_node(status={"conditions": NODES[2]["status"]["conditions"], "allocatable": {"cpu": "8"}}))[
        "nodes"
    ]
    assert (node["finding"], node["failed_minutes"]) == ("no-gpu", None)


def test_one_malformed_node_is_reported_and_stops_no_other():
    found = explain([{"kind": "Node", "metadata": {"name": "\x1b[2J[/b]"}, "status": {"conditions": 7}}, NODES[0]])
    assert [node["finding"] for node in found["nodes"]] == ["suspect", "down"]
    assert "\\x1b[2J[/b]" in run(json.dumps({"metadata": {"name": "\x1b[2J[/b]"}, "status": 7})).stdout


@pytest.mark.parametrize(
    ("node", "fate"),
    [
        (down_node(), "deletes its NodeClaim. If the instance still runs at 03:10"),
        (down_node(metadata={"labels": {"node.kubernetes.io/instance-type": "g5.xlarge"}}), "terminates its instance"),
        (down_node({"eks.amazonaws.com/compute-type": "hybrid"}), "Never removed"),
        (down_node({"karpenter.sh/capacity-type": "reserved"}), "The breaker guards it"),
        (down_node(metadata={"annotations": {"gpu-backstop/hold-until": "2026-12-09T09:00:00Z"}}), "removal at 09:00"),
    ],
)
def test_the_fate_depends_on_the_kind_of_node_and_its_holds(node, fate):
    assert fate in explain(node)["nodes"][0]["outlook"]


def test_the_settings_come_from_backstop_yaml():
    Path("backstop.yaml").write_text("scope: all\nalert_after: 1h\ndry_run: true\nprices: {p5.48xlarge: 30}\n")
    nodes = {node["name"]: node for node in explain(SAMPLE)["nodes"]}
    assert (nodes["train-1"]["usd_per_hour"], nodes["train-1"]["removal_at"]) == (30, "2026-12-09T03:10:00Z")
    assert "dry_run" in nodes["web-1"]["outlook"]


@pytest.mark.slow
def test_a_large_outage_is_cut_short_for_people_and_whole_in_json():
    fleet = [
        down_node(metadata={"name": f"n-{n}"}, spec={"providerID": f"aws:///us-east-1a/i-{n:017x}"})
        for n in range(1000)
    ]
    assert len(explain(fleet)["nodes"]) == 1000
    said = run(json.dumps(fleet)).stdout
    assert "and 980 more" in said
    assert "Blackout: 1000 of 1000" in said


def test_on_a_live_cluster_it_foretells_what_the_backstop_then_does(outage):
    outage.advance_to(2)
    outage.happen(nodes=["gpu-2"], condition=SILENT)
    before = len(outage.calls.attempted)
    foretold = {node["name"]: node["removal_at"] for node in report(outage, "explain", "--context", "prod")["nodes"]}
    assert {call.operation.split()[0] for call in outage.calls.attempted[before:]} == {"list"}
    with outage.intercept(failing("list nodeclaims", ServerError())):
        assert "Karpenter is doing" in " ".join(report(outage, "explain", "--kubeconfig", "kubeconfig")["cannot_know"])
    with outage.intercept(failing("list nodes", ServerError())):
        assert outage.run("explain", "--context", "prod").exit_code == 3
    assert outage.run("explain").exit_code == 2
    outage.advance_to(6)
    fates = observations.fates(outage)
    assert foretold == {name: stamp(moment_of(fates[name].removed_minute)) for name in ("gpu-1", "gpu-2")}


def test_it_names_each_nodes_rule_and_warns_of_one_that_matches_no_node():
    Path("backstop.yaml").write_text((ROOT / "examples/training-and-inference.yaml").read_text())
    found = explain(down_node({"karpenter.sh/nodepool": "train"}))
    assert [(node["rule"], node["removal_at"]) for node in found["nodes"]] == [("karpenter.sh/nodepool=train", None)]
    assert 'The rule "karpenter.sh/nodepool=serve" matches no node in scope.' in found["warnings"]


def test_a_node_groups_spot_label_is_read_and_the_price_source_is_given_once():
    on_demand, spot = down_node(), down_node({"eks.amazonaws.com/capacityType": "SPOT"})
    spot["metadata"]["name"], spot["spec"]["providerID"] = "spot-1", "aws:///us-east-1a/i-0f1e1d00000000009"
    spot["metadata"]["labels"].pop("karpenter.sh/capacity-type", None)
    shown = run(json.dumps([on_demand, spot])).stdout
    assert (shown.count("on-demand list of"), shown.count("spot costs less")) == (1, 1)


@pytest.mark.parametrize(("named", "found"), [(None, []), ("bare-1", []), ("another", ["suspect"])])
def test_a_node_with_no_gpu_resource_is_judged_only_with_resourceslices(named, found):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2026-12-01T00:00:00Z"}
    node = down_node() | {"status": {"conditions": [ready]}}
    node["metadata"] |= {"name": "bare-1", "creationTimestamp": ready["lastTransitionTime"]}
    slices = [{"kind": "ResourceSlice", "metadata": {"name": "a"}, "spec": {"nodeName": named}}] if named else []
    assert [one["finding"] for one in explain(json.dumps([node, *slices]))["nodes"]] == found


def test_under_remove_dead_a_time_is_given_only_with_its_condition():
    Path("backstop.yaml").write_text("action: remove-dead")
    [node] = explain(down_node())["nodes"]
    assert (node["removal_reason"], "if EC2 shows it dead" in node["outlook"]) == ("overdue", True)


def test_a_tainted_node_is_judged_by_its_pods_if_the_dump_has_any():
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    taint = {"key": "ToBeDeletedByClusterAutoscaler", "timeAdded": "2026-12-09T01:00:00Z"}
    node = down_node(status=ready, spec={"taints": [taint]})

    def pod(on):
        spec = {"nodeName": on, "containers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]}
        return {"kind": "Pod", "metadata": {"name": "a"}, "spec": spec, "status": {"phase": "Running"}}

    found = [explain([node, *pods]) for pods in ([], [pod("another")], [pod("train-1")])]
    assert [one["nodes"][0]["finding"] for one in found] == ["stuck", "stuck", "suspect"]
    assert ["Without Pods" in str(one["cannot_know"]) for one in found] == [True, False, False]


@pytest.mark.parametrize("action", ["remove", "reboot"])
def test_a_node_that_karpenter_is_terminating_is_not_said_to_be_ours_to_terminate(action):
    Path("backstop.yaml").write_text(f"action: {action}")
    metadata = {"name": "train-abcde", "uid": "u", "deletionTimestamp": "2026-12-09T02:41:00Z"}
    status = {
        "providerID": NODES[0]["spec"]["providerID"],
        "conditions": [{"type": "InstanceTerminating", "status": "True"}],
    }
    [found] = explain([NODES[0], {"kind": "NodeClaim", "metadata": metadata, "status": status}])["nodes"]
    assert found["outlook"].startswith("Karpenter is already terminating it: it was deleted at 02:41 UTC.")
    assert "only if Karpenter has not finished" in found["outlook"]
    assert not any(words in found["outlook"] for words in ("terminates its instance", "unless it recovers", "reboot"))


@pytest.mark.parametrize(
    "keys", [{"kind": "node"}, {"kind": "Nodes"}, {"kind": "NodeList"}, {"Kind": "node"}, {"kind": "node", "items": []}]
)
def test_an_item_that_is_skipped_is_named_whatever_its_kind_and_however_many_others_there_are(keys):
    others = [{"kind": f"Kind{number}", "metadata": {"name": "x"}} for number in range(30)]
    result = run(json.dumps([*ITEMS[1:], *others, kindless(NODES)[0] | keys]), "--json")
    kind, found = next(iter(keys.values())), json.loads(result.stdout)
    assert {"kind": kind, "name": "train-1"} in found["skipped"]
    assert f"'{kind}' (train-1)" in result.stderr
    assert f"'{kind}' (train-1)" in " ".join(found["cannot_know"])
