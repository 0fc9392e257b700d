# yaml-language-server: $schema=../docs/backstop.schema.json
# Copy this file next to cdk.json. Every key is in docs/settings.md.

cluster: prod
emails: [oncall@example.com]

# Start here: the same mails, worded "would", from a stack with no right to remove anything.
dry_run: true

# When replacements fail too, cap the pool until a trial node works.
churn: cap

alert_after: 45m
repeat_every: 15m

# Nodes that are reported and never removed, as for `kubectl get nodes -l`.
exclude:
  - team=research

breaker:
  max_nodes: 10
  window: 1h

tags:
  team: platform

# For a cluster whose endpoint is private, or public with an allow-list:
# vpc:
#   id: vpc-0123456789abcdef0
#   subnets: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]
#   cluster_security_group: sg-0123456789abcdef0
