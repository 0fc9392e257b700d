title: An overdue node takes along only those of its own pool, and a rule outlives the Node
minutes: 60
karpenter: repair-off
settings:
  rules:
    - {match: karpenter.sh/nodepool=train, action: notify}
    - {match: karpenter.sh/nodepool=serve, alert_after: 20m}
pools: [{name: train, nodes: 2}, {name: serve, nodes: 3}, {name: batch, nodes: 2}]
events:
  - {at: 0, nodes: [serve-1], condition: {type: Ready, status: Unknown}}
  - {at: 12, nodes: [serve-2, batch-1, train-1], condition: {type: Ready, status: Unknown}}
  - {at: 15, nodes: [train-1], node_object: deleted}
  - {at: 30, nodes: [batch-1], condition: {type: Ready, status: "True"}}
expect:
  mails: [incident 20, clear 35, incident 57]
  mentions: [only to notify]
  nodes:
    serve-1: {by: backstop, removed: 20, stopped: 21}
    serve-2: {by: backstop, removed: 20, stopped: 21}
