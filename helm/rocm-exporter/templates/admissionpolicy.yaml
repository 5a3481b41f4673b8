{{- if and .Values.nodeCondition.enabled (include "rocm-exporter.hasAdmissionPolicy" .) }}
# RBAC cannot name a pod's own Node, nor one condition. This narrows what rbac.yaml grants.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "rocm-exporter.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  matchConditions:
    - name: only-the-exporter
      expression: >-
        request.userInfo.username ==
        'system:serviceaccount:{{ .Release.Namespace }}:{{ include "rocm-exporter.account" . }}'
  variables:
    - name: ownNode
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - {name: isEvent, expression: "request.resource.resource == 'events'"}
    # As maps, so that fields which a later Kubernetes adds are compared too.
    - {name: after, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
  validations:
    - message: rocm-exporter may write only about the Node that its pod runs on
      reason: Forbidden
      expression: >-
        variables.ownNode != '' && (variables.isEvent
          ? variables.after.involvedObject.kind == 'Node' &&
            variables.after.involvedObject.name == variables.ownNode
          : request.name == variables.ownNode)
    - message: rocm-exporter may change no condition but AMDGPUUnhealthy
      reason: Forbidden
      expression: >-
        variables.isEvent ||
        variables.after.status.?conditions.orValue([]).filter(c, c.type != 'AMDGPUUnhealthy') ==
        variables.before.status.?conditions.orValue([]).filter(c, c.type != 'AMDGPUUnhealthy')
    # A patch of a Node's status can also change its labels and annotations.
    {{- range $part, $free := dict "status" "conditions" "metadata" "managedFields" }}
    - message: rocm-exporter may change nothing else in a Node's {{ $part }}
      reason: Forbidden
      expression: >-
        variables.isEvent ||
        [variables.before.{{ $part }}, variables.after.{{ $part }}].all(side, side.all(key,
          key == '{{ $free }}' ||
          key in variables.before.{{ $part }} && key in variables.after.{{ $part }} &&
          variables.before.{{ $part }}[key] == variables.after.{{ $part }}[key]))
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "rocm-exporter.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ include "rocm-exporter.clusterName" . }}
  validationActions: [Deny]
{{- end }}
