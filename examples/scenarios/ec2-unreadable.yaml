title: While EC2 cannot be read the mails go on, and nothing is removed
minutes: 93
karpenter: repair-off
pools: [{name: gpu, nodes: 3}]
events:
  - {at: 0, nodes: [gpu-1], condition: {type: Ready, status: Unknown}}
  - {at: 30, ec2: down}
  - {at: 70, ec2: up}
expect:
  ignore: [watchdog]
  mails: [incident 45-48, incident 60-63, incident 75-78, clear 90-93]
  nodes:
    gpu-1: {by: backstop, removed: 75-78, stopped: 76-79}
  mentions: [EC2 cannot be read]
