"""backstop.yaml, with `-c key=value` laid over it, to the settings of each cluster."""

from collections.abc import Mapping
from pathlib import Path

from gpu_backstop.core.policy import Policy
from gpu_backstop.settings import Settings
from gpu_backstop_config.documents import Document, load_document, read_document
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

    `overrides` are as typed after `-c`. With a list of `clusters`, the override `cluster` picks one of them.
    """
    loaded, faults = [], []
    for document in _documents(path, overrides or {}):
        missing = _missing_keys(document)
        faults += [document.fault((key,), _HOW_TO_GIVE[key]) for key in missing]
        try:
            loaded.append(_validate_assuming(document, missing))
        except BadInput as error:
            faults += str(error).splitlines()
    if faults:
        raise BadInput("\n".join(dict.fromkeys(faults)))
    return loaded


def load_clusters(path: str | Path | None, overrides: Mapping[str, str] | None = None) -> dict[str | None, Settings]:
    """By name, for a command that deploys nothing: it needs no address, and not even a cluster's name (then None)."""
    clusters: dict[str | None, Settings] = {}
    for document in _documents(path, overrides or {}):
        missing = _missing_keys(document)
        settings = _validate_assuming(document, missing)
        clusters[None if "cluster" in missing else settings.cluster] = settings
    return clusters


def load_policy(path: str | Path | None, overrides: Mapping[str, str] | None = None) -> Policy:
    return load_one_cluster(path, overrides).policy


def load_one_cluster(path: str | Path | None, overrides: Mapping[str, str] | None = None) -> Settings:
    first, *others = (clusters := load_clusters(path, overrides)).values()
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


def _documents(path: str | Path | None, overrides: Mapping[str, str]) -> list[Document]:
    file = _NOTHING if path is None else read_document(path)
    shared = dict(_keys(file, file.tree))
    clusters = shared.pop("clusters", None)
    entries = _entries(file, clusters, overrides.get("cluster")) if clusters else [Tree(1, {})]
    documents: list[Document] = []
    for entry in entries:
        tree = _lay_over(Tree(1, shared), entry)
        for key, text in overrides.items():
            tree = _lay_over(tree, _override(key, text, tree.line))
        documents.append(_Merged(file.name, tree))
    return documents


def _entries(file: Document, clusters: Tree, chosen: str | None) -> list[Tree]:
    if file.tree.child("cluster"):
        raise BadInput(file.fault(("cluster",), "give either cluster or clusters, not both"))
    if not isinstance(clusters.content, list) or not 1 <= len(clusters.content) <= MAX_CLUSTERS:
        problem = f"must list 1 to {MAX_CLUSTERS} clusters, each a name or `- cluster: NAME` with its own keys"
        raise BadInput(file.fault(("clusters",), problem))
    by_name: dict[str, Tree] = {}
    for index, item in enumerate(clusters.content):
        entry = Tree(item.line, {"cluster": item}) if isinstance(item.content, str) else item
        name = entry.child("cluster")
        if name is None or not isinstance(name.content, str):
            raise BadInput(file.fault(("clusters", index), "needs `cluster: NAME`"))
        if name.content in by_name:
            raise BadInput(file.fault(("clusters", index), f"{name.content!r} is listed twice"))
        by_name[name.content] = entry
    if chosen is None:
        return list(by_name.values())
    if chosen not in by_name:
        hint = f"did you mean {match}?" if (match := nearest(chosen, by_name)) else f"it has {', '.join(by_name)}"
        raise BadInput(file.fault(("clusters",), f"has no {chosen!r}; {hint}"))
    return [by_name[chosen]]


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
