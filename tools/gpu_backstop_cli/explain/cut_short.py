"""YAML has no closing bracket, so a dump that ends early still parses, and its last Node seems to have no status."""

from typing import Any


def sign_of_a_cut(document: object) -> str | None:
    """Judged by what kubectl always prints, so that a brief file written by hand passes."""
    if isinstance(document, list):
        return sign_of_a_cut(document[-1]) if document else None
    if not isinstance(document, dict):
        return None
    if [*document] == ["apiVersion", "items"]:
        return "it has `items` and no closing `kind: List`"
    if "items" in document:
        return sign_of_a_cut(document["items"]) if [*document][-1] == "items" else None
    return "its last Node ends before its conditions" if _is_unfinished_node(document) else None


def _is_unfinished_node(node: dict[str, Any]) -> bool:
    """The API server gives each Node a version, and `nodeInfo` after its conditions even if there are none."""
    metadata, status = node.get("metadata"), node.get("status") or {}
    if node.get("kind", "Node") != "Node" or not isinstance(metadata, dict) or not isinstance(status, dict):
        return False
    if [*node][-1] == "metadata":
        return "creationTimestamp" in metadata
    conditions = status.get("conditions")
    has_ready = isinstance(conditions, list) and any(
        isinstance(condition, dict) and condition.get("type") == "Ready" for condition in conditions
    )
    return "resourceVersion" in metadata and "nodeInfo" not in status and not has_ready
