import pytest

from gpu_backstop_drill.aws.requests import AwsError
from tests.tools.cli.deployed import failing, ok
from tests.tools.cli.surroundings import answer


def link(world, topic=None):
    topic = topic or world.aws.functions.by_role["round"].variables["BACKSTOP_TOPIC"]
    return f"https://sns.example.com/confirmation.html?TopicArn={topic}&Token=abc123&Endpoint=oncall@example.com"


@pytest.fixture(autouse=True)
def _sns(world):
    attributes = {"Endpoint": "oncall@example.com", "ConfirmationWasAuthenticated": "true"}
    answer(
        world,
        "sns",
        confirm_subscription={"SubscriptionArn": "arn:x"},
        get_subscription_attributes={"Attributes": attributes},
    )


def test_it_confirms_so_that_only_credentials_can_unsubscribe(world):
    assert ok(world, "confirm", link(world)).startswith("oncall@example.com is confirmed")
    [call] = (call for call in world.calls.effective if call.operation == "ConfirmSubscription")
    assert (call.params["Token"], call.params["AuthenticateOnUnsubscribe"]) == ("abc123", "true")


def test_a_link_that_is_cut_for_another_topic_lapsed_or_already_followed_is_refused(world):
    def refusal(text):
        command = world.run("confirm", text)
        assert command.exit_code
        return command.output

    assert "no TopicArn and Token" in refusal(link(world).partition("&")[0])
    assert "this backstop mails through" in refusal(link(world, "arn:aws:sns:us-east-1:111122223333:other"))
    with world.intercept(failing("ConfirmSubscription", AwsError("InvalidParameter", "Invalid token"))):
        assert "48 hours" in refusal(link(world))
    answer(world, "sns", get_subscription_attributes={"Attributes": {"ConfirmationWasAuthenticated": "false"}})
    assert "anyone can unsubscribe" in refusal(link(world))
