{{- /* A pod that stops cannot tell a restart from a removal, and by then has lost its rights. */}}
{{- $on := list }}
{{- $turnedOff := list }}
{{- $running := dict }}
{{- if .Release.IsUpgrade }}
{{- $running = lookup "v1" "ConfigMap" .Release.Namespace (include "rocm-exporter.name" .) | dig "data" "config.yaml" "" | fromYaml }}
{{- end }}
{{- range $setting, $enabled := dict "node_condition" .Values.nodeCondition.enabled "device_taints" (.Values.deviceTaints).enabled }}
  {{- if $enabled }}
    {{- $on = append $on $setting }}
  {{- else if or (get $running $setting) (eq (toString $.Values.cleanup) "always") }}
    {{- $turnedOff = append $turnedOff $setting }}
  {{- end }}
{{- end }}
{{- /* To tolerate every taint would let the hook onto a dead node, which is also the emptiest. */}}
{{- $tolerations := list }}
{{- range list "amd.com/gpu" "CriticalAddonsOnly" "node-role.kubernetes.io/control-plane" }}
  {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
{{- end }}
{{- range .Values.tolerations }}
  {{- if and .key (not (hasPrefix "node.kubernetes.io/" .key)) }}{{ $tolerations = append $tolerations . }}{{ end }}
{{- end }}
{{- range $event, $settings := dict "delete" $on "upgrade" $turnedOff }}
{{- if and $settings (ne (toString $.Values.cleanup) "never") }}
{{- $name := printf "%s-after-%s" (include "rocm-exporter.name" $ | trunc 48 | trimSuffix "-") $event }}
{{- $hook := dict "helm.sh/hook" (eq $event "delete" | ternary "post-delete" "post-upgrade,post-rollback") "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook }}
{{- $role := printf "%s.%s" $name $.Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}, annotations: {{ toJson $first }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $role }}, annotations: {{ toJson $first }}}
rules:
  {{- if has "node_condition" $settings }}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if has "device_taints" $settings }}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $role }}, annotations: {{ toJson $first }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}, annotations: {{ toJson $hook }}}
spec:
  backoffLimit: 4
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: {{ $.Values.hostNetwork }}
      nodeSelector: {kubernetes.io/os: linux}  # the GPU pool may have no node
      affinity:
        nodeAffinity:  # the image is built for the GPU nodes' processors
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, preference: {matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]}}
      tolerations: {{ toJson $tolerations }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: cleanup
          image: {{ include "rocm-exporter.image" $ }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [cleanup{{ range $settings }}, --{{ replace "_" "-" . }}{{ end }}]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: KUBERNETES_FIELD_MANAGER
              value: {{ include "rocm-exporter.clusterName" $ }}
          {{- with $.Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          resources: {{ toJson $.Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: api-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: api-token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- end }}
