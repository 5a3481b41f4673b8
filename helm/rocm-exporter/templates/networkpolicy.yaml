{{- if .Values.networkPolicy.enabled }}
{{- if not .Values.networkPolicy.from }}{{ fail "networkPolicy.from: name who may connect; an empty list would admit everyone" }}{{ end }}
{{- if .Values.hostNetwork }}{{ fail "networkPolicy.enabled: a policy does not cover a pod with hostNetwork" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rocm-exporter.metadata" (list .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rocm-exporter.selector" . | nindent 6 }}
  # The exporter connects to nothing but an OTLP collector, the API server and the fleet service.
  {{- $pushes := or .Values.otlp.endpoint .Values.config.otlp_endpoint (include "rocm-exporter.usesApi" .) (include "rocm-exporter.fleetUrl" .) }}
  {{- range .Values.extraEnv }}{{ if regexMatch "OTLP_(METRICS_)?ENDPOINT$" .name }}{{ $pushes = true }}{{ end }}{{ end }}
  policyTypes: [Ingress{{ if not $pushes }}, Egress{{ end }}]
  ingress:
    - from: {{ toJson .Values.networkPolicy.from }}
      ports: [{port: metrics, protocol: TCP}]
{{- end }}
