"""The policy as the functions get it, within Lambda's limit on environment variables."""

import json

from gpu_backstop.core.policy import Policy
from gpu_backstop_config.text import BadInput

ENVIRONMENT_LIMIT = 4096
# The other variables are names and ARNs, unknown until deployment. This holds them at the longest AWS allows.
_RESERVED = 1024


def policy_json(policy: Policy) -> str:
    text = policy.model_dump_json(exclude_defaults=True)
    size, room = len(json.dumps(text)), ENVIRONMENT_LIMIT - _RESERVED  # Lambda measures the variables as JSON
    if size > room:
        raise BadInput(
            f"the settings of {policy.cluster} take {size} bytes, and Lambda's 4 KB environment has room for {room}; "
            "shorten exclude, rules or prices"
        )
    return text
