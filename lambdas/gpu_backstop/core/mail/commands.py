"""The commands that mails print. Each job can be done with `aws` or `kubectl` alone, and every word is quoted."""

import json
from datetime import datetime
from shlex import join

from gpu_backstop.core.alerts.alert import Offer
from gpu_backstop.core.fleet.model import CORDONED_FOR, OUT_OF_SERVICE_TAINT, NodeKind
from gpu_backstop.core.fleet.pools import ZERO, Limit, Pool, Quantity
from gpu_backstop.core.health.holds import HOLD_UNTIL
from gpu_backstop.core.health.records import Identity
from gpu_backstop.core.mail import links
from gpu_backstop.core.mail.message import LinkedLine
from gpu_backstop.core.mail.offers import hold_end, pause_end
from gpu_backstop.core.pools.caps import Cap
from gpu_backstop.core.site import Site
from gpu_backstop.core.times import format_time, write_time
from gpu_backstop.resource_names import DeployTool, rbac_parameter


def titled(title: str, command: str | None) -> list[str]:
    return [f"{title}:", f"  {command}"] if command else []


def pause(site: Site, removal_at: datetime, now: datetime, title: str = "Pause the backstop") -> list[str]:
    until = pause_end(removal_at, now)
    item = _control("pause", until=write_time(until))
    command = _aws(site, "dynamodb", "put-item", "--table-name", site.table, "--item", item)
    return _linked(site, f"{title} until {format_time(until, now)}", links.pause(until, now), command)


def resume(site: Site) -> list[str]:
    command = _aws(site, "dynamodb", "delete-item", "--table-name", site.table, "--key", _control("pause"))
    return _linked(site, "Resume", links.RESUME, command)


def reset_breaker(site: Site, trip: str) -> list[str]:
    item = _control("reset", trip=trip, by="<by>", at="<at>")
    command = _aws(site, "dynamodb", "put-item", "--table-name", site.table, "--item", item)
    who = _aws(site, "sts", "get-caller-identity", "--query", "Arn", "--output", "text")
    command = command.replace("<by>", f"'\"$({who})\"'").replace("<at>", "'\"$(date -u +%Y-%m-%dT%H:%M:%SZ)\"'")
    return titled("Reset the breaker", command)


def hold(site: Site, identity: Identity, removal_at: datetime, now: datetime, *, is_tagged: bool = True) -> list[str]:
    """The runbook refuses an instance that is not tagged as the cluster's."""
    if identity.instance_id is None:
        return []
    end = hold_end(removal_at, now)
    until = write_time(end)
    if identity.kind is NodeKind.AUTO_MODE:  # its instances are not the account's to tag
        command = join(("kubectl", "annotate", "node", "--overwrite", "--", identity.name, f"{HOLD_UNTIL}={until}"))
    else:
        tag = f"Key={HOLD_UNTIL},Value={until}"
        command = _aws(site, "ec2", "create-tags", "--resources", identity.instance_id, "--tags", tag)
    offer = links.hold(identity, end, now) if is_tagged else None
    return _linked(site, f"Hold a node until {format_time(end, now)} (here {identity.name})", offer, command)


def reboot_or_remove(site: Site, identity: Identity) -> list[str]:
    if identity.instance_id is None or not identity.kind.is_in_our_ec2:
        return []
    remove = f"Remove a node now (here {identity.name})"
    if identity.kind is NodeKind.AUTO_MODE:  # its instances are not the account's to reboot or terminate
        delete = join(("kubectl", "delete", "node", "--wait=false", "--", identity.name))
        return titled(f"{remove}{_check_context(site)}", delete)
    reboot, terminate = (
        _aws(site, "ec2", f"{verb}-instances", "--instance-ids", identity.instance_id)
        for verb in ("reboot", "terminate")
    )
    risk = "" if identity.kind is NodeKind.PLAIN and not identity.group else ", after which it may be replaced"
    return [*titled(f"Reboot a node now (here {identity.name}){risk}", reboot), *titled(remove, terminate)]


def unprotect(site: Site, identity: Identity) -> list[str]:
    words = ("ec2", "modify-instance-attribute", "--instance-id", identity.key, "--no-disable-api-termination")
    return titled(f"Lift termination protection (here from {identity.name})", _aws(site, *words))


