{{- $name := include "rocm-exporter.name" . }}
{{- $onHost := not .Values.demo.enabled }}
{{- $privileged := and $onHost .Values.privileged }}
{{- $webConfig := include "rocm-exporter.webConfig" . }}
{{- $tokenSecret := include "rocm-exporter.tokenSecret" . }}
{{- $storePath := include "rocm-exporter.storePath" . }}
{{- $usesApi := include "rocm-exporter.usesApi" . }}
{{- $devicePlugin := include "rocm-exporter.devicePluginSocket" . }}
{{- $sends := include "rocm-exporter.fleetUrl" . }}
{{- $fleetCa := "" }}
{{- if $sends }}{{ $fleetCa = include "rocm-exporter.fleetCaSecret" . }}{{ end }}
{{- $scheme := .Values.tls.secretName | empty | ternary "HTTP" "HTTPS" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "rocm-exporter.metadata" (list .) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "rocm-exporter.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxSurge: 0  # the old pod must let go of the store before the new one starts
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "rocm-exporter.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ print (include "rocm-exporter.config" .) $webConfig | sha256sum | quote }}
        {{- if $sends }}
        # Else the autoscaler removes an empty node without stopping this pod, which sends as it stops.
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "true"
        {{- end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- with include "rocm-exporter.account" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30  # to write the store, and send what the fleet service lacks
      hostPID: {{ $onHost }}  # the driver names processes by their host PID
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ include "rocm-exporter.affinity" . }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- $priority := .Values.priorityClassName | default ($onHost | ternary "system-node-critical" "none") }}
      {{- if ne $priority "none" }}
      priorityClassName: {{ quote $priority }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: exporter
          image: {{ include "rocm-exporter.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- if $onHost }}
            - serve
            {{- else }}
            - demo
            - {{ print "--profile=" .Values.demo.profile | quote }}
            {{- range .Values.demo.faults }}
            - {{ print "--fault=" . | quote }}
            {{- end }}
            {{- end }}
            - --config=/etc/rocm-exporter/config/config.yaml
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            {{- if $usesApi }}
            - name: KUBERNETES_FIELD_MANAGER
              value: {{ include "rocm-exporter.clusterName" . }}
            {{- end }}
            {{- if $webConfig }}
            - name: ROCM_EXPORTER_WEB_CONFIG_FILE
              value: /etc/rocm-exporter/web/web.yaml
            {{- end }}
            {{- if .Values.otlp.endpoint }}
            - name: ROCM_EXPORTER_OTLP_ENDPOINT
              value: {{ quote .Values.otlp.endpoint }}
            - name: OTEL_EXPORTER_OTLP_PROTOCOL
              value: {{ .Values.otlp.protocol }}
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.node.name=$(NODE_NAME)
            {{- with .Values.otlp.headersSecretName }}
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: headers}}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          # Neither probe depends on a GPU: a sick one must be reported, not restarted away.
          startupProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $onHost }}
            runAsUser: 0  # the kubelet's socket is root's
            runAsGroup: 0
            {{- else }}
            runAsNonRoot: true
            {{- end }}
            {{- if .Values.seLinuxOptions }}
            seLinuxOptions: {{ toJson .Values.seLinuxOptions }}
            {{- else if and $onHost (not $privileged) .Values.openshift.enabled }}
            seLinuxOptions: {type: spc_t}
            {{- end }}
            {{- if $privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/rocm-exporter/config, readOnly: true}
            {{- if $tokenSecret }}
            - {name: bearer-token, mountPath: /etc/rocm-exporter/token, readOnly: true}
            {{- end }}
            {{- if $sends }}
            - {name: fleet-token, mountPath: /etc/rocm-exporter/fleet-token, readOnly: true}
            {{- end }}
            {{- if $fleetCa }}
            - {name: fleet-ca, mountPath: /etc/rocm-exporter/fleet-ca, readOnly: true}
            {{- end }}
            {{- if $webConfig }}
            - {name: web, mountPath: /etc/rocm-exporter/web, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/rocm-exporter/tls, readOnly: true}
            {{- end }}
            {{- if $onHost }}
            - {name: sysfs, mountPath: /sys, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
            # The folder, since the kubelet makes its socket anew when it restarts.
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- else }}
            - {name: simulated-node, mountPath: /tmp}
            {{- end }}
            {{- if $storePath }}
            # Where `history` and `ack` look when they are given no flag.
            - {name: history-store, mountPath: /var/lib/rocm-exporter}
            {{- end }}
            {{- if $usesApi }}
            - {name: api-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- end }}
            {{- if $devicePlugin }}
            - {name: device-plugin, mountPath: /var/lib/amd-metrics-exporter}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- with $tokenSecret }}
        - name: bearer-token
          secret: {secretName: {{ quote . }}, items: [{key: token, path: token}]}
        {{- end }}
        {{- if $sends }}
        - name: fleet-token
          secret: {secretName: {{ include "rocm-exporter.fleetNodeTokenSecret" . | quote }}, items: [{key: token, path: token}]}
        {{- end }}
        {{- with $fleetCa }}
        - name: fleet-ca
          secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
        {{- if $webConfig }}
        - name: web
          secret: {secretName: {{ $name }}}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if $onHost }}
        - name: sysfs
          hostPath: {path: {{ quote .Values.hostPaths.sysfs }}, type: Directory}
        # A wrong path must cost only names and allocations, which an alert then tells of.
        - name: container-logs
          hostPath: {path: {{ quote .Values.hostPaths.containerLogs }}, type: DirectoryOrCreate}
        - name: pod-resources
          hostPath: {path: {{ quote .Values.hostPaths.podResources }}, type: DirectoryOrCreate}
        {{- else }}
        - name: simulated-node
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        {{- end }}
        {{- with $storePath }}
        - name: history-store
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if $usesApi }}
        # The token that Kubernetes would mount by itself is good for a year.
        - name: api-token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3600}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
        {{- if $devicePlugin }}
        - name: device-plugin
          hostPath: {path: /var/lib/amd-metrics-exporter, type: DirectoryOrCreate}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
