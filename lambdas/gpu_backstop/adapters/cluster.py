"""What the backstop asks of the cluster. Every write names the uid and resourceVersion that were read."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from gpu_backstop.adapters.kube_http import ClusterError, Expired, Invalid, Kube, NotFound
from gpu_backstop.adapters.manifests import (
    MALFORMED,
    Json,
    Manifest,
    node_of_slice,
    parse_claim,
    parse_node,
    with_slices,
)
from gpu_backstop.adapters.pool_manifests import metadata_if_waiting_for_gpus, parse_gpu_pod, parse_node_pool
from gpu_backstop.core.alerts.outages import ReadFailureCause
from gpu_backstop.core.fleet.marks import (
    ADMISSION_POLICY,
    KEEP,
    annotations_to_mark,
    annotations_to_unmark,
    label_value,
)
from gpu_backstop.core.fleet.model import (
    CORDONED_FOR,
    OUT_OF_SERVICE_TAINT,
    TERMINATION_TIMESTAMP,
    Event,
    GpuPod,
    Node,
    NodeClaim,
    Purpose,
    RepairEvents,
)
from gpu_backstop.core.fleet.pools import CAP_MARK, Pool, Quantity
from gpu_backstop.core.rbac import Resource, Right
from gpu_backstop.core.times import parse_time

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_KARPENTER = "/apis/karpenter.sh/v1"
_PATHS = {
    Resource.NODES: "/api/v1/nodes",
    Resource.NODECLAIMS: f"{_KARPENTER}/nodeclaims",
    Resource.NODEPOOLS: f"{_KARPENTER}/nodepools",
    Resource.RESOURCESLICES: "/apis/resource.k8s.io/v1/resourceslices",
    Resource.PODS: "/api/v1/pods",
    Resource.EVENTS: "/api/v1/namespaces/default/events",
}
# Asking for metadata alone keeps pods' environments and arguments from ever reaching us.
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
# No object can have this name, so a right can be tried on it with nothing at stake.
_NOBODY = "gpu-backstop_rights-check"
_NEVER = "2999-01-01T00:00:00Z"  # a termination timestamp that no NodeClaim has
_SLICE_VERSIONS = ("v1", "v1beta2", "v1beta1")  # the first is served from Kubernetes 1.34
_LIST_ATTEMPTS = 3
_FEW_CLAIMS = 50


class Cluster:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    def over_nodes(self, fold: Callable[[Iterator[Node]], _Result]) -> _Result:
        """Stream one consistent listing of the Nodes through `fold`, which is called anew if the listing expires."""
        sliced = cache(self._sliced_nodes)  # listed only if some Node needs it, and then once

        def nodes() -> Iterator[Node]:
            items = self._kube.items_as(Manifest, _PATHS[Resource.NODES])
            return (with_slices(parse_node(item), sliced) for item in items)

        return _over(nodes, fold)

    def claims(self, instance_ids: Container[str | None], names: Collection[str | None] = (None,)) -> list[NodeClaim]:
        """The NodeClaims of these instances; none in a cluster without Karpenter.

        Listing every claim costs the API server several times what the Nodes do. So if `names` are few and none is
        unknown, each is listed alone.
        """

        def theirs(items: Iterator[msgspec.Raw]) -> list[NodeClaim]:
            return [claim for claim in map(_claim, items) if claim.instance_id in instance_ids]

        path = _PATHS[Resource.NODECLAIMS]
        try:
            if None in names or len(names) > _FEW_CLAIMS:
                return _over(partial(self._kube.items, path), theirs)
            selectors = (f"metadata.name={_escape(name)}" for name in sorted(filter(None, names)))
            return [claim for one in selectors for claim in theirs(self._kube.items(path, fieldSelector=one))]
        except NotFound:
            return []
        except ClusterError as error:
            if error.blindness.cause is ReadFailureCause.FORBIDDEN and not self._has_karpenter():
                return []
            raise

    def labelled_claims(self) -> list[NodeClaim]:
        """Those that we have marked."""
        try:
            listing = partial(self._kube.items, _PATHS[Resource.NODECLAIMS], labelSelector=KEEP)
            return _over(listing, lambda items: list(map(_claim, items)))
        except NotFound:
            return []

    def node(self, name: str) -> Node | None:
        raw = self._get(Resource.NODES, name)
        return (
            with_slices(parse_node(raw), lambda: self._sliced_nodes(f"spec.nodeName={_escape(name)}")) if raw else None
        )

    def claim(self, name: str) -> NodeClaim | None:
        raw = self._get(Resource.NODECLAIMS, name)
        return _claim(raw) if raw else None

    def node_pool(self, name: str) -> Pool | None:
        raw = self._get(Resource.NODEPOOLS, name)
        return _parsed(parse_node_pool, raw, "NodePool") if raw else None

    def manifest(self, resource: Resource, name: str) -> dict[str, Any]:
        manifest: dict[str, Any] = msgspec.json.decode(self._kube.request("GET", _path(resource, name)))
        return manifest

    def pods_on(self, node: str) -> list[dict[str, Any]]:
        """Each pod's metadata."""
        selector = f"spec.nodeName={_escape(node)}"
        items = self._kube.items(_PATHS[Resource.PODS], accept=_METADATA_ONLY, fieldSelector=selector)
        return [msgspec.json.decode(item)["metadata"] for item in items]

    def gpu_pods_on(self, node: str) -> list[GpuPod]:
        selector = f"spec.nodeName={_escape(node)},status.phase=Running"
        items = self._kube.items(_PATHS[Resource.PODS], fieldSelector=selector)
        return [pod for item in items if (pod := _parsed(parse_gpu_pod, item, "Pod"))]

    def pods_waiting_for_gpus(self) -> list[dict[str, Any]]:
        """Each one's metadata."""
        items = self._kube.items(_PATHS[Resource.PODS], fieldSelector="spec.nodeName=,status.phase=Pending")
        waiting = (_parsed(metadata_if_waiting_for_gpus, item, "Pod") for item in items)
        return [msgspec.json.decode(metadata) for metadata in waiting if metadata is not None]

    def events_about(self, node: str) -> list[dict[str, Any]]:
        return self._events(f"involvedObject.kind=Node,involvedObject.name={_escape(node)}")

    def repair_events(self) -> RepairEvents:
        """A NodeClaim that found no capacity is deleted at once, so only its name tells its pool."""
        blocked, objections = self._latest_events("NodeRepairBlocked"), self._latest_events("DisruptionBlocked")
        launches = self._latest_events("InsufficientCapacityError").items()
        by_pool = {name.rpartition("-")[0]: event for (kind, name), event in launches if kind == "NodeClaim"}
        return RepairEvents(blocked, objections, by_pool)

    def set_limit(self, pool: Pool, value: Quantity | None, mark: str | None) -> None:
        """One write, so a limit of ours is never without its annotation."""
        spec = {} if value == pool.value else {"spec": {"limits": {pool.limit.value: value and value.written}}}
        self._patch(Resource.NODEPOOLS, pool, {CAP_MARK: mark}, None, **spec)

    def mark_out_of_service(self, node: Node) -> Node:
        """A merge patch replaces a list, so the other taints are sent again."""
        taints = self.manifest(Resource.NODES, node.name).get("spec", {}).get("taints") or []
        taint = {"key": OUT_OF_SERVICE_TAINT, "value": "nodeshutdown", "effect": "NoExecute"}
        return parse_node(self._patch(Resource.NODES, node, {}, spec={"taints": [*taints, taint]}))

    def set_termination_time(self, claim: NodeClaim, timestamp: str | None) -> NodeClaim:
        """Our admission policy refuses a timestamp, unless the same write drops our label."""
        labels = {KEEP: None} if timestamp and KEEP in claim.labels else None
        return _claim(self._patch(Resource.NODECLAIMS, claim, {TERMINATION_TIMESTAMP: timestamp}, labels))

    def mark(self, node: Node | None, claim: NodeClaim, now: datetime) -> None:
        """Keep Karpenter off a node. The label goes on last and comes off first, so the Node's record outlasts it."""
        if node and (annotations := annotations_to_mark(node, now)):
            self._patch(Resource.NODES, node, annotations)
        if KEEP not in claim.labels:
            self._patch(Resource.NODECLAIMS, claim, {}, {KEEP: label_value(now)})

    def unmark(self, node: Node | None, claim: NodeClaim | None) -> None:
        if claim and KEEP in claim.labels:
            self._patch(Resource.NODECLAIMS, claim, {}, {KEEP: None})
        if node and (KEEP in node.annotations or KEEP in node.labels):
            # Karpenter copies a NodeClaim's labels to its Node when that registers.
            labels = {KEEP: None} if KEEP in node.labels else None
            self._patch(Resource.NODES, node, annotations_to_unmark(node), labels)

    def refuses_repair(self, claim: NodeClaim) -> bool:
        """Whether our admission policy is in force, by a dry run of the patch that Karpenter's repair begins with.

        The policy lets that through once `claim` is being deleted, so try another. Raises if the patch was not judged.
        """
        body = {"metadata": {"labels": {KEEP: "trial"}, "annotations": {TERMINATION_TIMESTAMP: _NEVER}}}
        try:
            self._kube.request("PATCH", _path(Resource.NODECLAIMS, claim.name), query={"dryRun": "All"}, body=body)
        except Invalid as refusal:
            return f"ValidatingAdmissionPolicy '{ADMISSION_POLICY}'" in str(refusal)
        return False

    def is_policy_in_force(self) -> bool | None:
        """As `refuses_repair`, on any NodeClaim that will do. None if there is none."""
        claims = map(_claim, self._kube.items(_PATHS[Resource.NODECLAIMS], limit=str(_FEW_CLAIMS)))
        with suppress(NotFound):  # no Karpenter
            for claim in (claim for claim in claims if claim.deleting_since is None):
                with suppress(NotFound):  # it has gone since the listing
                    if self.refuses_repair(claim):
                        return True
                if (again := self.claim(claim.name)) and again.deleting_since is None:
                    return False
        return None

    def delete_claim(self, claim: NodeClaim) -> None:
        self._delete(Resource.NODECLAIMS, claim)

    def delete_node(self, node: Node) -> None:
        self._delete(Resource.NODES, node)

    def cordon(self, node: Node, purpose: Purpose) -> None:
        """The annotation goes in the same write, so a cordon without it is someone else's."""
        self._patch(Resource.NODES, node, {CORDONED_FOR: purpose}, spec={"unschedulable": True})

    def uncordon(self, node: Node) -> None:
        self._patch(Resource.NODES, node, {CORDONED_FOR: None}, spec={"unschedulable": None})

    def annotate(self, node: Node, annotations: Mapping[str, str | None]) -> None:
        self._patch(Resource.NODES, node, annotations)

    def try_right(self, right: Right) -> None:
        """Raise if the right is not granted. Authorization comes before the lookup, so "not found" is a yes."""
        path = _path(right.resource, _NOBODY)
        try:
            if right.verb == "list":
                self._kube.request("GET", _PATHS[right.resource], query={"limit": 1}, accept=_METADATA_ONLY)
            elif right.verb == "get":
                self._kube.request("GET", path)
            elif right.verb == "patch":
                self._kube.request("PATCH", path, query={"dryRun": "All"}, body={})
            else:
                # In the body: a DELETE that has one ignores `?dryRun`, and really deletes.
                self._kube.request("DELETE", path, body={"dryRun": ["All"], "preconditions": {"uid": _NOBODY}})
        except NotFound:
            return

    def _sliced_nodes(self, selector: str = "") -> set[str] | None:
        """The Nodes that a ResourceSlice names; None if that cannot be read. A cluster without the API has none."""
        query = {"fieldSelector": selector} if selector else {}
        for version in _SLICE_VERSIONS:
            path = _PATHS[Resource.RESOURCESLICES].replace("/v1/", f"/{version}/")
            try:
                return _over(partial(self._kube.items, path, **query), lambda items: set(map(node_of_slice, items)))
            except NotFound:
                continue
            except (ClusterError, *MALFORMED):
                return None
        return set()

    def _has_karpenter(self) -> bool:
        """Discovery needs no grant, so it tells "not installed" from "not allowed"."""
        try:
            self._kube.request("GET", _KARPENTER)
        except NotFound:
            return False
        return True

    def _events(self, selector: str) -> list[dict[str, Any]]:
        return [msgspec.json.decode(item) for item in self._kube.items(_PATHS[Resource.EVENTS], fieldSelector=selector)]

    def _latest_events(self, reason: str) -> dict[tuple[str, str], Event]:
        """By the kind and name of what each is about, oldest first."""
        found = []
        for event in self._events(f"reason={reason}"):
            subject = event.get("involvedObject") or {}
            if subject.get("name") and (at := parse_time(event_time(event))):
                found.append(((subject.get("kind", ""), subject["name"]), Event(at, event.get("message") or "")))
        # Karpenter says of every node that it is removing that it is "deleting or marked for deletion": no cause.
        causes = (pair for pair in found if "marked for deletion" not in pair[1].message)
        latest = dict(sorted(causes, key=lambda pair: pair[1].at))
        return dict(sorted(latest.items(), key=lambda pair: pair[1].at))

    def _get(self, resource: Resource, name: str) -> bytes | None:
        try:
            return self._kube.request("GET", _path(resource, name))
        except NotFound:
            return None

    def _patch(
        self,
        resource: Resource,
        read: Node | NodeClaim | Pool,
        annotations: Mapping[str, str | None],
        labels: Mapping[str, str | None] | None = None,
        **rest: object,
    ) -> bytes:
        metadata = {**_as_read(read), "annotations": dict(annotations), **({"labels": dict(labels)} if labels else {})}
        body = {"metadata": metadata, **rest}
        return self._kube.request("PATCH", _path(resource, read.name), body=body)

    def _delete(self, resource: Resource, read: Node | NodeClaim) -> None:
        try:
            self._kube.request("DELETE", _path(resource, read.name), body={"preconditions": _as_read(read)})
        except NotFound:
            return


