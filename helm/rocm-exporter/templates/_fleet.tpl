{{- define "rocm-exporter.fleetName" -}}
{{ include "rocm-exporter.name" . | trunc 57 | trimSuffix "-" }}-fleet
{{- end -}}

{{/* Its own name, or the nodes' Service, monitor and policy would select its pods too. */}}
{{- define "rocm-exporter.fleetSelector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}-fleet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes the root, the end of the object's name, and any further labels. */}}
{{- define "rocm-exporter.fleetMetadata" -}}
{{- $ := first . -}}
name: {{ include "rocm-exporter.fleetName" $ }}{{ index . 1 }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "rocm-exporter.fleetSelector" $ | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  {{- range slice . 2 }}{{ with . }}{{ toYaml . | nindent 2 }}{{ end }}{{ end }}
{{- end -}}

{{- define "rocm-exporter.fleetHost" -}}
{{ include "rocm-exporter.fleetName" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{/* Where the nodes send their records, or nothing. */}}
{{- define "rocm-exporter.fleetUrl" -}}
{{- $fleet := .Values.fleet | default dict -}}
{{- if $fleet.url -}}
{{- $fleet.url -}}
{{- else if $fleet.enabled -}}
http{{ if $fleet.tlsSecretName }}s{{ end }}://{{ include "rocm-exporter.fleetHost" . }}:9479
{{- end -}}
{{- end -}}

{{- define "rocm-exporter.fleetTokenSecret" -}}
{{- .Values.fleet.tokenSecretName | default (print (include "rocm-exporter.fleetName" .) "-token") -}}
{{- end -}}

{{- define "rocm-exporter.fleetNodeTokenSecret" -}}
{{- $own := .Values.fleet.enabled | empty | ternary "" (print (include "rocm-exporter.fleetName" .) "-node-token") -}}
{{- $name := .Values.fleet.nodeTokenSecretName | default $own | required "fleet.nodeTokenSecretName: name a Secret that has the service's token for nodes" -}}
{{- if has (include "rocm-exporter.fleetTokenSecret" .) (list $name (include "rocm-exporter.tokenSecret" .)) -}}
{{- fail "fleet.tokenSecretName: every node would get this Secret, and could read every bill" -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* The Secret whose ca.crt the nodes trust for the service, or nothing. */}}
{{- define "rocm-exporter.fleetCaSecret" -}}
{{- .Values.fleet.caSecretName | default (.Values.fleet.url | empty | ternary .Values.fleet.tlsSecretName "") | default "" -}}
{{- end -}}
