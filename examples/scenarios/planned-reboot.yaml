title: A node that someone cordoned for a reboot does not go along with an overdue one
minutes: 62
karpenter: repair-off
pools: [{name: gpu, nodes: 5}]
events:
  - {at: 0, nodes: [gpu-1], condition: {type: Ready, status: Unknown}}
  - {at: 38, nodes: [gpu-2], cordon: true, annotate: {weave.works/kured-reboot-in-progress: "now"}, condition: {type: Ready, status: Unknown}}
  - {at: 50, nodes: [gpu-2], cordon: false, condition: {type: Ready, status: "True"}}
expect:
  mails: [incident 45, clear 60]
  mentions: [cordoned by kured]
  nodes:
    gpu-1: {by: backstop, removed: 45, stopped: 46}
