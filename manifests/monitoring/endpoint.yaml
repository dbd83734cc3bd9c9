# The endpoint of each PodMonitor. It names no port, because HyperShift's pod
# declares none, and builds the address instead.
- op: add
  path: /spec/podMetricsEndpoints
  value:
    - interval: 15s
      relabelings:
        # Exclude sidecars, and pods that still run another handler.
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_image]
          regex: .*spotdrain.*
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: ([0-9.]+)
          targetLabel: __address__
          replacement: $1:9092
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: (.*:.*)
          targetLabel: __address__
          replacement: "[$1]:9092"
        - action: replace
          targetLabel: job
          replacement: spotdrain
