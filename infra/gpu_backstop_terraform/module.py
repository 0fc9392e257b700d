"""A template as the files of a Terraform module. Whatever in it has no translation is refused."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_backstop.settings import Settings
from gpu_backstop_terraform.expressions import Expressions
from gpu_backstop_terraform.names import NAME_SUFFIX, is_kept, label_of, made_up_name
from gpu_backstop_terraform.ordering import Block, in_order, warmed_up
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


def translate(template: Json, settings: Settings) -> dict[str, Json]:
    """The content of each file, by its name."""
    _refuse([f"the section {name}" for name in template.keys() - _SECTIONS])
    expressions = Expressions(template["Resources"], [variable.name for variable in variables_of(settings)])
    resources, documents = _declare(in_order([*_blocks(expressions, settings.cluster)]))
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
    yield Block(*NAME_SUFFIX, {})
    made = {logical_id: _resource(logical_id, expressions, cluster) for logical_id in expressions.resources}
    for logical_id, (main, *parts) in made.items():
        resource = expressions.resources[logical_id]
        after = frozenset(block.address for other in resource.get("DependsOn", ()) for block in made[other])
        main = replace(main, after=after)
        yield from warmed_up(main) if "WarmUpConfiguration" in resource.get("Properties", {}) else [main]
        yield from parts


def _resource(logical_id: str, expressions: Expressions, cluster: str) -> list[Block]:
    """Its own block, and then those of its parts."""
    resource, kind = expressions.resources[logical_id], expressions.kind_of(logical_id)
    label = label_of(logical_id, resource)
    source = Source(expressions.address_of(logical_id), made_up_name(cluster, label), is_kept(resource))
    properties = Properties(logical_id, resource.get("Properties", {}), expressions.express)
    guard = frozenset(["prevent_destroy"] if source.is_kept else [])
    main = Block(kind.type, label, kind.arguments(properties, source), lifecycle=guard)
    parts = [Block(part.type, label + part.suffix, part.arguments) for part in kind.parts(properties, source)]
    _refuse([*properties.unread(), *(f"{logical_id}.{name}" for name in resource.keys() - _ATTRIBUTES)])
    return [main, *parts]


def _declare(blocks: list[Block]) -> tuple[Json, Json]:
    """The resources, and as locals the documents in them: there they can be read, and would otherwise be one line."""
    resources: Json = {}
    documents: Json = {}
    for block in sorted(blocks, key=lambda block: block.address):
        body = _without_blanks({**block.arguments, "depends_on": sorted(block.after)})
        for name, value in body.items():
            if isinstance(value, Document):
                documents[local := f"{block.label}_{name}"] = value.value
                body[name] = f"${{{value.encoder}(local.{local})}}"
        if block.lifecycle:
            body["lifecycle"] = dict.fromkeys(sorted(block.lifecycle), True)
        if resources.setdefault(block.type, {}).setdefault(block.label, body) is not body:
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
