title: Our removals unblock Karpenter's repair, and an excluded node stays marked until it recovers, after the all-clear
minutes: 80
settings: {exclude: team=research}
pools: [{name: gpu, nodes: 6}]
events:
  - {at: 0, nodes: [gpu-1], label: {team: research}}
  - {at: 0, nodes: [gpu-1, gpu-2, gpu-3], condition: {type: Ready, status: Unknown}}
  - {at: 70, nodes: [gpu-1], condition: {type: Ready, status: "True"}}
expect:
  ignore: [notice]
  mails: [incident 45, clear 60]
  nodes:
    gpu-2 gpu-3: {by: backstop, removed: 45, stopped: 46}
