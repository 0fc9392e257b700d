import json
from types import SimpleNamespace

from gpu_backstop.resource_names import FORWARDED
from gpu_backstop_drill import observations
from gpu_backstop_drill.cluster.kinds import CLUSTER_ROLE
from tests.tools.cli.deployed import QUICK, denied, deployed, ok, report, running

ALARM = "gpu-backstop-prod-node-overdue"


def failures(outcome):
    return {check["name"]: check["detail"] for check in outcome["checks"] if check["status"] != "pass"}


def alarm_state(world):
    return world.aws.alarms.by_name[ALARM].state


def test_a_test_mail_travels_the_whole_way_and_removes_nothing(outage):
    outage.advance_to(2)
    outcome = report(outage, "test")
    assert (outcome["ok"], failures(outcome)) == (True, {})
    assert "Kubernetes: delete nodeclaims" in [check["name"] for check in outcome["checks"]]
    assert [mail.subject for mail in outage.mails] == [
        "[prod] TEST: the backstop works, no action needed",
        'ALARM: "gpu-backstop-prod-incident-failed" in us-east-1',
    ]
    assert [alert["state"] for alert in observations.alerts(outage)] == ["open"]
    assert [execution.started_by for execution in outage.executions] == ["alarm"]
    assert (alarm_state(outage), observations.deeds(outage)) == ("OK", [])
    assert "look for a mail" in ok(outage, "test")


def test_it_works_during_an_incident_and_leaves_the_alarm_raised(outage):
    ok(outage, "pause", "--for", "1h")
    outage.advance_to(6)
    assert alarm_state(outage) == "ALARM"
    assert report(outage, "test")["ok"]
    assert alarm_state(outage) == "ALARM"
    assert [execution.status for execution in outage.executions] == ["RUNNING", "SUCCEEDED"]
    assert "gpu-1" in running(outage)


def test_a_termination_that_was_not_tried_is_not_taken_as_proved():
    with deployed(settings={**QUICK, "dry_run": True}) as world:
        outcome = report(world, "test")
    assert outcome["ok"]
    assert [(check["name"], check["status"]) for check in outcome["checks"] if "terminate" in check["name"]] == [
        ("EC2: terminate instances", "skip")
    ]


def test_a_missing_right_fails_the_test(world):
    world.cluster.store.discard(CLUSTER_ROLE, "gpu-backstop-round")
    command = world.run("test")
    assert command.exit_code == 1
    assert "FAIL      Kubernetes: delete nodeclaims" in command.output


def test_a_rule_that_starts_nothing_is_named_and_the_alarm_is_put_back(world):
    world.aws.rules._rules.clear()
    assert list(failures(report(world, "test", "--timeout", "1m"))) == ["Rule and state machine"]
    assert alarm_state(world) == "OK"


def test_a_round_that_crashes_is_named(world):
    world.happen(stack="round-crashes")
    assert list(failures(report(world, "test", "--timeout", "1m"))) == ["Round function"]


def test_a_topic_that_refuses_is_named(world):
    with world.intercept(denied("Publish", caller="state-machine")):
        found = failures(report(world, "test"))
    assert list(found) == ["Topic"]
    assert "not authorized" in found["Topic"]


def test_a_missing_alarm_is_named(world):
    del world.aws.alarms.by_name[ALARM]
    assert list(failures(report(world, "test"))) == ["Alarm"]


def test_the_alarm_is_put_back_when_the_command_fails_midway(world):
    with world.intercept(denied("DescribeExecution")):
        assert world.run("test").exit_code == 3
    assert alarm_state(world) == "OK"


def test_a_topic_that_lets_the_roles_in_and_not_cloudwatch_is_named(world):
    for statements in world.aws.iam.resource_policies.values():
        statements[:] = [one for one in statements if one.get("Sid") != "AllowTheBackstopsAlarms"]
    assert list(failures(report(world, "test"))) == ["Watchdog alarm"]
    assert world.aws.alarms.by_name["gpu-backstop-prod-incident-failed"].state == "OK"


def test_a_bus_that_refuses_is_named(world):
    with world.intercept(denied("PutEvents", caller="round")):
        assert list(failures(report(world, "test"))) == ["EventBridge: put events"]


def test_a_forwarder_passes_only_if_its_log_shows_this_tests_alert(world):
    def filter_log_events(request):
        """Only PagerDuty's has forwarded what came over the bus."""
        keys = [alert["key"] for alert in observations.alerts(world) if request.params["logGroupName"] == "pagerduty"]
        lines = (f"{FORWARDED} {key}" for key in keys)
        terms = request.params["filterPattern"].replace('"', "").split()
        return {"events": [{"message": line} for line in lines if all(term in line for term in terms)]}

    ssm, name = world.client("ssm"), "/gpu-backstop/prod/resources"
    resources = json.loads(ssm.get_parameter(Name=name)["Parameter"]["Value"])
    resources["forwarder_logs"] = {"pagerduty": "pagerduty", "slack": "slack"}
    ssm.put_parameter(Name=name, Value=json.dumps(resources), Overwrite=True)
    world.aws.gateway.models["logs"] = SimpleNamespace(filter_log_events=filter_log_events)
    assert list(failures(report(world, "test", "--timeout", "1m"))) == ["Forwarding to slack"]