def read_console(site: Site, identity: Identity) -> list[str]:
    words = ("ec2", "get-console-output", "--instance-id", identity.key, "--latest", "--output", "text")
    return titled(f"Read the console of {identity.name}, while EC2 still has it", _aws(site, *words))


def uncordon(identity: Identity) -> list[str]:
    patch = _json({"metadata": {"annotations": {CORDONED_FOR: None}}, "spec": {"unschedulable": None}})
    command = join(("kubectl", "patch", "node", "--type", "merge", "-p", patch, "--", identity.name))
    return titled(f"Uncordon {identity.name}", command)


def cap_pool(site: Site, pool: Pool) -> list[str]:
    """With its undo."""
    return [
        *titled(f"Cap the pool; running nodes stay{_check_context(site, pool.limit)}", _set_limit(site, pool, ZERO)),
        *titled("Undo that", _set_limit(site, pool, pool.value)),
    ]


def cap_unread_pool(site: Site, name: str) -> list[str]:
    """For a NodePool that may be static or not, and whose limits are unknown."""
    show = join(("kubectl", "get", "nodepool", "-o", "jsonpath={.spec.limits}", "--", name))
    return [
        *titled(f"Note the pool's limits, to put them back afterwards{_check_context(site)}", show),
        *titled("Cap it; running nodes stay", _set_limit(site, Pool(name, Limit.CPU), ZERO)),
        *titled("If it is a static pool, which refuses that", _set_limit(site, Pool(name, Limit.NODES), ZERO)),
    ]


def lift_cap(site: Site, cap: Cap) -> list[str]:
    uncap = join(("gpu-backstop", "uncap", "--cluster", site.cluster, "--region", site.region, "--", cap.pool))
    by_hand = _set_limit(site, Pool(cap.target, cap.limit), cap.before)
    return [
        *titled("Lift the cap", uncap),
        *titled(
            f"Or by hand, after which it is not capped again in this incident{_check_context(site, cap.limit)}", by_hand
        ),
    ]


def free_pods(site: Site, identity: Identity) -> list[str]:
    taint = f"{OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute"
    title = f"Free a Node's pods and volumes, only once its instance is terminated{_check_context(site)}"
    return titled(title, join(("kubectl", "taint", "node", "--overwrite", "--", identity.name, taint)))


def receipts(site: Site) -> list[str]:
    return titled("Fetch the receipts", _aws(site, "s3", "sync", f"s3://{site.bucket}/receipts/", "receipts"))


def apply_rbac(site: Site) -> list[str]:
    if site.deploy_with is DeployTool.TERRAFORM:
        return titled("Apply the RBAC, in the configuration that calls the module's rbac submodule", "terraform apply")
    words = ("--name", rbac_parameter(site.cluster), "--query", "Parameter.Value", "--output", "text")
    return titled("Apply the RBAC", f"{_aws(site, 'ssm', 'get-parameter', *words)} | kubectl apply -f -")


def show_cluster(site: Site, title: str, query: str) -> list[str]:
    return titled(title, _aws(site, "eks", "describe-cluster", "--name", site.cluster, "--query", query))


def _linked(site: Site, title: str, offer: Offer | None, command: str) -> list[str]:
    heading, indented = titled(title, command)
    url = offer and links.url_of(offer, site)
    return [LinkedLine.of(f"{heading} {url}", offer) if offer and url else heading, indented]


def _set_limit(site: Site, pool: Pool, value: Quantity | None) -> str:
    if pool.limit is Limit.LAUNCH:
        words = (f"--auto-scaling-group-name={pool.name}", "--scaling-processes", "Launch")
        if value is None:
            return _aws(site, "autoscaling", "resume-processes", *words)
        return _aws(site, "autoscaling", "suspend-processes", *words)
    limits = _json({"spec": {"limits": {pool.limit: value and value.written}}})
    return join(("kubectl", "patch", "nodepool", "--type", "merge", "-p", limits, "--", pool.name))


def _check_context(site: Site, limit: Limit = Limit.CPU) -> str:
    """Pools have the same names in many clusters."""
    return "" if limit is Limit.LAUNCH else f" (check that kubectl's context is cluster {site.cluster})"


def _aws(site: Site, *words: str) -> str:
    return join(("aws", *words, "--region", site.region))


def _control(name: str, **fields: str) -> str:
    return _json({key: {"S": value} for key, value in {"pk": "control", "sk": name, **fields}.items()})


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
