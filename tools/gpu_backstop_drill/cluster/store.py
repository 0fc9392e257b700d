"""The cluster's objects, with the API server's rules for versions, preconditions, admission and finalizers.

A stored object is never changed in place: each write makes a new one. Readers must not change them either.
"""

import itertools
import uuid
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from gpu_backstop_drill.cluster.admission import denial
from gpu_backstop_drill.cluster.kinds import (
    ADMISSION_BINDING,
    ADMISSION_POLICY,
    NODE_CLAIM,
    NODE_POOL,
    POD,
    Kind,
    kind_of,
)
from gpu_backstop_drill.site import Json


class Refusal(Exception):
    """An answer of kind Status that is not a success."""

    def __init__(self, code: int, reason: str, message: str, **more: Json) -> None:
        super().__init__(message)
        self.code = code
        self.status: Json = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
        self.status |= {"message": message, "reason": reason, "code": code, **more}


def stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def merged(target: Any, patch: Any) -> Any:
    """JSON merge patch, RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def _qualified(kind: Kind) -> str:
    return f"{kind.plural}.{kind.group}" if kind.group else kind.plural


def _details(kind: Kind, name: str) -> Json:
    return {"name": name, "kind": kind.plural, **({"group": kind.group} if kind.group else {})}


def _conflict(kind: Kind, name: str, why: str) -> Refusal:
    message = f'Operation cannot be fulfilled on {_qualified(kind)} "{name}": {why}'
    return Refusal(409, "Conflict", message, details=_details(kind, name))


def _invalid(kind: Kind, name: str, field: str, why: str) -> Refusal:
    details = {**_details(kind, name), "causes": [{"field": field, "message": why}]}
    return Refusal(422, "Invalid", f'{kind.name} "{name}" is invalid: {field}: {why}', details=details)


class Store:
    def __init__(self, now: Callable[[], datetime]) -> None:
        self.now = now
        self.version = 1000
        self._objects: dict[Kind, dict[tuple[str, str], Json]] = defaultdict(dict)
        self._uids = itertools.count(1)

    def find(self, kind: Kind, name: str, namespace: str = "") -> Json | None:
        return self._objects[kind].get((namespace, name))

    def get(self, kind: Kind, name: str, namespace: str = "") -> Json:
        found = self.find(kind, name, namespace)
        if found is None:
            raise Refusal(404, "NotFound", f'{_qualified(kind)} "{name}" not found', details=_details(kind, name))
        return found

    def all(self, kind: Kind, namespace: str = "") -> list[Json]:
        """In the order of their names. With no namespace, those of every namespace."""
        return [found for key, found in sorted(self._objects[kind].items()) if namespace in ("", key[0])]

    def put(self, manifest: Json) -> Json:
        """Store an object as it is, status and dates included, as no client could."""
        given = {"uid": str(uuid.UUID(int=next(self._uids), version=4)), "creationTimestamp": stamp(self.now())}
        return self._write(kind_of(manifest), {**manifest, "metadata": {**given, **manifest["metadata"]}})

    def amend(self, kind: Kind, name: str, patch: Json) -> None:
        """Merge `patch` into any part of an object, if it is there, as its controllers would."""
        if (before := self.find(kind, name)) and (after := merged(before, patch)) != before:
            self._write(kind, after)

    def discard(self, kind: Kind, name: str, namespace: str = "") -> None:
        """Remove an object whatever its finalizers."""
        if self._objects[kind].pop((namespace, name), None):
            self.version += 1

    def create(self, kind: Kind, manifest: Json, namespace: str = "", *, dry_run: bool = False) -> Json:
        name = manifest.get("metadata", {}).get("name")
        if not name:
            raise _invalid(kind, "", "metadata.name", "Required value: name or generateName is required")
        if self.find(kind, name, namespace):
            message = f'{_qualified(kind)} "{name}" already exists'
            raise Refusal(409, "AlreadyExists", message, details=_details(kind, name))
        metadata = {"uid": None, "creationTimestamp": None, "deletionTimestamp": None, "namespace": namespace or None}
        created: Json = merged(manifest, {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata})
        if kind.is_custom:
            created.pop("status", None)
        elif kind is POD:
            created["status"] = {"phase": "Pending"}
        return created if dry_run else self.put(created)

    def patch(
        self, kind: Kind, name: str, patch: Json, namespace: str = "", *, status: bool = False, dry_run: bool = False
    ) -> Json:
        """A merge patch. Only the status subresource changes the status, and it leaves the spec alone."""
        before = self.get(kind, name, namespace)
        ignored = "spec" if status else "status"
        after: Json = merged(before, {key: value for key, value in patch.items() if key != ignored})
        old, new = before["metadata"], after.get("metadata", {})
        if new.get("resourceVersion", old["resourceVersion"]) != old["resourceVersion"]:
            why = "the object has been modified; please apply your changes to the latest version and try again"
            raise _conflict(kind, name, why)
        if new.get("uid", old["uid"]) != old["uid"]:
            raise _invalid(kind, name, "metadata.uid", f'Invalid value: "{new["uid"]}": field is immutable')
        if kind is NODE_CLAIM and after.get("spec") != before.get("spec"):
            raise _invalid(kind, name, "spec", "Invalid value: spec is immutable")
        if kind is NODE_POOL and "replicas" in after["spec"] and after["spec"].get("limits", {}).keys() - {"nodes"}:
            raise _invalid(kind, name, "spec", "Invalid value: only 'limits.nodes' is supported on static NodePools")
        for section in ("labels", "annotations"):
            if not all(isinstance(value, str) for value in new.get(section, {}).values()):
                raise _invalid(kind, name, f"metadata.{section}", "values must be strings")
        fixed = ("name", "uid", "resourceVersion", "creationTimestamp", "deletionTimestamp")
        after["metadata"] = merged(new, {key: old.get(key) for key in fixed})
        if kind is NODE_CLAIM:
            self._admit(before, after)
        if dry_run or after == before:
            return after
        if "deletionTimestamp" in old and not new.get("finalizers"):
            self.discard(kind, name, namespace)
            return after
        return self._write(kind, after)

    def delete(self, kind: Kind, name: str, namespace: str = "", options: Json | None = None) -> Json:
        """The object if a finalizer holds it, or else a Status. `options` is a DeleteOptions."""
        options = options or {}
        before = self.get(kind, name, namespace)
        metadata = before["metadata"]
        for field, title in (("uid", "UID"), ("resourceVersion", "ResourceVersion")):
            wanted = (options.get("preconditions") or {}).get(field)
            if wanted is not None and wanted != metadata[field]:
                why = f"the {title} in the precondition ({wanted}) does not match the {title} in record"
                raise _conflict(kind, name, f"{why} ({metadata[field]})")
        if "deletionTimestamp" in metadata:
            return before
        finalizers = metadata.get("finalizers", [])
        if options.get("propagationPolicy") == "Foreground":
            finalizers = [*finalizers, "foregroundDeletion"]
        if finalizers:
            marks = {"deletionTimestamp": stamp(self.now()), "deletionGracePeriodSeconds": 0, "finalizers": finalizers}
            held: Json = merged(before, {"metadata": marks})
            return held if options.get("dryRun") else self._write(kind, held)
        if not options.get("dryRun"):
            self.discard(kind, name, namespace)
        details = {**_details(kind, name), "uid": metadata["uid"]}
        return {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details}

    def _admit(self, before: Json, after: Json) -> None:
        if why := denial(self.all(ADMISSION_POLICY), self.all(ADMISSION_BINDING), before, after):
            name = before["metadata"]["name"]
            details = {**_details(NODE_CLAIM, name), "causes": [{"message": why}]}
            raise Refusal(422, "Invalid", f'{_qualified(NODE_CLAIM)} "{name}" is forbidden: {why}', details=details)

    def _write(self, kind: Kind, manifest: Json) -> Json:
        self.version += 1
        metadata = {**manifest["metadata"], "resourceVersion": str(self.version)}
        written = self._objects[kind][metadata.get("namespace", ""), metadata["name"]] = {
            **manifest,
            "metadata": metadata,
        }
        return written
