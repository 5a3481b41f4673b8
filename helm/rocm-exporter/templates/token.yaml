{{- $name := include "rocm-exporter.tokenSecret" . }}
{{- if and $name (not .Values.auth.tokenSecretName) }}
{{- /* `lookup` finds nothing under `helm template`, which then makes a new token each time. */}}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" "" }}
apiVersion: v1
kind: Secret
metadata:
  {{- set (include "rocm-exporter.metadata" (list .) | fromYaml) "name" $name | toYaml | nindent 2 }}
data:
  token: {{ $kept | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
