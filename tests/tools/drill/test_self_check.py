"""The daily self-check, through the synthesized stack."""

from gpu_backstop_drill import observations
from tests.tools.cli.deployed import denied, deployed
from tests.tools.cli.surroundings import answer


def failed(world):
    return world.invoke("round", {"step": "self-check", "emails": ["oncall@example.com"]}).result["failed"]


def states(world):
    return [one["state"] for one in observations.alerts(world) if one["key"].endswith("/self-check")]


def test_a_dead_probe_fails_it_each_time_and_its_alert_resolves_when_it_passes():
    with deployed() as world:
        assert (failed(world), states(world)) == ([], [])
        world.happen(stack="probe-crashes")
        world.advance(6)
        assert failed(world) == failed(world) == ["The probe runs"]
        assert "The probe last ran at 02:14" in world.mails[-1].body
        world.happen(stack="probe-works")
        world.advance()
        assert (failed(world), failed(world), states(world)) == ([], [], ["open", "open", "resolved"])


def test_a_probe_that_runs_and_cannot_mail_fails_it_too():
    with deployed() as world, world.intercept(denied("Publish", caller="probe")):
        world.happen(
            nodes=["gpu-1"],
            condition={"type": "AcceleratedHardwareReady", "status": "False", "reason": "NvidiaXID79Error"},
        )
        world.advance(12)
        assert failed(world) == ["The probe runs"]


def test_an_unsubscribed_address_is_told_on_the_bus_though_another_subscriber_remains():
    with deployed() as world:
        queue = {"SubscriptionArn": "arn:aws:sns:x", "Protocol": "sqs", "Endpoint": "arn:aws:sqs:x"}
        gone = {"SubscriptionArn": "Deleted", "Protocol": "email", "Endpoint": "oncall@example.com"}
        answer(world, "sns", list_subscriptions_by_topic={"Subscriptions": [queue, gone]})
        assert (failed(world), states(world)) == (["SNS: every address in `emails` is subscribed"], ["open"])


def test_each_service_that_a_quiet_day_does_not_use_is_tried():
    with deployed() as world:
        for operation, name in (("PutEvents", "EventBridge"), ("PutObject", "S3"), ("Query", "DynamoDB")):
            with world.intercept(denied(operation, caller="round")):
                assert [check.partition(":")[0] for check in failed(world)] == [name]
        assert "--revert-drift" in world.mails[-1].body


def test_a_test_pages_only_if_the_probe_can_resolve_it_and_one_that_passes_resolves_the_self_check():
    with deployed() as world:
        world.happen(stack="probe-crashes")
        world.advance(6)
        assert (failed(world), world.run("test").exit_code) == (["The probe runs"], 1)
        world.happen(stack="probe-works")
        world.advance()
        assert (world.run("test").exit_code, states(world)) == (0, ["open", "resolved"])
        tests = [one for one in observations.alerts(world) if "/test/" in one["key"] and one["state"] == "open"]
        assert [one["action_needed"] for one in tests] == [False, True]
