# A pod that serves its own GPU metrics on port 9478. It needs the chart, installed as
# rocm-exporter in the namespace rocm-exporter. It needs no secret: the exporter knows the pod by
# its address, and shows it only its own namespace. See docs/sidecar.md.
apiVersion: v1
kind: Pod
metadata:
  name: trainer
spec:
  automountServiceAccountToken: false
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: trainer  # your workload
      image: docker.io/rocm/pytorch:latest
      command: [sleep, infinity]
      resources:
        limits: {amd.com/gpu: 1}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
  initContainers:
    - name: gpu-metrics
      image: localhost/rocm-exporter:0.3.0  # where you pushed it
      restartPolicy: Always  # runs beside the workload, and ends with it (Kubernetes 1.29)
      args:
        - serve
        - --url=http://rocm-exporter.rocm-exporter.svc:9477
        - --listen=:9478
      env:
        - name: ROCM_EXPORTER_POD
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        - name: ROCM_EXPORTER_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      ports:
        - {name: gpu-metrics, containerPort: 9478}
      # No readiness probe: it would take the workload out of its Service.
      livenessProbe:
        httpGet: {path: /healthz, port: gpu-metrics}
        initialDelaySeconds: 30
        timeoutSeconds: 10
      resources:
        requests: {cpu: 10m, memory: 64Mi}
        limits: {memory: 192Mi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
