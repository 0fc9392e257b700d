title: One replica goes silent, one loses its device plugin, and later the whole pool is cut off
minutes: 76
pools: [{name: serve, nodes: 4, instance_type: g6e.2xlarge}, {name: batch, nodes: 4}]
events:
  - {at: 0, nodes: [serve-1], condition: {type: Ready, status: Unknown}}
  - {at: 0, nodes: [serve-2], device_plugin: dies}
  - {at: 55, nodes: [serve-3, serve-4], condition: {type: Ready, status: Unknown}}
