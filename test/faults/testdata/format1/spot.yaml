# A spot drain whose released pod waits for its replacement.
# Captured from a release that writes format 1. Do not edit or regenerate it.
capture:
  bootID: 1808ddf9-2cf3-40f3-aa71-2312ae632423
  instanceID: i-00000000000000004
  podTemplateHash: 545cc5484c
  replicaSetUID: ab296305-e7c6-4b6b-8ca4-ad3f75a49946
  time: "2027-01-08T11:40:22Z"
node:
  annotations:
    spotdrain/notice: '{"v":1,"instance":"i-00000000000000004","notices":[{"kind":"spot","id":"483293b7-62a6-4e31-acd2-be4903bbfc2f","time":"2027-01-08T11:40:17Z","deadline":"2027-01-08T11:42:17Z","boot":"1808ddf9-2cf3-40f3-aa71-2312ae632423"}]}'
  conditions:
  - lastHeartbeatTime: "2027-01-08T11:40:17Z"
    lastTransitionTime: "2027-01-08T11:40:17Z"
    message: SpotInterruption with deadline 2027-01-08T11:42:17Z. Pods are leaving.
    reason: Draining
    status: "True"
    type: SpotDrain
  labels:
    node.kubernetes.io/exclude-from-external-load-balancers: aws-node-termination-handler
    spotdrain.node-restriction.kubernetes.io/cordon: "true"
    spotdrain.node-restriction.kubernetes.io/drain: urgent
    spotdrain.node-restriction.kubernetes.io/exclude-from-load-balancers: "true"
    spotdrain.node-restriction.kubernetes.io/spot-itn: "true"
  taints:
  - effect: NoSchedule
    key: aws-node-termination-handler/spot-itn
    value: spot-itn-event-34383332393362372d363261362d346533312d616364322d
  unschedulable: true
pod:
  annotations:
    spotdrain/released: '{"v":1,"hash":"545cc5484c","replicaSetUID":"ab296305-e7c6-4b6b-8ca4-ad3f75a49946","time":"2027-01-08T11:40:17Z"}'
  labels:
    app: web
    app.kubernetes.io/part-of: shop
    app.kubernetes.io/version: 1.0.0
    topology.kubernetes.io/region: us-east-1
    topology.kubernetes.io/zone: us-east-1b
