apiVersion: v1
kind: Service
metadata:
  {{- include "rocm-exporter.metadata" (list .) | nindent 2 }}
spec:
  internalTrafficPolicy: Local  # a sidecar reaches the exporter of its own node, and no other
  selector:
    {{- include "rocm-exporter.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.port }}, targetPort: metrics}
