# yaml-language-server: $schema=../../docs/backstop.schema.json
cluster: prod
emails: [oncall@example.com]

rules:
  - match: karpenter.sh/nodepool=train
    action: remove-dead       # remove only what is proved broken, and page for the rest
    remove: [down, degraded]  # a known GPU fault is such proof
