{{- $v := .Values }}
{{- $sources := include "spotdrain.sources" . }}
{{- if ne $sources "queue" }}
{{- $selector := dict "app.kubernetes.io/name" (printf "%s-agent" (include "spotdrain.name" . | trunc 57)) "app.kubernetes.io/instance" .Release.Name }}
{{- /* With agents alone, the top-level values for scheduling and resources are the agents', as in NTH's chart. Their defaults are the daemon's. */}}
{{- $shared := dict }}
{{- if eq $sources "agents" }}
  {{- $_ := set $shared "nodeSelector" (omit ($v.nodeSelector | default dict) "kubernetes.io/os") }}
  {{- if dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "" ($v.affinity | default dict) }}
    {{- $_ := set $shared "affinity" $v.affinity }}
  {{- end }}
  {{- if ne (toJson $v.tolerations) (toJson (list (dict "key" "CriticalAddonsOnly" "operator" "Exists"))) }}
    {{- $_ := set $shared "tolerations" $v.tolerations }}
  {{- end }}
  {{- $resources := dict }}
  {{- range $section, $amounts := pick ($v.resources | default dict) "requests" "limits" }}
    {{- range $name, $amount := $amounts }}
      {{- if ne (toString $amount) (get (dict "cpu" "100m" "memory" "128Mi") $name) }}
        {{- $_ := merge $resources (dict $section (dict $name $amount)) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- $_ := set $shared "resources" $resources }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "spotdrain.agentName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) $selector (include "spotdrain.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  updateStrategy:
    {{- eq (dig "type" "" ($v.updateStrategy | default dict)) "OnDelete" | ternary (dict "type" "OnDelete") ($v.updateStrategy | default dict) | toYaml | nindent 4 }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (dict "spotdrain/component" "agent") $selector ($v.linuxPodLabels | default dict) $v.podLabels $v.customLabels | toYaml | nindent 8 }}
      {{- with merge (dict) ($v.linuxPodAnnotations | default dict) $v.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "spotdrain.agentName" . }}
      enableServiceLinks: false
      hostNetwork: {{ not (include "spotdrain.isFalse" $v.useHostNetwork) }}
      {{- $fields := dict
        "priorityClassName" $v.daemonsetPriorityClassName
        "terminationGracePeriodSeconds" $v.terminationGracePeriodSeconds
        "dnsPolicy" (coalesce $v.dnsPolicy $v.linuxDnsPolicy "ClusterFirstWithHostNet")
        "dnsConfig" $v.dnsConfig
        "nodeSelector" (merge (dict "kubernetes.io/os" "linux") (coalesce $v.linuxNodeSelector $shared.nodeSelector $v.daemonsetNodeSelector | default dict))
        "affinity" (coalesce $v.linuxAffinity $shared.affinity $v.daemonsetAffinity)
        "tolerations" (coalesce $v.linuxTolerations $shared.tolerations $v.daemonsetTolerations)
        "imagePullSecrets" $v.image.pullSecrets
        "securityContext" $v.podSecurityContext
      }}
      {{- include "spotdrain.omitEmptyFields" $fields | trim | nindent 6 }}
      containers:
        - name: agent
          image: {{ include "spotdrain.image" . | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          command: [/ko-app/spotdrain-agent]
          env:
            {{- $env := list
              (dict "name" "NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName")))
              (dict "name" "INSTANCE_METADATA_URL" "value" ($v.instanceMetadataURL | default "http://169.254.169.254"))
              (dict "name" "IGNORED_NOTICES" "value" (include "spotdrain.ignoredNotices" .))
            }}
            {{- $extraEnv := eq $sources "agents" | ternary ($v.extraEnv | default list) list }}
            {{- $extraNames := list }}
            {{- range $extraEnv }}{{ $extraNames = append $extraNames .name }}{{ end }}
            {{- range $env }}{{ if has .name $extraNames }}{{ $env = without $env . }}{{ end }}{{ end }}
            {{- concat $env $extraEnv | toYaml | nindent 12 }}
          resources:
            {{- $shared.resources | default $v.daemonsetResources | toYaml | nindent 12 }}
          securityContext:
            {{- toYaml $v.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
