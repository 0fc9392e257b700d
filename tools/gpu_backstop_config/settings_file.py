"""backstop.yaml, with `-c key=value` laid over it, to the settings of each cluster."""

from collections.abc import Collection, Mapping
from pathlib import Path

from gpu_backstop.core.policy import Policy
from gpu_backstop.settings import Settings
from gpu_backstop_config.documents import Document, load_document, read_document
from gpu_backstop_config.namesakes import RULE, Address, name_in
from gpu_backstop_config.text import BadInput, name_of
from gpu_backstop_config.tree import Tree
from gpu_backstop_config.validation_errors import KeyPath, nearest, printable

DEFAULT_FILES = (Path("backstop.yaml"), Path("backstop.yml"))
MAX_CLUSTERS = 100

_COMMAND_LINE = 0  # in place of a line number
_NOTHING = Document("settings", Tree(1, {}))
_HOW_TO_GIVE = {
    "cluster": "is required: add -c cluster=NAME, or put it in backstop.yaml",
    "emails": "is required: add -c email=ADDRESS, or put it in backstop.yaml",
}


class _Merged(Document):
    """One cluster's keys, wherever each came from."""

    def place(self, path: KeyPath) -> str:
        return "-c" if path and self.line_of(path) == _COMMAND_LINE else super().place(path)


def find_config() -> Path | None:
    """backstop.yaml, if the current folder has one."""
    found = [path for path in DEFAULT_FILES if path.exists()]
    if len(found) > 1:
        raise BadInput(f"both {found[0]} and {found[1]} exist; keep one")
    return found[0] if found else None


def load_settings(path: str | Path | None, overrides: Mapping[str, str] | None = None) -> list[Settings]:
    """The settings of each cluster in the file at `path` (None: no file). Raises BadInput with every fault found.

    `overrides` are as typed after `-c`. With a list of `clusters`, the override `cluster` picks by name or label.
    """
    return [*load_labelled(path, overrides).values()]


def load_labelled(path: str | Path | None, overrides: Mapping[str, str] | None = None) -> dict[str, Settings]:
    """The same, by label. That is the cluster's name, unless the file repeats it."""
    loaded, faults = {}, []
    for label, document in _documents(path, overrides or {}).items():
        missing = _missing_keys(document)
        faults += [document.fault((key,), _HOW_TO_GIVE[key]) for key in missing]
        try:
            settings = _validate_assuming(document, missing)
            loaded[label or settings.cluster] = settings
        except BadInput as error:
            faults += str(error).splitlines()
    if faults:
        raise BadInput("\n".join(dict.fromkeys(faults)))
    return loaded


def load_clusters(path: str | Path | None, overrides: Mapping[str, str] | None = None) -> dict[str | None, Settings]:
    """By label, for a command that deploys nothing: it needs no address, and not even a cluster's name (then None)."""
    clusters: dict[str | None, Settings] = {}
    for label, document in _documents(path, overrides or {}).items():
        missing = _missing_keys(document)
        settings = _validate_assuming(document, missing)
        clusters[None if "cluster" in missing else label or settings.cluster] = settings
    return clusters


def load_policy(path: str | Path | None, overrides: Mapping[str, str] | None = None) -> Policy:
    return load_one_cluster(path, overrides).policy


def load_one_cluster(path: str | Path | None, overrides: Mapping[str, str] | None = None) -> Settings:
    return _only(load_clusters(path, overrides), path)


def load_one_to_deploy(path: str | Path | None, overrides: Mapping[str, str] | None = None) -> Settings:
    """Unlike `load_one_cluster`, it demands the cluster's name and an address."""
    return _only(load_labelled(path, overrides), path)


def _only(clusters: Mapping[str, Settings] | Mapping[str | None, Settings], path: str | Path | None) -> Settings:
    first, *others = clusters.values()
    if others:
        names = ", ".join(map(str, clusters))
        raise BadInput(printable(f"{name_of(str(path))}: has several clusters; choose one with --cluster: {names}"))
    return first


def _missing_keys(document: Document) -> list[str]:
    given = {key for key, tree in _keys(document, document.tree).items() if tree.value() not in (None, "", [])}
    return [key for key in _HOW_TO_GIVE if key not in given and not (key == "emails" and "topic_arn" in given)]


def _validate_assuming(document: Document, missing: list[str]) -> Settings:
    """Check the other keys as if those `missing` were there."""
    stand_ins = {"cluster": "unnamed", "emails": "nobody@example.com"}
    filler = Tree(document.tree.line, {key: Tree(1, stand_ins[key]) for key in missing})
    settings = _Merged(document.name, _lay_over(document.tree, filler)).validate(Settings)
    return settings.model_copy(update={"emails": ()}) if "emails" in missing else settings


