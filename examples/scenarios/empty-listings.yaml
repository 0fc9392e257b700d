title: EC2's listings come back empty for ten minutes, and nothing is forgotten
minutes: 62
karpenter: down
settings: {quarantine: true}
pools: [{name: gpu, nodes: 6, kind: managed-group}]
events:
  - {at: 0, nodes: [gpu-1], condition: {type: Ready, status: Unknown}}
  - {at: 0, nodes: [gpu-2], condition: {type: KernelDeadlock, status: "True"}}
  - {at: 2, nodes: [gpu-2], condition: {type: KernelDeadlock, status: "False"}}
  - {at: 5, ec2: forgetful}
  - {at: 6, nodes: [gpu-3], node_object: deleted}
  - {at: 15, ec2: up}
expect:
  mails: [incident 45, notice 45, notice 60, clear 60]
  nodes:
    gpu-1: {by: backstop, removed: "45", stopped: "45"}
    gpu-2: {cordoned: "0"}
  mentions: [In quarantine, the instance runs and has no Node]
