# The names are those of aws-node-termination-handler's chart.

# The SQS queue that receives the notices. Without one, an agent on each node
# reads instance metadata, and nothing needs AWS credentials.
queueURL: ""
# sources: both    # the queue and the agents

# Every other setting is optional, and the daemon's default applies when it is
# absent. values.schema.json lists them and docs/settings.md explains them:
#
# workers: 20
# taintNode: true
# onDeadline: delete
# managedTag: example.com/drain    # drain only instances with this tag
# drainNodeSelector: pool=canary   # drain only these Nodes (NODE_SELECTOR)
# webhookURLSecretName: slack      # a Secret with the key webhookurl
# excludeFromLoadBalancers: false  # true by default, unlike in NTH
# hookNames: [drain]               # the lifecycle hooks that spotdrain completes
# deregistrationDelay: 60s         # how long a hook waits after the exclusion

# More variables, as in a container's env.
extraEnv: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

# For the Prometheus Operator. Each also takes namespace, labels, interval and sampleLimit.
serviceMonitor:
  create: false
podMonitor:
  create: false

image:
  repository: ghcr.io/spotdrain/spotdrain
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

nameOverride: ""
fullnameOverride: ""
customLabels: {}
podLabels: {}
podAnnotations: {}

serviceAccount:
  create: true
  name: ""
  annotations: {} # eks.amazonaws.com/role-arn goes here

rbac:
  create: true

replicas: 2
strategy: {}
priorityClassName: system-cluster-critical

# The PDB's spec. Empty means maxUnavailable: 1.
podDisruptionBudget: {}

resources: &resources
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    cpu: 100m
    memory: 128Mi

# No runAsUser: the image's is not root, and OpenShift chooses its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Where the daemon runs.
nodeSelector: &nodeSelector
  kubernetes.io/os: linux

tolerations: &tolerations
  - key: CriticalAddonsOnly
    operator: Exists

# Prefer a node that no provisioner has labelled as spot.
affinity: &affinity
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
            - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
            - {key: node.kubernetes.io/lifecycle, operator: NotIn, values: [spot]}
            - {key: node-role.kubernetes.io/spot-worker, operator: DoesNotExist}
            - {key: cluster.x-k8s.io/interruptible, operator: DoesNotExist}

# A constraint with no labelSelector gets one for this release's pods.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: DoNotSchedule
    nodeTaintsPolicy: Honor
    matchLabelKeys: [pod-template-hash]
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]

# Without a queue, the four top-level values of these names are the agents' if
# you set them, as they are the DaemonSet's in NTH's chart. These are then the daemon's.
daemon:
  resources: *resources
  nodeSelector: *nodeSelector
  tolerations: *tolerations
  affinity: *affinity

# The agents. With a hop limit of 1, only the host's network gets an IMDSv2 token.
useHostNetwork: true
daemonsetPriorityClassName: system-node-critical
daemonsetNodeSelector: {}

daemonsetTolerations:
  - operator: Exists

daemonsetAffinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}

daemonsetResources:
  requests:
    cpu: 5m
    memory: 16Mi
  limits:
    memory: 32Mi

updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 25%