def _documents(path: str | Path | None, overrides: Mapping[str, str]) -> dict[str, Document]:
    """By label. Without a list of `clusters` there is one, which has no label."""
    file = _NOTHING if path is None else read_document(path)
    shared = dict(_keys(file, file.tree))
    if (clusters := shared.pop("clusters", None)) is None:
        return {"": _overridden(file, Tree(1, shared), overrides)}
    entries = _entries(file, clusters, Tree(1, shared))
    settings = {key: text for key, text in overrides.items() if key != "cluster"}
    chosen = {
        one: _overridden(file, entries[one], settings) for one in _choose(file, entries, overrides.get("cluster"))
    }
    if _first_repeat([Address.of(document.tree) for document in chosen.values()]) is not None:
        raise BadInput(printable(f"-c: would put clusters of one name in one place; choose one of {', '.join(chosen)}"))
    return chosen


def _overridden(file: Document, tree: Tree, overrides: Mapping[str, str]) -> Document:
    for key, text in overrides.items():
        tree = _lay_over(tree, _override(key, text, tree.line))
    return _Merged(file.name, tree)


def _entries(file: Document, clusters: Tree, shared: Tree) -> dict[str, Tree]:
    if file.tree.child("cluster"):
        raise BadInput(file.fault(("cluster",), "give either cluster or clusters, not both"))
    if not isinstance(clusters.content, list) or not 1 <= len(clusters.content) <= MAX_CLUSTERS:
        problem = f"must list 1 to {MAX_CLUSTERS} clusters, each a name or `- cluster: NAME` with its own keys"
        raise BadInput(file.fault(("clusters",), problem))
    entries = []
    for index, item in enumerate(clusters.content):
        entry = Tree(item.line, {"cluster": item}) if isinstance(item.content, str) else item
        name = entry.child("cluster")
        if name is None or not isinstance(name.content, str):
            raise BadInput(file.fault(("clusters", index), "needs `cluster: NAME`"))
        entries.append(_lay_over(shared, entry))
    addresses = [*map(Address.of, entries)]
    if (repeat := _first_repeat(addresses)) is not None:
        raise BadInput(file.fault(("clusters", repeat), f"{addresses[repeat].cluster!r} is listed twice; {RULE}"))
    return {address.label(addresses): entry for address, entry in zip(addresses, entries, strict=True)}


def _first_repeat(addresses: list[Address]) -> int | None:
    return next((index for index, one in enumerate(addresses) if any(map(one.may_be, addresses[:index]))), None)


def _choose(file: Document, labels: Collection[str], chosen: str | None) -> list[str]:
    if chosen is None:
        return [*labels]
    if found := [label for label in labels if chosen in (label, name_in(label))]:
        return found
    hint = f"did you mean {match}?" if (match := nearest(chosen, labels)) else f"it has {', '.join(labels)}"
    raise BadInput(file.fault(("clusters",), f"has no {chosen!r}; {hint}"))


def _keys(document: Document, tree: Tree) -> dict[str, Tree]:
    if isinstance(tree.content, dict):
        return tree.content
    if tree.content:
        raise BadInput(document.fault((), "must be `key: value` pairs, like `cluster: prod`"))
    return {}


def _lay_over(base: Tree | None, top: Tree) -> Tree:
    """Mappings merge key by key. Anything else, a list too, replaces what was there."""
    if base is None or not (isinstance(base.content, dict) and isinstance(top.content, dict)):
        return top
    merged = {key: _lay_over(base.content.get(key), child) for key, child in top.content.items()}
    return Tree(top.line, base.content | merged)


def _override(key: str, text: str, root_line: int) -> Tree:
    """`-c breaker.window=2h` as the tree of `breaker: {window: 2h}`."""
    section, _, inner = ("emails" if key == "email" else key).partition(".")
    if text.lstrip().startswith(("[", "{")):
        value = _from_command_line(load_document(text, f"-c {key}").tree)
    elif section == "remove":
        value = Tree(_COMMAND_LINE, [Tree(_COMMAND_LINE, part.strip()) for part in text.split(",") if part.strip()])
    else:
        value = Tree(_COMMAND_LINE, text)
    return Tree(root_line, {section: Tree(_COMMAND_LINE, {inner: value}) if inner else value})


def _from_command_line(tree: Tree) -> Tree:
    if isinstance(tree.content, dict):
        return Tree(_COMMAND_LINE, {key: _from_command_line(child) for key, child in tree.content.items()})
    if isinstance(tree.content, list):
        return Tree(_COMMAND_LINE, [_from_command_line(child) for child in tree.content])
    return Tree(_COMMAND_LINE, tree.content, tree.quoted)
