{{- include "spotdrain.validate" . }}
{{- /* With agents alone, the top-level values for scheduling and resources are the agents'. */}}
{{- $pod := eq (include "spotdrain.sources" .) "agents" | ternary .Values.daemon .Values }}
{{- $probe := include "spotdrain.livenessProbe" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "spotdrain.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- with .Values.strategy }}
  strategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "spotdrain.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "spotdrain.selector" . | fromYaml) (dict "spotdrain/component" "daemon") .Values.podLabels .Values.customLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "spotdrain.serviceAccount" . }}
      enableServiceLinks: false
      {{- merge (pick $pod "nodeSelector" "tolerations" "affinity") (pick .Values "priorityClassName" "terminationGracePeriodSeconds" "dnsPolicy" "dnsConfig") | include "spotdrain.omitEmptyFields" | trim | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $own := dict "labelSelector" (dict "matchLabels" (include "spotdrain.selector" $ | fromYaml)) }}
        {{- range . }}
        - {{ hasKey . "labelSelector" | ternary . (merge (dict) . $own) | toYaml | indent 10 | trim }}
        {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: spotdrain
          image: {{ include "spotdrain.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            {{- include "spotdrain.env" . | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.prometheusServerPort | default 9092 }}
            - name: probes
              containerPort: {{ $probe.httpGet.port }}
          livenessProbe:
            {{- mergeOverwrite (deepCopy $probe) (dict "httpGet" (dict "port" "probes")) | toYaml | nindent 12 }}
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            timeoutSeconds: 5
          resources:
            {{- toYaml $pod.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- $mounts := .Values.extraVolumeMounts | default list }}
      {{- $volumes := .Values.extraVolumes | default list }}
      {{- with .Values.webhookTemplateConfigMapName }}
      {{- $mounts = append $mounts (dict "name" "webhook" "mountPath" "/etc/spotdrain/webhook" "readOnly" true) }}
      {{- $volumes = append $volumes (dict "name" "webhook" "configMap" (dict "name" .)) }}
      {{- end }}
      {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
      {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
