{{- with $kind := include "rocm-exporter.monitorKind" . }}
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
metadata:
  {{- include "rocm-exporter.metadata" (list $ $.Values.monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "rocm-exporter.selector" $ | nindent 6 }}
  {{ eq $kind "PodMonitor" | ternary "podMetricsEndpoints" "endpoints" }}:
    {{- range $route := prepend ($.Values.monitor.routes | default list) "" }}
    - port: metrics
      {{- with $route }}
      path: /metrics/{{ . }}
      {{- end }}
      interval: {{ $.Values.monitor.interval }}
      honorLabels: true
      relabelings:
        # Else a series that has no pod of its own would be given the exporter's.
        - {action: labeldrop, regex: pod|namespace|container|service|endpoint}
        - {action: replace, targetLabel: job, replacement: rocm-exporter{{ with $route }}-{{ . }}{{ end }}}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        {{- with $.Values.monitor.relabelings }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $.Values.monitor.metricRelabelings }}
      metricRelabelings: {{ toJson . }}
      {{- end }}
      {{- with $.Values.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ $.Values.tls.serverName | default (printf "%s.%s.svc" (include "rocm-exporter.name" $) $.Release.Namespace) | quote }}
        ca: {secret: {name: {{ quote . }}, key: ca.crt}}
      {{- end }}
      {{- $tokenSecret := include "rocm-exporter.tokenSecret" $ }}
      {{- if and $.Values.auth.users (or $.Values.auth.scrapeSecretName (not $tokenSecret)) }}
      {{- $secret := required "auth.scrapeSecretName: Prometheus needs it to log in" $.Values.auth.scrapeSecretName }}
      basicAuth:
        username: {name: {{ quote $secret }}, key: username}
        password: {name: {{ quote $secret }}, key: password}
      {{- else if $tokenSecret }}
      authorization:
        credentials: {name: {{ quote $tokenSecret }}, key: token}
      {{- end }}
    {{- end }}
{{- end }}
