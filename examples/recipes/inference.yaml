# yaml-language-server: $schema=../../docs/backstop.schema.json
cluster: prod
emails: [oncall@example.com]

rules:
  - match: karpenter.sh/nodepool=serve
    alert_after: 20m                  # replicas are interchangeable, so do not wait long
    remove: [down, degraded, no-gpu]  # also a Ready node that cannot serve
    blackout: notify                  # a whole pool that goes silent points to the network
    churn: cap                        # stop launching if replacements fail too
