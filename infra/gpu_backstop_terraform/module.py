"""A template as the files of a Terraform module. Whatever in it has no translation is refused."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpu_backstop.settings import Settings
from gpu_backstop_terraform.expressions import Expressions
from gpu_backstop_terraform.names import NAME_SUFFIX, is_kept, made_up_name
from gpu_backstop_terraform.properties import Json, Properties, Untranslatable, snake_case
from gpu_backstop_terraform.resources import Document, Source
from gpu_backstop_terraform.variables import data_sources, declarations, variables_of

REQUIRED_VERSION = ">= 1.9"  # from which a variable's validation may read a data source
_PROVIDERS = {
    "aws": {"source": "hashicorp/aws", "version": ">= 6.46"},
    "time": {"source": "hashicorp/time", "version": ">= 0.9"},
}
_SECTIONS = {"Description", "Resources", "Outputs"}
_ATTRIBUTES = {"Type", "Properties", "DependsOn", "DeletionPolicy", "UpdateReplacePolicy", "Metadata"}
# CloudFormation refuses to make an alarm that exists, and Terraform overwrites it. But it does refuse an SSM parameter.
# So all else waits for this one, and a second backstop for a cluster fails before it has touched the first.
_FIRST = "aws_ssm_parameter.policy"


@dataclass(frozen=True)
class Block:
    address: str
    arguments: Json
    after: tuple[str, ...] = ()
    is_kept: bool = False


def translate(template: Json, settings: Settings) -> dict[str, Json]:
    """The content of each file, by its name."""
    _refuse([f"the section {name}" for name in template.keys() - _SECTIONS])
    expressions = Expressions(template["Resources"], [variable.name for variable in variables_of(settings)])
    blocks = [Block(NAME_SUFFIX, {}), *_blocks(expressions, settings.cluster)]
    resources, documents = _declare(blocks)
    return {
        "main.tf.json": {
            "terraform": {"required_version": REQUIRED_VERSION, "required_providers": _PROVIDERS},
            "data": data_sources(settings),
            "resource": resources,
        },
        "documents.tf.json": {"locals": documents},
        "variables.tf.json": {"variable": declarations(settings)},
        "outputs.tf.json": {"output": dict(_outputs(template["Outputs"], expressions))},
    }


def _blocks(expressions: Expressions, cluster: str) -> Iterator[Block]:
    made = {logical_id: _resource(logical_id, expressions, cluster) for logical_id in expressions.resources}
    for logical_id, (main, *parts) in made.items():
        resource = expressions.resources[logical_id]
        after = tuple(block.address for other in resource.get("DependsOn", ()) for block in made[other])
        if "WarmUpConfiguration" in resource.get("Properties", {}):
            yield (wait := _warm_up(main, after))
            after = (wait.address,)
        yield replace(main, after=after)
        yield from parts


def _resource(logical_id: str, expressions: Expressions, cluster: str) -> list[Block]:
    resource, kind = expressions.resources[logical_id], expressions.kind_of(logical_id)
    label = (address := expressions.address_of(logical_id)).partition(".")[2]
    source = Source(address, made_up_name(cluster, label), is_kept(resource))
    properties = Properties(logical_id, resource.get("Properties", {}), expressions.express)
    blocks = [Block(address, kind.arguments(properties, source))]
    blocks += [Block(f"{part.type}.{label}{part.suffix}", part.arguments) for part in kind.parts(properties, source)]
    _refuse([*properties.unread(), *(f"{logical_id}.{name}" for name in resource.keys() - _ATTRIBUTES)])
    return [replace(block, is_kept=source.is_kept) for block in blocks]


def _warm_up(alarm: Block, after: tuple[str, ...]) -> Block:
    """The provider has no warm-up. Instead the alarm is made once what it watches has run for all its periods."""
    seconds = alarm.arguments["period"] * alarm.arguments["evaluation_periods"]
    return Block(f"time_sleep.{alarm.address.partition('.')[2]}", {"create_duration": f"{seconds}s"}, after)


def _declare(blocks: list[Block]) -> tuple[Json, Json]:
    """The resources, and as locals the documents in them: there they can be read, and would otherwise be one line."""
    resources: Json = {}
    documents: Json = {}
    for block in sorted(blocks, key=lambda block: block.address):
        type_, label = block.address.split(".")
        body = _without_blanks(block.arguments)
        for name, document in ((name, value) for name, value in body.items() if isinstance(value, Document)):
            documents[local := f"{label}_{name}"] = document.value
            body[name] = f"${{{document.encoder}(local.{local})}}"
        if block.address != _FIRST:
            body["depends_on"] = sorted(block.after) or [_FIRST]
        if block.is_kept:
            body["lifecycle"] = {"prevent_destroy": True}
        if resources.setdefault(type_, {}).setdefault(label, body) is not body:
            raise Untranslatable(f"a second resource at {block.address}")
    return resources, documents


def _without_blanks(arguments: Json) -> Json:
    def inner(value: object) -> object:
        if isinstance(value, list):
            return [_without_blanks(item) if isinstance(item, dict) else item for item in value]
        return value

    return {name: inner(value) for name, value in arguments.items() if value not in (None, [])}


def _outputs(outputs: Json, expressions: Expressions) -> Iterator[tuple[str, Json]]:
    for name, output in outputs.items():
        properties = Properties(name, output, expressions.express)
        yield snake_case(name), _without_blanks(properties.alike("Description", "Value"))
        _refuse([*properties.unread()])


def _refuse(unknown: list[str]) -> None:
    if unknown:
        raise Untranslatable(", ".join(sorted(unknown)))
