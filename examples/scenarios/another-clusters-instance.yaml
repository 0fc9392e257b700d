title: An instance of another cluster has a copy of our tag
minutes: 50
settings: {remove: [down, unjoined]}
pools: [{name: gpu, nodes: 3, kind: managed-group}]
events:
  - {at: 0, launch: {pool: gpu, joins: false}}
  - {at: 0, nodes: [gpu-4], tag: {"aws:eks:cluster-name": staging, kubernetes.io/cluster/prod: owned}}
expect:
  mails: []
