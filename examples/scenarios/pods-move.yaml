title: Pods move off two silent nodes, and Karpenter consolidates the one that is not held
minutes: 46
pools: [{name: gpu, nodes: 22, pods_move: true}]
events:
  - {at: 0, nodes: [gpu-1], hold_until: 240}
  - {at: 0, nodes: [gpu-1, gpu-2], condition: {type: Ready, status: Unknown}}
expect:
  mails: [notice 45]
  nodes:
    gpu-2: {by: karpenter, removed: 7, stopped: 8}
