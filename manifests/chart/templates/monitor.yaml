{{- $v := .Values }}
{{- $monitors := dict }}
{{- range $kind, $monitor := dict "PodMonitor" $v.podMonitor "ServiceMonitor" $v.serviceMonitor }}
  {{- if and $monitor (include "spotdrain.isTrue" $monitor.create) (not (include "spotdrain.isFalse" $v.enablePrometheusServer)) }}
    {{- $_ := set $monitors $kind $monitor }}
  {{- end }}
{{- end }}
{{- /* Both would scrape the same pods, so the mode chooses as it does in NTH's chart. */}}
{{- if eq (len $monitors) 2 }}
  {{- $_ := unset $monitors (eq (include "spotdrain.sources" .) "agents" | ternary "ServiceMonitor" "PodMonitor") }}
{{- end }}
{{- range $kind, $monitor := $monitors }}
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
metadata:
  name: {{ include "spotdrain.fullname" $ }}
  namespace: {{ $monitor.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- merge (dict) ($monitor.labels | default dict) (include "spotdrain.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ $.Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "spotdrain.selector" $ | nindent 6 }}
  {{- with $monitor.sampleLimit }}
  sampleLimit: {{ int . }}
  {{- end }}
  {{ eq $kind "PodMonitor" | ternary "podMetricsEndpoints" "endpoints" }}:
    - port: metrics
      interval: {{ $monitor.interval | default "30s" }}
      # The alerts and dashboards select this job.
      relabelings:
        - action: replace
          targetLabel: job
          replacement: spotdrain
{{- if eq $kind "ServiceMonitor" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "spotdrain.metadata" $ | nindent 2 }}
spec:
  clusterIP: None
  # A replica that is not ready has metrics too.
  publishNotReadyAddresses: true
  selector:
    {{- include "spotdrain.selector" $ | nindent 4 }}
  ports:
    - name: metrics
      port: {{ $v.prometheusServerPort | default 9092 }}
      targetPort: metrics
{{- end }}
{{- end }}
