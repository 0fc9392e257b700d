title: A silent node that still works is kept for a while, and a dead one is not
minutes: 92
karpenter: repair-off
settings: {spare_working: 25m}
pools: [{name: gpu, nodes: 5}]
events:
  - {at: 0, nodes: [gpu-1, gpu-2, gpu-3], condition: {type: Ready, status: Unknown}, gpu_power: 85}
  - {at: 0, nodes: [gpu-2], status_check: {system: impaired}}
  - {at: 36, nodes: [gpu-3], gpu_power: 9} # at minute 60 it has been low for over 20 minutes
  - {at: 52, nodes: [gpu-1], condition: {type: Ready, status: "True"}}
  - {at: 53, nodes: [gpu-1], condition: {type: Ready, status: Unknown}}
expect:
  mails: [incident 45, incident 60, incident 75, clear 90]
  mentions: [GPU power was 85%, system status check is impaired]
  nodes:
    gpu-1: {by: backstop, removed: 75, stopped: 76}
    gpu-2: {by: backstop, removed: 45, stopped: 46}
    gpu-3: {by: backstop, removed: 60, stopped: 61}
