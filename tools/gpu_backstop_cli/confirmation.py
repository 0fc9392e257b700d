"""Confirming a subscription so that the link in each mail cannot end it."""

from urllib.parse import parse_qs

from gpu_backstop.adapters.aws import AWS_ERRORS, error_code
from gpu_backstop_cli.connect.deployment import Deployment
from gpu_backstop_cli.exits import Refused
from gpu_backstop_config.text import BadInput


def read_link(link: str) -> tuple[str, str]:
    """Its topic and its token. The link is never followed."""
    query = parse_qs(link.strip().strip("<>").partition("?")[2])
    if not ("TopicArn" in query and "Token" in query):
        raise BadInput("That link has no TopicArn and Token. Copy the address of 'Confirm subscription' in AWS's mail.")
    return query["TopicArn"][0], query["Token"][0]


def confirm_subscription(deployment: Deployment, topic: str, token: str) -> str:
    """Returns the address."""
    if topic != deployment.resources.topic_arn:
        raise Refused(
            f"That link is for {topic[:300]}, and this backstop mails through {deployment.resources.topic_arn}."
        )
    sns = deployment.aws.client("sns")
    try:
        arn = sns.confirm_subscription(TopicArn=topic, Token=token, AuthenticateOnUnsubscribe="true")["SubscriptionArn"]
    except AWS_ERRORS as error:
        if error_code(error) != "InvalidParameter":
            raise
        raise Refused(
            "SNS refused the link, which lasts 48 hours. `gpu-backstop doctor` says how to get another."
        ) from None
    attributes = sns.get_subscription_attributes(SubscriptionArn=arn)["Attributes"]
    if attributes.get("ConfirmationWasAuthenticated") != "true":
        raise Refused(
            "The link had been followed already, so anyone can unsubscribe. `gpu-backstop doctor` has the repair."
        )
    return attributes["Endpoint"]
