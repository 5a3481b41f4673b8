{{- if include "rocm-exporter.hasRules" . }}
{{- $options := .Values.prometheusRule }}
{{- $groups := (.Files.Get "files/prometheus/recording.yaml" | fromYaml).groups }}
{{- $unknown := $options.disabledAlerts }}
{{- range $group := (.Files.Get "files/prometheus/alerts.yaml" | fromYaml).groups }}
  {{- $kept := list }}
  {{- range $group.rules }}
    {{- $unknown = without $unknown .alert }}
    {{- $entry := trimPrefix "docs" .annotations.runbook_url }}
    {{- $_ := set .annotations "runbook_url" (print (trimSuffix "/" $options.runbookBaseUrl) $entry) }}
    {{- $_ := merge .labels $options.alertLabels }}
    {{- if not (has .alert $options.disabledAlerts) }}{{ $kept = append $kept . }}{{ end }}
  {{- end }}
  {{- $groups = append $groups (set $group "rules" $kept) }}
{{- end }}
{{- with $unknown }}{{ fail (print "prometheusRule.disabledAlerts: no alert is called " (first .)) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "rocm-exporter.metadata" (list . $options.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