def event_time(event: Mapping[str, Any]) -> str:
    series = event.get("series") or {}
    return str(series.get("lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime") or "")


def _over(listing: Callable[[], Iterator[_Item]], fold: Callable[[Iterator[_Item]], _Result]) -> _Result:
    for _ in range(_LIST_ATTEMPTS - 1):
        try:
            return fold(listing())
        except Expired:
            continue  # the token in the refusal would resume, but from another snapshot
    return fold(listing())


def _claim(raw: Json) -> NodeClaim:
    return _parsed(parse_claim, raw, "NodeClaim")


def _parsed(parse: Callable[[Json], _Result], raw: Json, kind: str) -> _Result:
    try:
        return parse(raw)
    except (*MALFORMED, ValueError) as error:
        raise ClusterError(ReadFailureCause.API_ERROR, f"a {kind} cannot be read: {error}") from error


def _as_read(read: Node | NodeClaim | Pool) -> dict[str, str]:
    return {"uid": read.uid, "resourceVersion": read.version}


def _path(resource: Resource, name: str) -> str:
    if not name:
        raise ValueError("without a name the request would be for the whole collection")
    return f"{_PATHS[resource]}/{quote(name, safe='')}"


def _escape(value: str) -> str:
    """As a field selector's value."""
    return value.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
