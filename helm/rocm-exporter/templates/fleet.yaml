{{- if (.Values.fleet).enabled }}
{{- $fleet := .Values.fleet }}
{{- $name := include "rocm-exporter.fleetName" . }}
{{- $onPostgres := $fleet.postgresSecretName }}
{{- $replicas := $fleet.replicas | default ($onPostgres | empty | ternary 1 2) | int }}
{{- if and (gt $replicas 1) (not $onPostgres) }}{{ fail "fleet.replicas: only one can keep the file; set fleet.postgresSecretName" }}{{ end }}
{{- $volume := $fleet.volume | default dict }}
{{- $scheme := $fleet.tlsSecretName | empty | ternary "HTTP" "HTTPS" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rocm-exporter.fleetMetadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    {{- if $onPostgres }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate  # the old pod must let go of the file first
    {{- end }}
  selector:
    matchLabels:
      {{- include "rocm-exporter.fleetSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "rocm-exporter.fleetSelector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {{ $fleet.nodeSelector | default dict | toJson }}
      tolerations: {{ $fleet.tolerations | default list | toJson }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rocm-exporter.fleetSelector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- if not .Values.openshift.enabled }}
        fsGroup: 65534  # so that the image's user can write the volume; OpenShift picks its own
        {{- end }}
      containers:
        - name: fleet
          image: {{ include "rocm-exporter.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - fleet
            - --token-file=/etc/rocm-fleet/token/token
            - --node-token-file=/etc/rocm-fleet/node-token/token
            {{- if $fleet.tlsSecretName }}
            - --web.config.file=/etc/rocm-fleet/web/web.yaml
            {{- end }}
            {{- if not $onPostgres }}
            - --database=/var/lib/rocm-fleet/fleet.sqlite3
            {{- end }}
          {{- with $onPostgres }}
          env:
            - name: ROCM_EXPORTER_FLEET_SERVICE_DATABASE
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: uri}}
          {{- end }}
          ports:
            - {name: http, containerPort: 9479}
          # It listens only once it has converted the database.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          resources: {{ $fleet.resources | default dict | toJson }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/rocm-fleet/token, readOnly: true}
            - {name: node-token, mountPath: /etc/rocm-fleet/node-token, readOnly: true}
            {{- if $fleet.tlsSecretName }}
            - {name: web, mountPath: /etc/rocm-fleet/web, readOnly: true}
            - {name: tls, mountPath: /etc/rocm-fleet/tls, readOnly: true}
            {{- end }}
            {{- if not $onPostgres }}
            - {name: database, mountPath: /var/lib/rocm-fleet}
            - {name: scratch, mountPath: /tmp}  # SQLite sorts a large report there
            {{- end }}
      volumes:
        - name: token
          secret: {secretName: {{ include "rocm-exporter.fleetTokenSecret" . | quote }}, items: [{key: token, path: token}]}
        - name: node-token
          secret: {secretName: {{ include "rocm-exporter.fleetNodeTokenSecret" . | quote }}, items: [{key: token, path: token}]}
        {{- with $fleet.tlsSecretName }}
        - name: web
          configMap: {name: {{ $name }}-web}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if not $onPostgres }}
        - name: database
          persistentVolumeClaim: {claimName: {{ $volume.claimName | default $name | quote }}}
        - name: scratch
          emptyDir: {}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "rocm-exporter.fleetMetadata" (list . "") | nindent 2 }}
  annotations: {{ ($fleet.service).annotations | default dict | toJson }}
spec:
  type: {{ ($fleet.service).type | default "ClusterIP" }}
  selector:
    {{- include "rocm-exporter.fleetSelector" . | nindent 4 }}
  ports:
    - {name: http, port: 9479, targetPort: http}
{{- if not (or $onPostgres $volume.claimName) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "rocm-exporter.fleetMetadata" (list . "") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # it has the only bills of nodes that are gone
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ $volume.size | default "20Gi" | quote }}}}
  {{- with $volume.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $end, $own := dict "-token" $fleet.tokenSecretName "-node-token" $fleet.nodeTokenSecretName }}
{{- if not $own }}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace (print $name $end) | dig "data" "token" "" }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "rocm-exporter.fleetMetadata" (list $ $end) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # other clusters' nodes and readers have a copy
data:
  token: {{ $kept | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
{{- end }}
{{- if $fleet.tlsSecretName }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rocm-exporter.fleetMetadata" (list . "-web") | nindent 2 }}
data:
  web.yaml: |
    tls_server_config:
      cert_file: /etc/rocm-fleet/tls/tls.crt
      key_file: /etc/rocm-fleet/tls/tls.key
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rocm-exporter.fleetMetadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rocm-exporter.fleetSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- $nodes := dict "podSelector" (dict "matchLabels" (include "rocm-exporter.selector" . | fromYaml)) }}
  ingress:
    - from: {{ append .Values.networkPolicy.from $nodes | toJson }}
      ports: [{port: http, protocol: TCP}]
{{- end }}
{{- /* Nodes that push their metrics have no monitor, but the service cannot push. */}}
{{- $possible := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" | ternary "PodMonitor" "none" }}
{{- $kind := eq .Values.monitor.kind "auto" | ternary $possible .Values.monitor.kind }}
{{- if ne $kind "none" }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
metadata:
  {{- include "rocm-exporter.fleetMetadata" (list . "" .Values.monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "rocm-exporter.fleetSelector" . | nindent 6 }}
  {{ eq $kind "PodMonitor" | ternary "podMetricsEndpoints" "endpoints" }}:
    - port: http
      interval: {{ .Values.monitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: rocm-exporter-fleet}
        {{- with .Values.monitor.relabelings }}{{ toYaml . | nindent 8 }}{{ end }}
      authorization:
        credentials: {name: {{ include "rocm-exporter.fleetTokenSecret" . | quote }}, key: token}
      {{- with $fleet.tlsSecretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "rocm-exporter.fleetHost" $ }}
        ca: {secret: {name: {{ $fleet.caSecretName | default . | quote }}, key: ca.crt}}
      {{- end }}
{{- end }}
{{- end }}
