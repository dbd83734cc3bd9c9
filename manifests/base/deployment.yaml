apiVersion: apps/v1
kind: Deployment
metadata:
  name: spotdrain
  labels:
    app.kubernetes.io/name: spotdrain
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: spotdrain
  template:
    metadata:
      labels:
        app.kubernetes.io/name: spotdrain
    spec:
      serviceAccountName: spotdrain
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
      affinity:
        nodeAffinity:
          # Prefer a node that no provisioner has labelled as spot.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                  - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                  - {key: node.kubernetes.io/lifecycle, operator: NotIn, values: [spot]}
                  - {key: node-role.kubernetes.io/spot-worker, operator: DoesNotExist}
                  - {key: cluster.x-k8s.io/interruptible, operator: DoesNotExist}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spotdrain
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spotdrain
      # No runAsUser: the image's is not root, and OpenShift chooses its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: spotdrain
          image: ghcr.io/spotdrain/spotdrain:v0.1.0
          imagePullPolicy: IfNotPresent
          envFrom:
            - configMapRef:
                name: spotdrain-settings
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: metrics
              containerPort: 9092
            - name: probes
              containerPort: 8080
          # Under its CPU limit the daemon can be slow to respond during a storm,
          # which is the worst time to restart it.
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
