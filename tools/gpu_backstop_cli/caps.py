"""Lifting a cap by hand."""

from gpu_backstop.core.fleet.pools import Limit
from gpu_backstop.core.pools.caps import CapState, as_found, may_yet_happen
from gpu_backstop.core.wording import join_first
from gpu_backstop.pools import change_cap, read_capped
from gpu_backstop_cli.connect.deployment import Deployment
from gpu_backstop_cli.exits import Refused
from gpu_backstop_cli.output import say


def lift(deployment: Deployment, name: str) -> None:
    backstop, reason = deployment.backstop, f"it was lifted by {deployment.whoami()}"
    active = {pool: cap for pool, cap in backstop.ledger.read().caps.items() if cap.is_active}
    if (stored := active.get(name)) is None:
        others = f"It has one on {join_first(sorted(active))}." if active else "It has none on any pool."
        raise Refused(f"The backstop has no cap on {name[:100]!a}. {others}")
    if stored.state is not CapState.LIFTED and may_yet_happen(stored, backstop.now()):
        raise Refused(f"A round is changing the cap on {name} just now. Try again in two minutes.")
    pool = read_capped(backstop, stored)
    if pool is None:
        raise Refused(
            f"{stored.target} was not found. If it has been deleted, the backstop forgets its cap within two hours."
        )
    cap = as_found(stored, pool, backstop.now())
    if not (cap and cap.is_active):
        backstop.ledger.change_cap(name, stored, cap)
        raise Refused(f"Pool {name} no longer has the backstop's cap, so it was left as it is.")
    change_cap(backstop, stored, (cap.replaces or cap).lifted(reason, backstop.now()), pool)
    restored = f"{cap.limit.path} is {cap.before.written if cap.before else 'not set'} again"
    say(f"The cap on {name} is lifted: {'Launch is resumed' if cap.limit is Limit.LAUNCH else restored}.")
