# A voluntary drain that an uncordon has ended, before its pod is restored.
# Captured from a release that writes format 1. Do not edit or regenerate it.
capture:
  bootID: af82510d-8a8c-4a49-ab26-2b935826880b
  instanceID: i-00000000000000006
  podTemplateHash: 8db94bdc
  replicaSetUID: ad083f85-687d-4e45-bfc1-06a3b1b61d10
  time: "2027-01-08T11:40:22Z"
node:
  annotations:
    spotdrain/notice: '{"v":1,"instance":"i-00000000000000006","notices":[{"kind":"rebalance","id":"86b796a0-f445-4712-847f-dff9deb31e98","time":"2027-01-08T11:40:17Z","boot":"af82510d-8a8c-4a49-ab26-2b935826880b","ended":"2027-01-08T11:40:22.813577462Z"}]}'
pod:
  annotations:
    spotdrain/released: '{"v":1,"hash":"8db94bdc","replicaSetUID":"ad083f85-687d-4e45-bfc1-06a3b1b61d10","time":"2027-01-08T11:40:17Z"}'
  labels:
    app: web
    app.kubernetes.io/part-of: shop
    app.kubernetes.io/version: 1.0.0
    topology.kubernetes.io/region: us-east-1
    topology.kubernetes.io/zone: us-east-1a
