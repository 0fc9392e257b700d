"""A CloudFormation template with its names given and its intrinsic functions resolved.

moto's own loader skips alarms, subscriptions and access entries without a word, and turns references to them into null.
"""

import re
from dataclasses import dataclass
from typing import Any

from gpu_backstop_drill.aws.requests import NotModelled
from gpu_backstop_drill.site import ACCOUNT, PARTITION, REGION, Json, arn

_PSEUDO = {
    "AWS::AccountId": ACCOUNT,
    "AWS::Region": REGION,
    "AWS::Partition": PARTITION,
    "AWS::URLSuffix": "amazonaws.com",
    "AWS::StackName": "GpuBackstop",
}
_ARNS = {
    "AWS::CloudWatch::Alarm": arn("cloudwatch", "alarm:{}"),
    "AWS::DynamoDB::Table": arn("dynamodb", "table/{}"),
    "AWS::Events::Rule": arn("events", "rule/{}"),
    "AWS::IAM::Role": arn("iam", "role/{}"),
    "AWS::Lambda::Function": arn("lambda", "function:{}"),
    "AWS::Logs::LogGroup": arn("logs", "log-group:{}:*"),
    "AWS::S3::Bucket": f"arn:{PARTITION}:s3:::{{}}",
    "AWS::SNS::Topic": arn("sns", "{}"),
    "AWS::SQS::Queue": arn("sqs", "{}"),
    "AWS::StepFunctions::StateMachine": arn("states", "stateMachine:{}"),
}
_NAMED_BY = {"AWS::CloudWatch::Alarm": "AlarmName", "AWS::DynamoDB::Table": "TableName"}
_REFERRED_TO_BY_ARN = ("AWS::SNS::Topic", "AWS::StepFunctions::StateMachine")


@dataclass(frozen=True)
class Resource:
    logical_id: str
    type: str
    name: str
    arn: str
    properties: Json


def resources_of(template: Json, suffix: str) -> list[Resource]:
    """`suffix` ends each name that CloudFormation would have made up."""
    resolver = _Resolver(template["Resources"], suffix)
    return [
        Resource(key, spec["Type"], resolver.name(key), resolver.arn(key), resolver.resolve(spec.get("Properties", {})))
        for key, spec in template["Resources"].items()
    ]


@dataclass(frozen=True)
class _Resolver:
    specs: Json
    suffix: str

    def name(self, logical_id: str) -> str:
        spec = self.specs[logical_id]
        if "Condition" in spec:
            raise NotModelled(f"the condition on {logical_id}")
        if given := spec.get("Properties", {}).get(_NAMED_BY.get(spec["Type"])):
            return str(self.resolve(given))
        name = f"{re.sub('[0-9A-F]{8}$', '', logical_id)[:48]}-{self.suffix}"
        return name.lower() if spec["Type"] == "AWS::S3::Bucket" else name

    def arn(self, logical_id: str) -> str:
        return _ARNS.get(self.specs[logical_id]["Type"], "").format(self.name(logical_id))

    def resolve(self, value: Any) -> Any:
        match value:
            case list():
                return [self.resolve(item) for item in value]
            case {"Ref": str(target)}:
                return self._reference(target)
            case {"Fn::GetAtt": [logical_id, attribute]}:
                return self._reference(f"{logical_id}.{attribute}")
            case {"Fn::Join": [separator, parts]}:
                return separator.join(self.resolve(parts))
            case {"Fn::Sub": str(text)}:
                return re.sub(r"\$\{([^}]+)\}", lambda found: self._reference(found[1]), text)
            case dict() if function := next((key for key in value if key.startswith("Fn::")), None):
                raise NotModelled(function)
            case dict():
                return {key: self.resolve(item) for key, item in value.items()}
        return value

    def _reference(self, target: str) -> str:
        if target in _PSEUDO:
            return _PSEUDO[target]
        logical_id, _, attribute = target.partition(".")
        if logical_id in self.specs:
            if attribute.endswith("Arn") or (not attribute and self.specs[logical_id]["Type"] in _REFERRED_TO_BY_ARN):
                return self.arn(logical_id)
            if not attribute or attribute.endswith(("Name", "Id")):
                return self.name(logical_id)
        raise NotModelled(f"the reference to {target}")
