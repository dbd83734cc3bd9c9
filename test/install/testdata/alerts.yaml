# Cases for promtool. Each check lists every alert that fires at that time.
rule_files: [rules.yaml]
evaluation_interval: 30s
tests:
  - name: one replica down is quiet, and both page
    interval: 1m
    input_series:
      - &up
        series: up{job="spotdrain", namespace="a", pod="0"}
        values: 1x90
      - series: up{job="spotdrain", namespace="a", pod="1"}
        values: 0x90
      - series: up{job="spotdrain", namespace="b", pod="0"}
        values: 1x9 0x80
    promql_expr_test:
      - expr: &firing count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - labels: '{alertname="SpotdrainDown", severity="critical", namespace="b"}'
            value: 1

  - name: no target at all pages
    interval: 1m
    input_series:
      - series: up{job="other"}
        values: 1x90
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - labels: '{alertname="SpotdrainAbsent", severity="critical", job="spotdrain"}'
            value: 1

  - name: a handover is quiet, and a lasting gap pages
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_leader{namespace="a", pod="0"}
        values: 1x4 0x20
      - series: spotdrain_leader{namespace="a", pod="1"}
        values: 0x5 1x4 0x14
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: []
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - labels: '{alertname="SpotdrainNoLeader", severity="critical", namespace="a"}'
            value: 1

  - name: one replica that polls is enough
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_queue_last_poll_timestamp_seconds{namespace="a", pod="0"}
        values: 0x30
      - series: spotdrain_queue_last_poll_timestamp_seconds{namespace="a", pod="1"}
        values: 0+60x10 600x20
    promql_expr_test:
      - expr: *firing
        eval_time: 13m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - labels: '{alertname="SpotdrainQueueUnreachable", severity="critical", namespace="a"}'
            value: 1

  - name: Node patches that keep failing on the leader page
    interval: 30s
    input_series:
      - *up
      - series: spotdrain_leader{namespace="a", pod="0"}
        values: 1x30
      - series: spotdrain_leader{namespace="a", pod="1"}
        values: 0x30
      - series: spotdrain_unmarked_nodes{namespace="a", pod="0"}
        values: 0 0 1 0x6 1x3 0x10
      - series: spotdrain_unmarked_nodes{namespace="a", pod="1"}
        values: 2x30
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="SpotdrainNodePatchesFailing", severity="critical", namespace="a"}'
            value: 1

  - name: failing evictions page
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_blocked_pods{namespace="a", cause="APIError"}
        values: 0x4 3x5
      - series: spotdrain_blocked_pods{namespace="a", cause="BudgetNeedsPods"}
        values: 3x10
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - labels: '{alertname="SpotdrainEvictionsFailing", severity="critical", namespace="a", cause="APIError"}'
            value: 1

  - name: a pod that we could have saved pages, for a while
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_pods_lost_total{namespace="a", cause="NotEvicted"}
        values: 0x4 1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="SpotdrainPodsLost", severity="critical", namespace="a", cause="NotEvicted"}'
            value: 1
      - expr: *firing
        eval_time: 25m
        exp_samples: []

  - name: an impossible budget is only a ticket
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_blocked_pods{namespace="a", cause="BudgetNeedsPods"}
        values: 1x40
      - series: spotdrain_pods_lost_total{namespace="a", cause="BudgetOverlap"}
        values: 0x34 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 36m
        exp_samples:
          - labels: '{alertname="SpotdrainWorkloadBlocksDrain", severity="warning", namespace="a"}'
            value: 1
          - labels: '{alertname="SpotdrainWorkloadLostPods", severity="warning", namespace="a", cause="BudgetOverlap"}'
            value: 1

  - name: a pod lost with no warning is quiet
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_pods_lost_total{namespace="a", cause="NoWarning"}
        values: 0x4 9x5
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: []

  - name: two vanished nodes are quiet, and three page
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_nodes_vanished_total{namespace="a"}
        values: 0x61 2x9 3x9
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples: []
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - labels: '{alertname="SpotdrainNodesVanishing", severity="critical", namespace="a"}'
            value: 1

  - name: notices that wait in the queue are a ticket
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_queue_delay_seconds_bucket{namespace="a", le="30"}
        values: 0+1x10 10x20
      - series: spotdrain_queue_delay_seconds_bucket{namespace="a", le="60"}
        values: 0+1x30
      - series: spotdrain_queue_delay_seconds_bucket{namespace="a", le="+Inf"}
        values: 0+1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - labels: '{alertname="SpotdrainNoticesLate", severity="warning", namespace="a"}'
            value: 1

  - name: one AWS error is quiet, and a run of them is a ticket
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_aws_errors_total{namespace="a", operation="DescribeInstances"}
        values: 0 1x20
      - series: spotdrain_aws_errors_total{namespace="a", operation="DeleteMessage"}
        values: 0+1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - labels: '{alertname="SpotdrainAWSErrors", severity="warning", namespace="a", operation="DeleteMessage"}'
            value: 1

  - name: a skipped node is a ticket
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_notices_total{namespace="a", kind="spot", outcome="no-node"}
        values: 0+1x10
      - series: spotdrain_notices_total{namespace="a", kind="spot", outcome="unmanaged"}
        values: 0x4 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="SpotdrainNodesUnmanaged", severity="warning", namespace="a"}'
            value: 1

  - name: a rebalance that stays blocked opens a ticket before it lapses
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_blocked_pods{namespace="a", cause="BudgetNeedsPods"}
        values: 0 1x28 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - labels: '{alertname="SpotdrainWorkloadBlocksDrain", severity="warning", namespace="a"}'
            value: 1

  - name: a degraded workload is quiet, and an outage opens a ticket
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_impaired_workloads{namespace="a", state="Degraded"}
        values: 3x20
      - series: spotdrain_impaired_workloads{namespace="a", state="Unavailable"}
        values: 0x9 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - labels: '{alertname="SpotdrainWorkloadUnavailable", severity="warning", namespace="a"}'
            value: 1

  - name: a late recovery is quiet, and a lasting deficit opens a ticket
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_unrecovered_workloads{namespace="a"}
        values: 0 1 0x7 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - labels: '{alertname="SpotdrainWorkloadsNotRecovered", severity="warning", namespace="a"}'
            value: 1

  - name: a small loss is quiet, and a large one opens a ticket
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_ready_seconds_lost_total{namespace="a"}
        values: 0x4 200x14 3000x10
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - labels: '{alertname="SpotdrainReadySecondsLost", severity="warning", namespace="a"}'
            value: 1

  - name: replacements within the notice are quiet, and later ones open a ticket
    interval: 1m
    input_series:
      - *up
      - series: spotdrain_recovery_duration_seconds_bucket{namespace="a", le="120"}
        values: 0x4 10x30
      - series: spotdrain_recovery_duration_seconds_bucket{namespace="a", le="180"}
        values: 0x4 10x14 50x15
      - series: spotdrain_recovery_duration_seconds_bucket{namespace="a", le="+Inf"}
        values: 0x4 10x14 50x15
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - labels: '{alertname="SpotdrainRecoverySlow", severity="warning", namespace="a"}'
            value: 1
