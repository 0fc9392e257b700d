"""`gpu-backstop breaker status` and `breaker reset`."""

from gpu_backstop_cli.options import AsJson, Cluster, Profile, Region, Target


def status(as_json: AsJson = False, cluster: Cluster = None, region: Region = None, profile: Profile = None) -> None:
    """Show whether the breaker has tripped, how near its limit it is, and who last reset it."""
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.output import say, say_json
    from gpu_backstop_cli.status.breaker import breaker_json, describe_breaker

    backstop = open_deployment(Target(cluster, region, profile)).backstop
    state = backstop.ledger.read()
    if as_json:
        say_json(breaker_json(state, backstop.policy.breaker, backstop.now()))
    else:
        say(*describe_breaker(state, backstop.policy.breaker, backstop.now()))


def reset(cluster: Cluster = None, region: Region = None, profile: Profile = None) -> None:
    """Reset a tripped breaker, and record who did and when.

    Nothing is replayed: the count starts from zero, and each node is judged afresh.
    """
    from gpu_backstop.core.removal.brakes import Reset
    from gpu_backstop.core.times import write_time
    from gpu_backstop_cli.connect.deployment import open_deployment
    from gpu_backstop_cli.output import say

    deployment = open_deployment(Target(cluster, region, profile))
    backstop = deployment.backstop
    if trip := backstop.ledger.read().breaker.trip:
        done = Reset(trip, deployment.whoami(), write_time(backstop.now()))
        backstop.ledger.reset_breaker(done)
        say(f"The breaker of {backstop.site.cluster} was reset at {done.at} by {done.by}.")
    else:
        say(f"The breaker of {backstop.site.cluster} has not tripped, so nothing was reset.")
