"""For each type of CloudFormation resource in the stack, the Terraform resources that do the same."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpu_backstop_terraform.properties import Json, Properties
from gpu_backstop_terraform.variables import CLUSTER_NAME

ZIP = "lambda.zip"


@dataclass(frozen=True)
class Document:
    """A value that an argument takes as text."""

    value: Any
    encoder: str = "jsonencode"


@dataclass(frozen=True)
class Part:
    """A resource of its own in Terraform, for what CloudFormation has as a property."""

    type: str
    arguments: Json
    suffix: str = ""  # of its label, where there are several of one type


@dataclass(frozen=True)
class Source:
    """What a translation needs beside the properties."""

    address: str
    made_up_name: str
    is_kept: bool

    def attribute(self, name: str) -> str:
        return f"${{{self.address}.{name}}}"


def _no_parts(_: Properties, __: Source) -> Iterator[Part]:
    yield from ()


@dataclass(frozen=True)
class Kind:
    type: str
    arguments: Callable[[Properties, Source], Json]
    parts: Callable[[Properties, Source], Iterator[Part]] = _no_parts
    # What `Ref` and each `Fn::GetAtt` give, with `it` for the resource. `Arn` is the attribute `arn` unless listed.
    references: Mapping[str, str] = field(default_factory=dict)


def _tags(it: Properties) -> Json:
    return {"tags": it.pairs("Tags", "Key")}


def _document(it: Properties, key: str) -> Document | None:
    return None if (value := it.get(key)) is None else Document(value)


def _alarm(it: Properties, _: Source) -> Json:
    it.skip("WarmUpConfiguration")  # ordering.py has what stands in for it
    return {
        **it.alike("AlarmName", "AlarmDescription", "AlarmActions", "ComparisonOperator", "Threshold"),
        **it.alike("EvaluationPeriods", "DatapointsToAlarm", "TreatMissingData", "Period", "Statistic"),
        **_metric(it),
        "metric_query": [_metric_query(query) for query in it.sections("Metrics")],
        **_tags(it),
    }


def _metric(it: Properties) -> Json:
    return {**it.alike("Namespace", "MetricName"), "dimensions": it.pairs("Dimensions", "Name")}


def _metric_query(it: Properties) -> Json:
    metric = [
        _metric(metric) | stat.alike("Period", "Stat")
        for stat in it.sections("MetricStat")
        for metric in stat.sections("Metric")
    ]
    return {**it.alike("Id", "Expression", "ReturnData"), "metric": metric}


def _dashboard(it: Properties, _: Source) -> Json:
    it.skip("Tags")  # the provider cannot tag a dashboard
    return it.alike("DashboardName", "DashboardBody")


def _table(it: Properties, source: Source) -> Json:
    return {
        "name": it.get("TableName") or source.made_up_name,
        **it.alike("BillingMode"),
        **{f"{key.get('KeyType').lower()}_key": key.get("AttributeName") for key in it.sections("KeySchema")},
        "attribute": [
            {"name": one.get("AttributeName"), "type": one.get("AttributeType")}
            for one in it.sections("AttributeDefinitions")
        ],
        "ttl": [ttl.alike("AttributeName", "Enabled") for ttl in it.sections("TimeToLiveSpecification")],
        "point_in_time_recovery": [
            {"enabled": recovery.get("PointInTimeRecoveryEnabled")}
            for recovery in it.sections("PointInTimeRecoverySpecification")
        ],
        # Without the block, the provider would leave a table on a key that the roles may no longer use.
        "server_side_encryption": [*map(_table_encryption, it.sections("SSESpecification"))] or [{"enabled": False}],
        # `prevent_destroy` goes with the module's block, when that is deleted. This stays, in AWS.
        "deletion_protection_enabled": source.is_kept,
        **_tags(it),
    }


def _table_encryption(it: Properties) -> Json:
    it.expect("SSEType", "KMS")
    return {"enabled": it.get("SSEEnabled"), "kms_key_arn": it.get("KMSMasterKeyId")}


def _security_group(it: Properties, _: Source) -> Json:
    """The provider ends its name, since a new group is made while the old one stands."""
    return {"name_prefix": "gpu-backstop-", "description": it.get("GroupDescription"), **it.alike("VpcId"), **_tags(it)}


def _egress_rules(it: Properties, source: Source) -> Iterator[Part]:
    for rule in it.sections("SecurityGroupEgress"):
        traffic = _traffic(rule)
        arguments = {"security_group_id": source.attribute("id"), "cidr_ipv4": rule.get("CidrIp"), **traffic}
        yield Part("aws_vpc_security_group_egress_rule", arguments, "_{ip_protocol}_{to_port}".format(**traffic))


def _ingress_rule(it: Properties, _: Source) -> Json:
    source = {"referenced_security_group_id": it.get("SourceSecurityGroupId")}
    return {"security_group_id": it.get("GroupId"), **source, **_traffic(it)}


def _traffic(it: Properties) -> Json:
    return it.alike("Description", "IpProtocol", "FromPort", "ToPort")


def _access_entry(it: Properties, _: Source) -> Json:
    it.skip("ClusterName")  # the variable has the same value, and makes the entry wait for the cluster
    return {"cluster_name": f"${{var.{CLUSTER_NAME}}}", **it.alike("PrincipalArn", "KubernetesGroups"), **_tags(it)}


def _access_policies(it: Properties, source: Source) -> Iterator[Part]:
    entry = {name: source.attribute(name) for name in ("cluster_name", "principal_arn")}
    for policy in it.sections("AccessPolicies"):
        scope = [scope.alike("Type") for scope in policy.sections("AccessScope")]
        yield Part("aws_eks_access_policy_association", {**entry, **policy.alike("PolicyArn"), "access_scope": scope})


def _rule(it: Properties, source: Source) -> Json:
    return {
        "name": source.made_up_name,
        **it.alike("Description", "State", "ScheduleExpression"),
        "event_pattern": _document(it, "EventPattern"),
        **_tags(it),
    }


def _targets(it: Properties, source: Source) -> Iterator[Part]:
    for target in it.sections("Targets"):
        target.skip("Id")  # its place in the list: taking one target away would delete another
        arn = target.get("Arn")
        label = arn.split(".")[1]
        arguments = {
            "rule": source.attribute("name"),
            "target_id": label,
            "arn": arn,
            **target.alike("RoleArn", "Input"),
            "retry_policy": [_retries(one) for one in target.sections("RetryPolicy")],
            "dead_letter_config": [one.alike("Arn") for one in target.sections("DeadLetterConfig")],
            "sqs_target": [one.alike("MessageGroupId") for one in target.sections("SqsParameters")],
        }
        yield Part("aws_cloudwatch_event_target", arguments, f"_to_{label}")


def _retries(it: Properties) -> Json:
    return it.alike("MaximumEventAgeInSeconds", "MaximumRetryAttempts")


def _role(it: Properties, source: Source) -> Json:
    return {
        "name": it.get("RoleName") or source.made_up_name,
        **it.alike("Description", "Path", "PermissionsBoundary"),
        "assume_role_policy": _document(it, "AssumeRolePolicyDocument"),
        **_tags(it),
    }


def _policy(it: Properties) -> Json:
    return {"policy": _document(it, "PolicyDocument")}


def _role_policy(it: Properties, _: Source) -> Json:
    return {"name": it.get("PolicyName"), "role": it.only("Roles"), **_policy(it)}


def _managed_policy(it: Properties, source: Source) -> Json:
    return {"name": source.made_up_name, **it.alike("Description", "Path"), **_policy(it)}


def _attachment(it: Properties, source: Source) -> Iterator[Part]:
    yield Part("aws_iam_role_policy_attachment", {"role": it.only("Roles"), "policy_arn": source.attribute("arn")})


def _function(it: Properties, source: Source) -> Json:
    it.skip("Code")  # an address in the CDK's bucket
    code = f"${{path.module}}/{ZIP}"
    return {
        "function_name": source.made_up_name,
        **it.alike("Description", "Handler", "Runtime", "Architectures", "MemorySize", "Timeout", "Role"),
        "filename": code,
        "source_code_hash": f'${{filebase64sha256("{code}")}}',
        "environment": [one.alike("Variables") for one in it.sections("Environment")],
        "logging_config": [{"log_format": "Text", **one.alike("LogGroup")} for one in it.sections("LoggingConfig")],
        "vpc_config": [one.alike("SubnetIds", "SecurityGroupIds") for one in it.sections("VpcConfig")],
        **_tags(it),
    }


def _invoke_config(it: Properties, _: Source) -> Json:
    destinations = [
        {"on_failure": [one.alike("Destination") for one in config.sections("OnFailure")]}
        for config in it.sections("DestinationConfig")
    ]
    return {**it.alike("FunctionName", "Qualifier"), **_retries(it), "destination_config": destinations}


def _event_source(it: Properties, _: Source) -> Json:
    return {**it.alike("FunctionName", "EventSourceArn", "BatchSize"), **_tags(it)}


def _permission(it: Properties, _: Source) -> Json:
    return it.alike("FunctionName", "Action", "Principal", "SourceArn")


def _log_group(it: Properties, source: Source) -> Json:
    return {"name": source.made_up_name, **it.alike("RetentionInDays"), **_tags(it)}


def _bucket(it: Properties, source: Source) -> Json:
    return {"bucket": source.made_up_name, **_tags(it)}


def _bucket_configuration(it: Properties, source: Source) -> Iterator[Part]:
    bucket = {"bucket": source.attribute("bucket")}
    for block in it.sections("PublicAccessBlockConfiguration"):
        flags = block.alike("BlockPublicAcls", "BlockPublicPolicy", "IgnorePublicAcls", "RestrictPublicBuckets")
        yield Part("aws_s3_bucket_public_access_block", bucket | flags)
    for encryption in it.sections("BucketEncryption"):
        rules = [_bucket_encryption(rule) for rule in encryption.sections("ServerSideEncryptionConfiguration")]
        yield Part("aws_s3_bucket_server_side_encryption_configuration", {**bucket, "rule": rules})
    for lifecycle in it.sections("LifecycleConfiguration"):
        rules = [_expiration(rule, number) for number, rule in enumerate(lifecycle.sections("Rules"))]
        yield Part("aws_s3_bucket_lifecycle_configuration", {**bucket, "rule": rules})


def _bucket_encryption(it: Properties) -> Json:
    default = [
        {"sse_algorithm": one.get("SSEAlgorithm"), "kms_master_key_id": one.get("KMSMasterKeyID")}
        for one in it.sections("ServerSideEncryptionByDefault")
    ]
    return {"apply_server_side_encryption_by_default": default, **it.alike("BucketKeyEnabled")}


def _expiration(it: Properties, number: int) -> Json:
    expiration = [{"days": it.get("ExpirationInDays")}]
    return {"id": f"rule-{number}", **it.alike("Status"), "filter": [{}], "expiration": expiration}


def _bucket_policy(it: Properties, _: Source) -> Json:
    return {**it.alike("Bucket"), **_policy(it)}


def _topic(it: Properties, source: Source) -> Json:
    return {"name": source.made_up_name, **it.alike("DisplayName", "KmsMasterKeyId"), **_tags(it)}


def _topic_policy(it: Properties, _: Source) -> Json:
    return {"arn": it.only("Topics"), **_policy(it)}


def _subscription(it: Properties, _: Source) -> Json:
    return it.alike("TopicArn", "Protocol", "Endpoint")


def _queue(it: Properties, source: Source) -> Json:
    flags = it.alike("FifoQueue", "ContentBasedDeduplication", "SqsManagedSseEnabled")
    return {
        "name": source.made_up_name + (".fifo" if flags["fifo_queue"] else ""),
        **flags,
        "message_retention_seconds": it.get("MessageRetentionPeriod"),
        "visibility_timeout_seconds": it.get("VisibilityTimeout"),
        "redrive_policy": _document(it, "RedrivePolicy"),
        **_tags(it),
    }


def _queue_policy(it: Properties, _: Source) -> Json:
    return {"queue_url": it.only("Queues"), **_policy(it)}


def _runbook(it: Properties, _: Source) -> Json:
    it.expect("UpdateMethod", "NewVersion")
    it.expect("DocumentFormat", "YAML")
    content = {"document_format": "YAML", "content": Document(it.get("Content"), "yamlencode")}
    return {**it.alike("Name", "DocumentType"), **content, **_tags(it)}


def _parameter(it: Properties, _: Source) -> Json:
    # `value` would hide a change of policy from the plan.
    return {**it.alike("Name", "Description", "Type"), "insecure_value": it.get("Value"), **_tags(it)}


def _state_machine(it: Properties, source: Source) -> Json:
    return {"name": source.made_up_name, **it.alike("RoleArn"), "definition": it.get("DefinitionString"), **_tags(it)}


_NAME, _ARN = "${it.name}", "${it.arn}"

KINDS = {
    "AWS::CloudWatch::Alarm": Kind("aws_cloudwatch_metric_alarm", _alarm),
    "AWS::CloudWatch::Dashboard": Kind("aws_cloudwatch_dashboard", _dashboard),
    "AWS::DynamoDB::Table": Kind("aws_dynamodb_table", _table, references={"Ref": _NAME}),
    "AWS::EC2::SecurityGroup": Kind("aws_security_group", _security_group, _egress_rules, {"GroupId": "${it.id}"}),
    "AWS::EC2::SecurityGroupIngress": Kind("aws_vpc_security_group_ingress_rule", _ingress_rule),
    "AWS::EKS::AccessEntry": Kind("aws_eks_access_entry", _access_entry, _access_policies),
    "AWS::Events::Rule": Kind("aws_cloudwatch_event_rule", _rule, _targets),
    "AWS::IAM::ManagedPolicy": Kind("aws_iam_policy", _managed_policy, _attachment),
    "AWS::IAM::Policy": Kind("aws_iam_role_policy", _role_policy),
    # A role's id is its name too, but unknown while it is replaced. So its policies are replaced with it.
    "AWS::IAM::Role": Kind("aws_iam_role", _role, references={"Ref": "${it.id}"}),
    "AWS::Lambda::EventInvokeConfig": Kind("aws_lambda_function_event_invoke_config", _invoke_config),
    "AWS::Lambda::EventSourceMapping": Kind("aws_lambda_event_source_mapping", _event_source),
    "AWS::Lambda::Function": Kind("aws_lambda_function", _function, references={"Ref": "${it.function_name}"}),
    "AWS::Lambda::Permission": Kind("aws_lambda_permission", _permission),
    # The provider takes the `:*` off a log group's ARN. Without it, a grant would not cover the group's streams.
    "AWS::Logs::LogGroup": Kind("aws_cloudwatch_log_group", _log_group, references={"Ref": _NAME, "Arn": f"{_ARN}:*"}),
    "AWS::S3::Bucket": Kind("aws_s3_bucket", _bucket, _bucket_configuration, {"Ref": "${it.bucket}"}),
    "AWS::S3::BucketPolicy": Kind("aws_s3_bucket_policy", _bucket_policy),
    "AWS::SNS::Subscription": Kind("aws_sns_topic_subscription", _subscription),
    "AWS::SNS::Topic": Kind("aws_sns_topic", _topic, references={"Ref": _ARN}),
    "AWS::SNS::TopicPolicy": Kind("aws_sns_topic_policy", _topic_policy),
    "AWS::SQS::Queue": Kind("aws_sqs_queue", _queue, references={"Ref": "${it.url}"}),
    "AWS::SQS::QueuePolicy": Kind("aws_sqs_queue_policy", _queue_policy),
    "AWS::SSM::Document": Kind("aws_ssm_document", _runbook),
    "AWS::SSM::Parameter": Kind("aws_ssm_parameter", _parameter),
    "AWS::StepFunctions::StateMachine": Kind(
        "aws_sfn_state_machine", _state_machine, references={"Ref": _ARN, "Name": _NAME}
    ),
}
