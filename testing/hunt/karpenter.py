"""Karpenter's own repair, and what keeps it off a node."""

from dataclasses import dataclass
from math import ceil

from testing.hunt.fleet import DO_NOT_REPAIR, KEEP, WITH_CLAIM, written


@dataclass
class Repair:
    tolerates: int | None = None  # how long a node may be unhealthy; None: repair is off
    reads_annotation: bool = False  # from 1.15
    has_admission_policy: bool = True

    def refuses_timestamp(self, server, labels):
        """As the API server does, for a NodeClaim that would have these labels."""
        return self.has_admission_policy and KEEP in labels and server.claim_deleted is None

    def is_kept_off(self, server):
        is_annotated = self.reads_annotation and DO_NOT_REPAIR in server.annotations
        return is_annotated or self.refuses_timestamp(server, server.claim_labels)

    def tick(self, fleet, now, on_repair):
        if self.tolerates is None or not fleet.controllers_work:
            return
        for server in fleet.servers:
            since = _unhealthy_since(server) if server.has_claim and server.claim_deleted is None else None
            is_due = since is not None and now - since >= self.tolerates and server.kind != "protected"
            if is_due and not is_blocked(fleet.servers, server.pool) and not self.is_kept_off(server):
                on_repair(server)
                fleet.change(server, stamp=written(now), claim_deleted=now)


def is_blocked(servers, pool):
    """Over 20% of the pool's Nodes, rounded up, are unhealthy."""
    nodes = [server for server in servers if server.pool == pool and server.kind in WITH_CLAIM and server.node]
    return sum(_unhealthy_since(server) is not None for server in nodes) > ceil(len(nodes) / 5)


def _unhealthy_since(server):
    if not server.node:
        return None
    return server.degraded_since if server.ready == "True" else server.ready_since
