apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rocm-exporter.metadata" (list .) | nindent 2 }}
data:
  config.yaml: |
    {{- include "rocm-exporter.config" . | nindent 4 }}
{{- with include "rocm-exporter.webConfig" . }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "rocm-exporter.metadata" (list $) | nindent 2 }}
data:
  web.yaml: {{ b64enc . }}
{{- end }}
