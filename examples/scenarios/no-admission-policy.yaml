title: Without the admission policy our removals would hand a held node to Karpenter, so the pool waits until it is applied
minutes: 76
admission_policy: false
pools: [{name: gpu, nodes: 6}]
events:
  - {at: 0, nodes: [gpu-1], hold_until: 240}
  - {at: 0, nodes: [gpu-1, gpu-2, gpu-3], condition: {type: Ready, status: Unknown}}
  - {at: 52, admission_policy: true}
expect:
  ignore: [notice]
  mails: [incident 45, incident 60, clear 75]
  nodes:
    gpu-2 gpu-3: {by: backstop, removed: 60, stopped: 61}
  mentions: [action needed, admission policy, kubectl apply]
