{{- if (.Values.deviceTaints).enabled }}
{{- $name := print (include "rocm-exporter.clusterName" .) ".taints" }}
{{- $metadata := set (include "rocm-exporter.clusterMetadata" . | fromYaml) "name" $name }}
# By RBAC alone, one pod's token could evict every DRA pod of the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [devicetaintrules], operations: ["*"]}
  matchConditions:
    - name: only-the-exporter
      expression: >-
        request.userInfo.username ==
        'system:serviceaccount:{{ .Release.Namespace }}:{{ include "rocm-exporter.account" . }}'
  variables:
    - name: ownNode
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - {name: rule, expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"}
    - {name: device, expression: "variables.rule.spec.?deviceSelector.?device.orValue('')"}
  validations:
    - message: rocm-exporter may taint only one AMD GPU device at a time, of the Node that its pod runs on
      reason: Forbidden
      expression: >-
        variables.ownNode != '' && variables.device != '' &&
        variables.rule.spec.deviceSelector.?pool.orValue('') == variables.ownNode &&
        variables.rule.spec.deviceSelector.?driver.orValue('') == 'gpu.amd.com'
    - message: rocm-exporter may set no taint but rocm-exporter/out-of-service, with the effect NoSchedule
      reason: Forbidden
      expression: >-
        variables.rule.spec.taint.key == 'rocm-exporter/out-of-service' &&
        variables.rule.spec.taint.effect == 'NoSchedule'
    # Else it could take the name that another node's rule will need.
    - message: rocm-exporter must name a rule after its Node and device
      reason: Forbidden
      expression: variables.rule.metadata.name == 'amdgpu.' + variables.ownNode + '.' + variables.device
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ toJson $metadata }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
