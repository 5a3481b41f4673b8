{{- if include "rocm-exporter.makesAccount" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata := include "rocm-exporter.metadata" (list .) | fromYaml }}
  {{- $_ := set $metadata "name" (include "rocm-exporter.account" .) }}
  {{- with .Values.serviceAccount.annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
  {{- toYaml $metadata | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
