# Confines each agent to one condition on its own Node. It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spotdrain-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes/status]
  matchConditions:
    # This still matches if an overlay changes the namespace, or adds a prefix or a suffix.
    - name: is-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]*:.*spotdrain-agent')
  variables:
    - name: tokenNodeNames
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - name: conditions
      expression: object.status.?conditions.orValue([])
    # Each entry is a part of the Node, before and after, and the one field of it that may change.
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
  name: spotdrain-agent
spec:
  policyName: spotdrain-agent
  validationActions: [Deny]
