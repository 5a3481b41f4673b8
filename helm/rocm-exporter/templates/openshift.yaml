{{- if .Values.openshift.enabled }}
{{- $name := include "rocm-exporter.name" . }}
{{- if not .Values.demo.enabled }}
# For the host's PID namespace and folders, as root.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- set (include "rocm-exporter.metadata" (list .) | fromYaml) "name" (print $name "-scc") | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - {kind: ServiceAccount, name: {{ include "rocm-exporter.account" . | quote }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
---
# The platform's Prometheus keeps each series' own `namespace`, but may not look here by itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- set (include "rocm-exporter.metadata" (list .) | fromYaml) "name" (print $name "-discovery") | toYaml | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods, services, endpoints], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- set (include "rocm-exporter.metadata" (list .) | fromYaml) "name" (print $name "-discovery") | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-discovery}
subjects:
  - {kind: ServiceAccount, name: prometheus-k8s, namespace: openshift-monitoring}
{{- end }}
