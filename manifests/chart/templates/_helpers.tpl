{{- define "spotdrain.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{- define "spotdrain.fullname" -}}
{{- $name := include "spotdrain.name" . }}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $full | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "spotdrain.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "spotdrain.fullname" .) "default") }}
{{- end }}

{{- define "spotdrain.selector" -}}
app.kubernetes.io/name: {{ include "spotdrain.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "spotdrain.labels" -}}
{{- $own := dict "app.kubernetes.io/managed-by" .Release.Service "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_") }}
{{- merge (include "spotdrain.selector" . | fromYaml) $own .Values.customLabels | toYaml }}
{{- end }}

{{/* The metadata of a namespaced object that is named after the release. */}}
{{- define "spotdrain.metadata" -}}
name: {{ include "spotdrain.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "spotdrain.labels" . | nindent 2 }}
{{- end }}

{{- define "spotdrain.agentName" -}}
{{ include "spotdrain.fullname" . | trunc 57 | trimSuffix "-" }}-agent
{{- end }}

{{/* A copy of NTH's values names NTH's image, which stands for this chart's default. */}}
{{- define "spotdrain.image" -}}
{{- $image := .Values.image }}
{{- $isNTH := eq $image.repository "public.ecr.aws/aws-ec2/aws-node-termination-handler" }}
{{- if and $isNTH $image.tag }}
  {{- fail (printf "image.repository and image.tag name aws-node-termination-handler %s; remove them" $image.tag) }}
{{- end }}
{{- printf "%s:%s" ($isNTH | ternary "ghcr.io/spotdrain/spotdrain" $image.repository) ($image.tag | default .Chart.AppVersion) }}
{{- end }}

{{/* The entries of a dict that are not empty, as YAML. */}}
{{- define "spotdrain.omitEmptyFields" -}}
{{- range $field, $value := . }}
{{- with $value }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "spotdrain.livenessProbe" -}}
{{- $default := dict "httpGet" (dict "path" "/healthz" "port" 8080) "timeoutSeconds" 5 "failureThreshold" 6 }}
{{- mergeOverwrite $default (.Values.probes | default dict | deepCopy) | toYaml }}
{{- end }}
