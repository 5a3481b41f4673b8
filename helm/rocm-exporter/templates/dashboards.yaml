{{- if .Values.dashboards.enabled }}
{{- $folders := .Values.dashboards.postgres | default false | ternary "{grafana,grafana-postgres}" "grafana" }}
{{- range $path, $_ := .Files.Glob (printf "files/%s/*.json" $folders) }}
{{- $metadata := include "rocm-exporter.metadata" (list $ $.Values.dashboards.labels) | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $metadata.name }}-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default $metadata.namespace | quote }}
  labels: {{ toJson $metadata.labels }}
  annotations: {{ toJson $.Values.dashboards.annotations }}
data:
  # Grafana's sidecar puts every chart's dashboards in one folder.
  rocm-exporter-{{ base $path }}: {{ $.Files.Get $path | fromJson | toJson | quote }}
{{- end }}
{{- end }}
