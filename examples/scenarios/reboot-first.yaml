title: One reboot mends a node, fails to mend another, and is not tried on a dead host
minutes: 92
karpenter: repair-off
settings: {action: reboot}
pools: [{name: gpu, nodes: 5}]
events:
  - {at: 0, nodes: [gpu-1, gpu-2, gpu-3], condition: {type: Ready, status: Unknown}}
  - {at: 0, nodes: [gpu-1], on_reboot: recovers}
  - {at: 0, nodes: [gpu-3], status_check: {system: impaired}}
expect:
  mails: [incident 45, incident 60, incident 75, clear 90]
  nodes:
    gpu-1: {rebooted: 45}
    gpu-2: {by: backstop, rebooted: 45, removed: 75, stopped: 76}
    gpu-3: {by: backstop, removed: 45, stopped: 46}
