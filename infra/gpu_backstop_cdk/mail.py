"""The topic that every mail goes through."""

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sns as sns
from constructs import Construct

from gpu_backstop.settings import Settings


class Mail(Construct):
    def __init__(self, scope: Construct, id: str, *, settings: Settings) -> None:
        super().__init__(scope, id)
        self.topic: sns.ITopic
        if settings.topic_arn:
            self.topic = sns.Topic.from_topic_arn(self, "Existing", settings.topic_arn)
        else:
            # Never alias/aws/sns: CloudWatch cannot use that key, and its alarms would be dropped.
            key = kms.Key.from_key_arn(self, "Key", settings.kms_key_arn) if settings.kms_key_arn else None
            self.topic = sns.Topic(self, "Topic", display_name="gpu-backstop", master_key=key)
            self._demand_tls()
        for email in settings.emails:
            subscription = sns.CfnSubscription(
                self, email, topic_arn=self.topic.topic_arn, protocol="email", endpoint=email
            )
            if settings.topic_arn:  # SNS gives all who subscribe one address to a topic the same subscription
                subscription.apply_removal_policy(cdk.RemovalPolicy.RETAIN)

    def _demand_tls(self) -> None:
        """Not of AWS's services: between them, `aws:SecureTransport` may be withheld."""
        self.topic.add_to_resource_policy(
            iam.PolicyStatement(
                sid="AllowPublishThroughSSLOnly",
                effect=iam.Effect.DENY,
                principals=[iam.StarPrincipal()],
                actions=["sns:Publish"],
                resources=[self.topic.topic_arn],
                conditions={"Bool": {"aws:SecureTransport": "false", "aws:PrincipalIsAWSService": "false"}},
            )
        )

    def admit_alarms(self, alarm_arns: list[str]) -> None:
        """A policy that demands TLS replaces the default one, which let alarms in. An existing topic is left alone."""
        self.topic.add_to_resource_policy(
            iam.PolicyStatement(
                sid="AllowTheBackstopsAlarms",
                principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
                actions=["sns:Publish"],
                resources=[self.topic.topic_arn],
                conditions={
                    "ArnEquals": {"aws:SourceArn": alarm_arns},
                    "StringEquals": {"aws:SourceAccount": cdk.Stack.of(self).account},
                },
            )
        )
