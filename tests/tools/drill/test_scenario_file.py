import pytest

from gpu_backstop_config.text import BadInput
from gpu_backstop_drill.scenario import parse_scenario, read_scenario

HEAD = "minutes: 60\npools:\n  - {name: gpu, nodes: 3}\n  - {name: cpu, nodes: 1, kind: plain}\n"
DOWN = "condition: {type: Ready, status: False}"


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("karpentr: down", r"5: karpentr: .*karpenter"),
        ("karpenter: off", r"5: karpenter: .*repair-off"),
        ("settings:\n  alert_after: soon", r"6: settings.alert_after: "),
        ("settings: {alert_aftr: 5m}", r"5: settings.alert_aftr: .*alert_after"),
        ("  - {name: gpu, nodes: 1}", r"5: pools\[2\].name: there is already a pool named gpu"),
        ("  - {name: big, nodes: 4999}", r"pools: a drill takes at most 5000 nodes"),
        ("  - {name: GPU 2, nodes: 1}", r"5: pools\[2\].name: must be a name in lower case"),
        ("events:\n  - {at: 0}", r"6: events\[0\]: this event does nothing"),
        ("events:\n  - {at: true, api: up}", r"6: events\[0\].at: must be a number"),
        (f"events:\n  - {{at: 0, {DOWN}}}", r"6: events\[0\]: condition needs nodes"),
        ("events:\n  - {at: 0, nodes: [gpu-1], api: up}", r"6: events\[0\]: api takes no nodes"),
        (f"events:\n  - at: 0\n    {DOWN}\n    nodes: [gpu-4]", r"8: events\[0\].nodes: there is no gpu-4 at minute 0"),
        (f"events:\n  - {{at: 0, nodes: [tpu-1], {DOWN}}}", r"6: events\[0\].nodes: no node is named tpu-1"),
        (f"events:\n  - {{at: 0, nodes: [cpu-1], claim_{DOWN}}}", r"6: events\[0\].nodes: cpu-1 has no NodeClaim"),
        ("events:\n  - {at: 0, launch: {pool: tpu}}", r"6: events\[0\].launch.pool: no pool is named tpu"),
        ("events:\n  - {at: 0, launch: {pool: gpu, ready_after: -1}}", r"ready_after: must be .*minutes, or never"),
        ("events:\n  - {at: 0, run: [status, --profile=prod]}", r"6: events\[0\].run: --profile would lead out"),
        ("events:\n  - {at: 0, run: [drill]}", r"6: events\[0\].run: a drill cannot run a drill"),
        ("events:\n  - {at: 0, run: [export, terraform]}", r"6: events\[0\].run: export would lead out"),
        ("files: {../notes.txt: text}", r"5: files.*with no folder"),
        ("files: {backstop.yaml: text}", r"5: files.backstop.yaml: the drill writes this file itself"),
        ("expect: {mails: [incident soon]}", r"5: expect.mails\[0\]: must be like: incident 45-48"),
    ],
)
def test_a_fault_is_named_by_line_and_key(rest, message):
    with pytest.raises(BadInput, match=message):
        parse_scenario(HEAD + rest, "outage.yaml")


def test_values_are_read_as_people_type_them():
    events = f"""events:
  - {{at: 9, nodes: gpu-4, {DOWN}, annotate: {{karpenter.sh/do-not-repair: true}}, gpus: null}}
  - {{at: 1, launch: {{pool: gpu, count: 1, ready_after: never}}}}
  - {{at: 2, run: [hold, gpu-1, --for, 90]}}
"""
    failure, launch, command = parse_scenario(HEAD + events).plot.events
    assert (failure.nodes, failure.condition.status) == (("gpu-4",), "False")
    assert failure.annotate == {"karpenter.sh/do-not-repair": "true"}
    assert failure.effects == ["condition", "annotate", "gpus"]
    assert launch.launch.ready_after is None
    assert command.run == ("hold", "gpu-1", "--for", "90")


def test_gpu_power_may_be_quoted_like_any_other_number():
    events = 'events:\n  - {at: "0", nodes: gpu-1, gpu_power: "0.55"}\n  - {at: 1, nodes: gpu-1, gpu_power: null}'
    assert [event.gpu_power for event in parse_scenario(HEAD + events).plot.events] == [0.55, None]


def test_an_anchor_saves_naming_the_nodes_twice():
    events = f"events:\n  - {{at: 0, nodes: &two [gpu-1, gpu-2], {DOWN}}}\n  - {{at: 1, nodes: *two, pods: protected}}"
    assert parse_scenario(HEAD + events).plot.events[1].nodes == ("gpu-1", "gpu-2")


def test_the_cluster_and_emails_are_filled_in():
    settings = parse_scenario(HEAD + "settings: {dry_run: true}").settings
    assert (settings.cluster, settings.emails, settings.dry_run) == ("prod", ("oncall@example.com",), True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "outage.yaml"
    path.write_bytes(HEAD.replace("\n", "\r\n").encode(encoding))
    assert read_scenario(path).plot == parse_scenario(HEAD).plot
