{{- if include "rocm-exporter.usesApi" . }}
{{- $account := dict "kind" "ServiceAccount" "name" (include "rocm-exporter.account" .) "namespace" .Release.Namespace }}
{{- $role := include "rocm-exporter.clusterName" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "rocm-exporter.clusterMetadata" . | nindent 2 }}
rules:
  {{- if .Values.nodeCondition.enabled }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if (.Values.deviceTaints).enabled }}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch, create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  {{- end }}
  {{- if (.Values.podMetadata).enabled }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  {{- if .Values.podMetadata.namespaceLabels }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "rocm-exporter.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects: [{{ toJson $account }}]
{{- if .Values.nodeCondition.enabled }}
---
# Kubernetes keeps the Events of Nodes in the namespace `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rocm-exporter.clusterMetadata" . | nindent 2 }}
  namespace: default
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "rocm-exporter.clusterMetadata" . | nindent 2 }}
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}}
subjects: [{{ toJson $account }}]
{{- end }}
{{- end }}
