{{/* Returns "true" for each spelling of it that the daemon accepts, and otherwise nothing. */}}
{{- define "spotdrain.isTrue" -}}
{{- if regexMatch "(?i)^(true|yes|on)$" (toString .) }}true{{ end }}
{{- end }}

{{/* Returns "true" for a value that is set, and false. */}}
{{- define "spotdrain.isFalse" -}}
{{- if regexMatch "(?i)^(false|no|off)$" (toString .) }}true{{ end }}
{{- end }}

{{/*
queue, agents or both. As in aws-node-termination-handler's chart, enableSqsTerminationDraining
decides. If it is unset, a queueURL is enough.
*/}}
{{- define "spotdrain.sources" -}}
{{- $v := .Values }}
{{- $sources := join "," $v.sources | lower }}
{{- if or (contains "both" $sources) (and (contains "queue" $sources) (contains "agents" $sources)) }}both
{{- else if $sources }}{{ contains "queue" $sources | ternary "queue" "agents" }}
{{- else if include "spotdrain.isFalse" $v.enableSqsTerminationDraining }}agents
{{- else if or (include "spotdrain.isTrue" $v.enableSqsTerminationDraining) (include "spotdrain.hasQueueURL" .) }}queue
{{- else }}agents
{{- end }}
{{- end }}

{{- define "spotdrain.hasQueueURL" -}}
{{- if .Values.queueURL }}true{{ end }}
{{- range .Values.extraEnv }}{{ if eq .name "QUEUE_URL" }}true{{ end }}{{ end }}
{{- end }}

{{/* Takes the root, a value's key and its variable. Returns the variable if extraEnv has it, and otherwise the value. */}}
{{- define "spotdrain.getSetting" -}}
{{- $values := (first .).Values }}
{{- $value := index $values (index . 1) }}
{{- range $values.extraEnv }}{{ if eq .name (last $) }}{{ $value = .value }}{{ end }}{{ end }}
{{- if not (kindIs "invalid" $value) }}{{ $value }}{{ end }}
{{- end }}

{{/* ON_REBALANCE. With agents alone, the switches of NTH's instance-metadata mode decide unless onRebalance does. */}}
{{- define "spotdrain.onRebalance" -}}
{{- $action := include "spotdrain.getSetting" (list . "onRebalance" "ON_REBALANCE") }}
{{- if or $action (ne (include "spotdrain.sources" .) "agents") }}{{ $action }}
{{- else if include "spotdrain.getSetting" (list . "enableRebalanceDraining" "ENABLE_REBALANCE_DRAINING") | include "spotdrain.isTrue" }}drain
{{- else if include "spotdrain.getSetting" (list . "enableRebalanceMonitoring" "ENABLE_REBALANCE_MONITORING") | include "spotdrain.isTrue" }}cordon
{{- else }}ignore
{{- end }}
{{- end }}

{{/* The agents' IGNORED_NOTICES. */}}
{{- define "spotdrain.ignoredNotices" -}}
{{- $kinds := eq (include "spotdrain.onRebalance" . | lower) "ignore" | ternary (list "rebalance") list }}
{{- $switches := dict
  "spot" (list . "enableSpotInterruptionDraining" "ENABLE_SPOT_INTERRUPTION_DRAINING")
  "maintenance" (list . "enableScheduledEventDraining" "ENABLE_SCHEDULED_EVENT_DRAINING")
  "terminate-hook" (list . "enableASGLifecycleDraining" "ENABLE_ASG_LIFECYCLE_DRAINING")
}}
{{- range $kind, $switch := $switches }}
  {{- if include "spotdrain.getSetting" $switch | include "spotdrain.isFalse" }}{{ $kinds = append $kinds $kind }}{{ end }}
{{- end }}
{{- join "," $kinds }}
{{- end }}

{{/* Fails for the values that cannot be honoured. */}}
{{- define "spotdrain.validate" -}}
{{- $v := .Values }}
{{- $sources := include "spotdrain.sources" . }}
{{- if and (ne $sources "agents") (not (or (include "spotdrain.hasQueueURL" .) $v.envFrom)) }}
  {{- fail "queueURL is required if enableSqsTerminationDraining is true or sources has the queue" }}
{{- end }}
{{- if and (eq $sources "agents") $v.envFrom (not (or $v.sources (include "spotdrain.isFalse" $v.enableSqsTerminationDraining))) }}
  {{- fail "envFrom may hold a QUEUE_URL, so set sources to queue, agents or both" }}
{{- end }}
{{- if and (ne $sources "queue") (ne ($v.targetNodeOs | default "linux" | lower | trim) "linux") }}
  {{- fail (printf "targetNodeOs is %q, but the agent runs only on linux; a queue covers Windows nodes" $v.targetNodeOs) }}
{{- end }}
{{- if and (eq $sources "agents") (include "spotdrain.isTrue" $v.enableOutOfServiceTaint) }}
  {{- fail "enableOutOfServiceTaint needs EC2 to confirm that an instance is down, and so a queueURL" }}
{{- end }}
{{- end }}
