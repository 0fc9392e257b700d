# yaml-language-server: $schema=../docs/backstop.schema.json
cluster: prod
emails: oncall@example.com

rules:
  # One lost node stalls a whole job, and its reserved slot may not come back. Page a person, and touch nothing.
  - match: karpenter.sh/nodepool=train
    action: notify

  # Replicas are interchangeable, so do not wait long. A blackout is more likely the network than the nodes.
  - match: karpenter.sh/nodepool=serve
    alert_after: 20m
    remove: [down, no-gpu]
    blackout: notify
    churn: cap
