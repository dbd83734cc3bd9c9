apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spotdrain-agent
  labels:
    app.kubernetes.io/name: spotdrain-agent
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 25%
  selector:
    matchLabels:
      app.kubernetes.io/name: spotdrain-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: spotdrain-agent
        # spotdrain check finds the agents by this label.
        spotdrain/component: agent
    spec:
      serviceAccountName: spotdrain-agent
      priorityClassName: system-node-critical
      enableServiceLinks: false
      # With a hop limit of 1, only the host's network gets an IMDSv2 token. The agent listens on no port.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: ghcr.io/spotdrain/spotdrain:v0.1.0
          imagePullPolicy: IfNotPresent
          command: [/ko-app/spotdrain-agent]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: INSTANCE_METADATA_URL
              value: http://169.254.169.254
            - name: IGNORED_NOTICES
              value: rebalance
          resources:
            requests:
              cpu: 5m
              memory: 16Mi
            limits:
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
