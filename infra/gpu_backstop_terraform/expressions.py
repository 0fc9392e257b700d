"""CloudFormation's values as Terraform's JSON syntax has them, where every string is a template."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from gpu_backstop_terraform.names import label_of
from gpu_backstop_terraform.properties import Json, Untranslatable
from gpu_backstop_terraform.resources import KINDS, Kind
from gpu_backstop_terraform.variables import ACCOUNT, PARTITION, REGION

_PSEUDO_PARAMETERS = {"AWS::AccountId": ACCOUNT, "AWS::Partition": PARTITION, "AWS::Region": REGION}


def literal(value: Any) -> Any:
    """So that text stays text."""
    match value:
        case str():
            return value.replace("${", "$${").replace("%{", "%%{")
        case list():
            return [literal(item) for item in value]
        case dict():
            return {literal(key): literal(item) for key, item in value.items()}
    return value


@dataclass(frozen=True)
class Expressions:
    resources: Mapping[str, Json]  # the template's, by logical id
    variables: Collection[str]

    def kind_of(self, logical_id: str) -> Kind:
        if (type_ := self.resources[logical_id]["Type"]) not in KINDS:
            raise Untranslatable(f"{logical_id}, of type {type_}")
        return KINDS[type_]

    def address_of(self, logical_id: str) -> str:
        return f"{self.kind_of(logical_id).type}.{label_of(logical_id, self.resources[logical_id])}"

    def express(self, value: Any) -> Any:
        match value:
            case {"Ref": name} if name in _PSEUDO_PARAMETERS:
                return f"${{{_PSEUDO_PARAMETERS[name]}}}"
            case {"Ref": name} if name in self.variables:
                return f"${{var.{name}}}"
            case {"Fn::Select": [int(index), {"Ref": name}]} if name in self.variables:
                return f"${{var.{name}[{index}]}}"
            case {"Ref": logical_id} if logical_id in self.resources:
                return self._reference(logical_id, "Ref")
            case {"Fn::GetAtt": [logical_id, attribute]}:
                return self._reference(logical_id, attribute)
            case {"Fn::Join": ["", list(parts)]}:
                return "".join(map(self._joinable, parts))
            case dict() if any(key == "Ref" or key.startswith("Fn::") for key in value):
                raise Untranslatable(f"the expression {value}")
            case dict():
                return {literal(key): self.express(item) for key, item in value.items()}
            case list():
                return [self.express(item) for item in value]
        return literal(value)

    def _joinable(self, part: Any) -> str:
        """A `$` at its end would turn the reference that follows into text."""
        text = str(self.express(part))
        return text.removesuffix("$") + '${"$"}' if text.endswith("$") else text

    def _reference(self, logical_id: str, attribute: str) -> str:
        references = {"Arn": "${it.arn}", **self.kind_of(logical_id).references}
        if attribute not in references:
            raise Untranslatable(f"the {attribute} of {logical_id}")
        return references[attribute].replace("${it.", f"${{{self.address_of(logical_id)}.")
