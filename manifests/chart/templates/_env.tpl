{{/*
Values that set the variable of the same name in upper snake case.
*/}}
{{- define "spotdrain.settings" -}}
- awsEndpoint
- awsRegion
- clusterTag
- completeLifecycleActionDelaySeconds
- cordonOnly
- deleteLocalData
- deleteSqsMsgIfNodeNotFound
- deregistrationDelay
- drainMaintenanceAtOnce
- dryRun
- emitKubernetesEvents
- enableOutOfServiceTaint
- enableProfiling
- enablePrometheusServer
- excludeFromLoadBalancers
- heartbeatInterval
- heartbeatUntil
- ignoreDaemonSets
- jsonLogging
- kubernetesEventsExtraAnnotations
- logFormatVersion
- logLevel
- maintenanceLead
- nodeTerminationGracePeriod
- nodeWait
- onDeadline
- onRebalance
- podTerminationGracePeriod
- prometheusServerPort
- queueURL
- rebalanceLapse
- replaceFirst
- sqsMsgVisibilityTimeoutSec
- taintEffect
- taintNode
- voluntaryBudget
- voluntarySchedule
- webhookHeaders
- webhookFollowUp
- webhookProxy
- webhookTemplate
- webhookURL
- workers
{{- end }}

{{/*
The container's env. An entry of extraEnv replaces ours of the same name.
*/}}
{{- define "spotdrain.env" -}}
{{- $v := .Values }}
{{- $tag := $v.managedTag | default $v.managedAsgTag }}
{{- /* Values for NTH's queue mode always set enableSqsTerminationDraining, and there the check is on by default. */}}
{{- $check := not (empty (or $tag $v.enableSqsTerminationDraining)) }}
{{- range list $v.checkASGTagBeforeDraining $v.checkTagBeforeDraining }}
  {{- if and (not (kindIs "invalid" .)) (ne (toString .) "") }}
    {{- $check = . }}
  {{- end }}
{{- end }}
{{- $plain := dict
  "ENABLE_PROBES_SERVER" true
  "LEASE_NAME" (include "spotdrain.fullname" .)
  "CHECK_TAG_BEFORE_DRAINING" $check
  "MANAGED_TAG" $tag
  "NODE_SELECTOR" $v.drainNodeSelector
  "HOOK_NAMES" (join "," $v.hookNames)
}}
{{- range include "spotdrain.settings" . | fromYamlArray }}
  {{- $_ := set $plain (snakecase . | upper) (index $v .) }}
{{- end }}
{{- $_ := set $plain "ON_REBALANCE" (include "spotdrain.onRebalance" .) }}
{{- $sources := include "spotdrain.sources" . }}
{{- if ne $sources "queue" }}
  {{- $_ := set $plain "SOURCES" $sources }}
{{- end }}
{{- if eq $sources "agents" }}
  {{- $plain = omit $plain "QUEUE_URL" "CHECK_TAG_BEFORE_DRAINING" "MANAGED_TAG" }}
{{- else if and $v.awsAccessKeyID $v.awsSecretAccessKey }}
  {{- $_ := merge $plain (dict "AWS_ACCESS_KEY_ID" $v.awsAccessKeyID "AWS_SECRET_ACCESS_KEY" $v.awsSecretAccessKey) }}
{{- end }}
{{- with $v.probes }}
  {{- $get := (include "spotdrain.livenessProbe" $ | fromYaml).httpGet }}
  {{- $_ := merge $plain (dict "PROBES_SERVER_PORT" $get.port "PROBES_SERVER_ENDPOINT" $get.path) }}
{{- end }}
{{- if $v.webhookTemplateConfigMapName }}
  {{- $key := required "webhookTemplateConfigMapName needs webhookTemplateConfigMapKey" $v.webhookTemplateConfigMapKey }}
  {{- $_ := set $plain "WEBHOOK_TEMPLATE_FILE" (print "/etc/spotdrain/webhook/" $key) }}
{{- end }}

{{- $env := dict
  "POD_NAME" (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name")))
  "NAMESPACE" (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.namespace")))
}}
{{- range $name, $value := $plain }}
  {{- if and (not (kindIs "invalid" $value)) (ne (toString $value) "") }}
    {{- $_ := set $env $name (dict "value" (toString $value)) }}
  {{- end }}
{{- end }}
{{- with $v.webhookURLSecretName }}
  {{- $_ := set $env "WEBHOOK_URL" (dict "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "webhookurl"))) }}
{{- end }}
{{- range $v.extraEnv }}
  {{- $_ := unset $env .name }}
{{- end }}

{{- $list := list }}
{{- range $name, $source := $env }}
  {{- $list = append $list (set $source "name" $name) }}
{{- end }}
{{- concat $list ($v.extraEnv | default list) | toYaml }}
{{- end }}
