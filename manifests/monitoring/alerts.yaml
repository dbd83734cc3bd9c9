# critical pages the platform team, and is only for what that team can fix.
# warning is a ticket. An installation is a namespace, and a cluster too where
# one store holds several.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: spotdrain
spec:
  groups:
    - name: spotdrain
      interval: 30s
      rules:
        - alert: SpotdrainWorkloadUnavailable
          expr: sum by (cluster, namespace) (spotdrain_impaired_workloads{state="Unavailable"}) > 0
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: A drain by spotdrain in {{ $labels.namespace }} has left a workload with no Ready pod.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainworkloadunavailable
        - alert: SpotdrainWorkloadsNotRecovered
          expr: sum by (cluster, namespace) (spotdrain_unrecovered_workloads) > 0
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: Workloads drained by spotdrain in {{ $labels.namespace }} still lack Ready pods after their Node's deadline.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainworkloadsnotrecovered
        - alert: SpotdrainReadySecondsLost
          expr: sum by (cluster, namespace) (increase(spotdrain_ready_seconds_lost_total[1h])) > 1800
          labels:
            severity: warning
          annotations:
            summary: Drains by spotdrain in {{ $labels.namespace }} cost over 30 pod-minutes of readiness in the last hour.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainreadysecondslost
        - alert: SpotdrainRecoverySlow
          expr: histogram_quantile(0.5, sum by (cluster, namespace, le) (increase(spotdrain_recovery_duration_seconds_bucket[1h]))) > 120
          labels:
            severity: warning
          annotations:
            summary: Most replacements requested by spotdrain in {{ $labels.namespace }} are Ready only after a spot notice has run out.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainrecoveryslow
        - alert: SpotdrainAbsent
          expr: absent(up{job="spotdrain"})
          for: 15m
          labels:
            severity: critical
          annotations:
            summary: Prometheus finds no spotdrain pod to scrape.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainabsent
        - alert: SpotdrainDown
          expr: max by (cluster, namespace) (up{job="spotdrain"}) == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No spotdrain replica in {{ $labels.namespace }} responds, so notices may go unhandled.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdraindown
        - alert: SpotdrainNoLeader
          expr: max by (cluster, namespace) (spotdrain_leader) == 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: spotdrain in {{ $labels.namespace }} has no leader, so nothing is evicted.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainnoleader
        - alert: SpotdrainQueueUnreachable
          expr: time() - max by (cluster, namespace) (spotdrain_queue_last_poll_timestamp_seconds) > 120
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: spotdrain in {{ $labels.namespace }} cannot read its queue.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainqueueunreachable
        - alert: SpotdrainEvictionsFailing
          expr: sum by (cluster, namespace, cause) (spotdrain_blocked_pods{cause=~"Throttled|APIError"}) > 0
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: The API server is failing evictions by spotdrain in {{ $labels.namespace }} ({{ $labels.cause }}).
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainevictionsfailing
        # A partitioned replica cannot patch either, so only the leader counts.
        - alert: SpotdrainNodePatchesFailing
          expr: max by (cluster, namespace) (spotdrain_unmarked_nodes * spotdrain_leader) > 0
          for: 30s
          labels:
            severity: critical
          annotations:
            summary: spotdrain in {{ $labels.namespace }} cannot cordon Nodes that have a notice.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainnodepatchesfailing
        - alert: SpotdrainPodsLost
          expr: |
            sum by (cluster, namespace, cause) (
              increase(spotdrain_pods_lost_total{cause=~"Throttled|APIError|NotEvicted|Excluded"}[15m])
            ) > 0
          labels:
            severity: critical
          annotations:
            summary: spotdrain in {{ $labels.namespace }} lost pods that it could have saved ({{ $labels.cause }}).
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainpodslost
        # One or two can be an administrator or failed hardware.
        - alert: SpotdrainNodesVanishing
          expr: round(sum by (cluster, namespace) (increase(spotdrain_nodes_vanished_total[1h]))) >= 3
          labels:
            severity: critical
          annotations:
            summary: Nodes watched by spotdrain in {{ $labels.namespace }} are being deleted with no notice.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainnodesvanishing
        - alert: SpotdrainNoticesLate
          expr: histogram_quantile(0.9, sum by (cluster, namespace, le) (rate(spotdrain_queue_delay_seconds_bucket[15m]))) > 30
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Notices wait over 30 s in the queue of spotdrain in {{ $labels.namespace }}.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainnoticeslate
        - alert: SpotdrainAWSErrors
          expr: sum by (cluster, namespace, operation) (rate(spotdrain_aws_errors_total[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.operation }} keeps failing for spotdrain in {{ $labels.namespace }}."
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainawserrors
        - alert: SpotdrainNodesUnmanaged
          expr: sum by (cluster, namespace) (increase(spotdrain_notices_total{outcome="unmanaged"}[1h])) > 0
          labels:
            severity: warning
          annotations:
            summary: spotdrain in {{ $labels.namespace }} skipped a Node that lacks the managed tag.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainnodesunmanaged
        # A rebalance lapses after 30 minutes, and its pods are then no longer blocked.
        - alert: SpotdrainWorkloadBlocksDrain
          expr: sum by (cluster, namespace) (spotdrain_blocked_pods{cause!~"Throttled|APIError|Protected|NoCapacity"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A workload has blocked a drain by spotdrain in {{ $labels.namespace }} for 15 minutes.
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainworkloadblocksdrain
        - alert: SpotdrainWorkloadLostPods
          expr: |
            sum by (cluster, namespace, cause) (
              increase(spotdrain_pods_lost_total{cause=~"Budget.*|Refused|NamespaceTerminating|Returning|StillStopping"}[1h])
            ) > 0
          labels:
            severity: warning
          annotations:
            summary: A workload kept spotdrain in {{ $labels.namespace }} from saving its pods ({{ $labels.cause }}).
            runbook_url: https://github.com/spotdrain/spotdrain/blob/main/docs/runbook.md#spotdrainworkloadlostpods
