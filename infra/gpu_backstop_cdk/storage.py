"""The ledger, the records of failures, and the receipts."""

from functools import partial

import aws_cdk as cdk
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from constructs import Construct

from gpu_backstop.resource_names import failures_table
from gpu_backstop.settings import Settings
from gpu_backstop_cdk.waivers import waive

# Kept when the stack is destroyed, but not when the deployment that made it is rolled back.
_KEPT = cdk.RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE


class Storage(Construct):
    def __init__(self, scope: Construct, id: str, *, settings: Settings) -> None:
        super().__init__(scope, id)
        key = kms.Key.from_key_arn(self, "Key", settings.kms_key_arn) if settings.kms_key_arn else None

        table = partial(
            dynamodb.Table,
            self,
            partition_key=dynamodb.Attribute(name="pk", type=dynamodb.AttributeType.STRING),
            sort_key=dynamodb.Attribute(name="sk", type=dynamodb.AttributeType.STRING),
            time_to_live_attribute="expires",
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            encryption_key=key,
        )
        self.table = table("Ledger", removal_policy=cdk.RemovalPolicy.DESTROY)
        waive(self.table, "DDB3", "The ledger holds running clocks. Restoring old ones could remove a node early.")

        self.failures = table(
            "Failures",
            table_name=failures_table(self.table.table_name),
            point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
                point_in_time_recovery_enabled=True
            ),
            removal_policy=_KEPT,
        )

        self.bucket = s3.Bucket(
            self,
            "Receipts",
            encryption=s3.BucketEncryption.KMS if key else s3.BucketEncryption.S3_MANAGED,
            encryption_key=key,
            bucket_key_enabled=True if key else None,
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            enforce_ssl=True,
            lifecycle_rules=[s3.LifecycleRule(expiration=cdk.Duration.days(settings.retention.days))],
            removal_policy=_KEPT,
        )
        waive(self.bucket, "S1", "Access logs would need a second bucket. CloudTrail's data events can record reads.")
