{{- /* The objects of manifests/agents, which explains them. A test keeps the two equal. */}}
{{- if ne (include "spotdrain.sources" .) "queue" }}
{{- $name := include "spotdrain.agentName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spotdrain.labels" . | nindent 4 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "spotdrain.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "spotdrain.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes/status]
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - name: tokenNodeNames
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - name: conditions
      expression: object.status.?conditions.orValue([])
    - name: parts
      expression: >-
        [[dyn(oldObject.metadata), dyn(object.metadata), dyn('managedFields')],
        [dyn(oldObject.status), dyn(object.status), dyn('conditions')]]
  validations:
    - expression: object.metadata.name in variables.tokenNodeNames
      reason: Forbidden
      message: An agent may write only to the Node that its token names.
    - expression: >-
        variables.parts.all(p,
        p[0].all(key, key == p[2] || key in p[1] && p[0][key] == p[1][key]) && p[1].all(key, key == p[2] || key in p[0]))
        && variables.conditions.filter(c, c.type != 'SpotDrainNotice')
        == oldObject.status.?conditions.orValue([]).filter(c, c.type != 'SpotDrainNotice')
      reason: Forbidden
      message: An agent may change only the SpotDrainNotice condition.
    - expression: >-
        variables.conditions.filter(c, c.type == 'SpotDrainNotice').size() <= 1
        && variables.conditions.all(c, c.type != 'SpotDrainNotice'
        || c.?message.orValue('').size() <= 4096 && c.?reason.orValue('').size() <= 64 && c.status.size() <= 16)
      reason: Forbidden
      message: An agent may write one condition, with a message of up to 4096 characters.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
