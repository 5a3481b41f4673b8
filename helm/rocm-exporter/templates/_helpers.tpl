{{- define "rocm-exporter.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "rocm-exporter.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* An object's name, namespace and labels. Takes the root and any further labels. */}}
{{- define "rocm-exporter.metadata" -}}
{{- $ := first . -}}
name: {{ include "rocm-exporter.name" $ }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "rocm-exporter.selector" $ | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  {{- range rest . }}{{ with . }}{{ toYaml . | nindent 2 }}{{ end }}{{ end }}
{{- end -}}

{{/* For an object outside the release's namespace, where another release may have the same name. */}}
{{- define "rocm-exporter.clusterName" -}}
{{ include "rocm-exporter.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "rocm-exporter.clusterMetadata" -}}
name: {{ include "rocm-exporter.clusterName" . }}
labels:
  {{- include "rocm-exporter.selector" . | nindent 2 }}
{{- end -}}

{{/* The kind of monitor to make, or nothing. */}}
{{- define "rocm-exporter.monitorKind" -}}
{{- if eq .Values.monitor.kind "auto" -}}
{{- /* A node that is both pushed as scraped and scraped would be counted twice. */ -}}
{{- $pushes := eq (toString (.Values.config.otlp_names | default .Values.otlp.names)) "prometheus" -}}
{{- if and (not $pushes) (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") }}PodMonitor{{ end -}}
{{- else if ne .Values.monitor.kind "none" -}}
{{- .Values.monitor.kind -}}
{{- end -}}
{{- end -}}

{{- define "rocm-exporter.hasRules" -}}
{{- $enabled := toString .Values.prometheusRule.enabled -}}
{{- $possible := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule" -}}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $possible) }}true{{ end -}}
{{- end -}}

{{/* The host's folder for the store, or nothing. */}}
{{- define "rocm-exporter.storePath" -}}
{{- if and .Values.store.enabled (not .Values.demo.enabled) -}}
{{- required "store.hostPath: name a folder, or set store.enabled=false" .Values.store.hostPath -}}
{{- end -}}
{{- end -}}

{{- define "rocm-exporter.usesApi" -}}
{{- if or .Values.nodeCondition.enabled (.Values.deviceTaints).enabled (.Values.podMetadata).enabled }}true{{ end -}}
{{- end -}}

{{/* The setting `device_plugin_socket`, or nothing. */}}
{{- define "rocm-exporter.devicePluginSocket" -}}
{{- $wanted := toString .Values.devicePlugin.enabled -}}
{{- if eq $wanted "true" -}}
{{- if .Values.demo.enabled }}{{ fail "devicePlugin.enabled: the demo's GPUs are not the device plugin's" }}{{ end -}}
/var/lib/amd-metrics-exporter/amdgpu_device_metrics_exporter_grpc.socket
{{- else if and (eq $wanted "auto") (not .Values.demo.enabled) -}}
auto
{{- end -}}
{{- end -}}

{{- define "rocm-exporter.image" -}}
{{- printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote -}}
{{- end -}}

{{- define "rocm-exporter.makesAccount" -}}
{{- $wanted := toString .Values.serviceAccount.create -}}
{{- $needed := or (include "rocm-exporter.usesApi" .) .Values.openshift.enabled -}}
{{- $name := .Values.serviceAccount.name -}}
{{- if and $needed (eq $wanted "false") (not $name) }}{{ fail "serviceAccount.name: name an account, since an option gives it rights" }}{{ end -}}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") $needed (not $name)) }}true{{ end -}}
{{- end -}}

{{/* The pod's service account, or nothing for the namespace's default. */}}
{{- define "rocm-exporter.account" -}}
{{- .Values.serviceAccount.name | default (include "rocm-exporter.makesAccount" . | empty | ternary "" (include "rocm-exporter.name" .)) -}}
{{- end -}}

{{/* 1.30 has both the policy and the node's name in a pod's token. */}}
{{- define "rocm-exporter.hasAdmissionPolicy" -}}
{{- $wanted := toString .Values.nodeCondition.admissionPolicy -}}
{{- $possible := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version -}}
{{- if or (eq $wanted "true") (and (ne $wanted "false") $possible) }}true{{ end -}}
{{- end -}}

{{/* The Secret that holds the bearer token, or nothing: the demo is open unless it is given one. */}}
{{- define "rocm-exporter.tokenSecret" -}}
{{- .Values.auth.tokenSecretName | default (.Values.demo.enabled | ternary "" (print (include "rocm-exporter.name" .) "-token")) -}}
{{- end -}}

{{/* The pod tolerates every taint, so only this keeps it off the control plane. */}}
{{- define "rocm-exporter.affinity" -}}
{{- $affinity := .Values.affinity | default dict | deepCopy -}}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $nodes := $affinity.nodeAffinity | default dict -}}
{{- if not (or .Values.onControlPlane .Values.demo.enabled (get $nodes $key)) -}}
{{- $absent := list -}}
{{- range list "control-plane" "master" -}}
{{- $absent = append $absent (dict "key" (print "node-role.kubernetes.io/" .) "operator" "DoesNotExist") -}}
{{- end -}}
{{- $_ := set $nodes $key (dict "nodeSelectorTerms" (list (dict "matchExpressions" $absent))) -}}
{{- $_ := set $affinity "nodeAffinity" $nodes -}}
{{- end -}}
{{- toJson $affinity -}}
{{- end -}}

{{/* The exporter's config file: what the chart decides, under what the user gives. */}}
{{- define "rocm-exporter.config" -}}
{{- if hasKey .Values.config "listen" }}{{ fail "config.listen: set `port` instead, which the probes and the Service follow" }}{{ end -}}
{{- if hasKey .Values.config "state_dir" }}{{ fail "config.state_dir: set `store.hostPath` or `store.enabled` instead, which the mount follows" }}{{ end -}}
{{- range $setting, $value := dict "node_condition" "nodeCondition.enabled" "device_taints" "deviceTaints.enabled" "pod_metadata" "podMetadata.enabled" "pod_labels" "podMetadata.podLabels" "namespace_labels" "podMetadata.namespaceLabels" -}}
{{- if hasKey $.Values.config $setting }}{{ fail (printf "config.%s: set `%s` instead, which brings the rights" $setting $value) }}{{ end -}}
{{- end -}}
{{- if hasKey .Values.config "token_file" }}{{ fail "config.token_file: set `auth.tokenSecretName` instead, which the monitor follows" }}{{ end -}}
{{- $config := dict "version" 1 "listen" (printf ":%d" (int .Values.port)) "docker_socket" "off" -}}
{{- if include "rocm-exporter.tokenSecret" . }}{{ $_ := set $config "token_file" "/etc/rocm-exporter/token/token" }}{{ end -}}
{{- if .Values.auth.publicMetrics -}}
{{- if .Values.auth.users }}{{ fail "auth.publicMetrics: `auth.users` protects every route" }}{{ end -}}
{{- $_ := set $config "public_metrics" true -}}
{{- end -}}
{{- if not .Values.privileged }}{{ $_ := set $config "kmsg" "off" }}{{ end -}}
{{- with include "rocm-exporter.devicePluginSocket" . }}{{ $_ := set $config "device_plugin_socket" . }}{{ end -}}
{{- if not .Values.demo.enabled -}}
{{- $_ := set $config "state_dir" (include "rocm-exporter.storePath" . | empty | ternary "off" "/var/lib/rocm-exporter") -}}
{{- end -}}
{{- if (.Values.podMetadata).enabled -}}
{{- if .Values.demo.enabled }}{{ fail "podMetadata.enabled: the demo's pods are not the cluster's" }}{{ end -}}
{{- $_ := set $config "pod_metadata" true -}}
{{- end -}}
{{- range $setting, $keys := dict "pod_labels" (.Values.podMetadata).podLabels "namespace_labels" (.Values.podMetadata).namespaceLabels -}}
{{- if and $keys $.Values.podMetadata.enabled }}{{ $_ := set $config $setting $keys }}{{ end -}}
{{- end -}}
{{- if (.Values.deviceTaints).enabled -}}
{{- if .Values.demo.enabled }}{{ fail "deviceTaints.enabled: the demo's faults would take real GPUs out of service" }}{{ end -}}
{{- $_ := set $config "device_taints" true -}}
{{- end -}}
{{- if .Values.nodeCondition.enabled -}}
{{- if .Values.demo.enabled }}{{ fail "nodeCondition.enabled: the demo's faults would take real nodes out of service" }}{{ end -}}
{{- $_ := set $config "node_condition" true -}}
{{- end -}}
{{- if or (hasKey .Values.config "fleet_url") (hasKey .Values.config "fleet_token_file") -}}
{{- fail "config.fleet_url: set `fleet.url` and `fleet.nodeTokenSecretName` instead, which the mounts follow" -}}
{{- end -}}
{{- with include "rocm-exporter.fleetUrl" . -}}
{{- if $.Values.demo.enabled }}{{ fail "fleet: the demo's use would be in real bills; try `rocm-exporter demo --nodes 8`" }}{{ end -}}
{{- $_ := merge $config (dict "fleet_url" . "fleet_token_file" "/etc/rocm-exporter/fleet-token/token") -}}
{{- if include "rocm-exporter.fleetCaSecret" $ }}{{ $_ := set $config "fleet_ca_file" "/etc/rocm-exporter/fleet-ca/ca.crt" }}{{ end -}}
{{- end -}}
{{- if eq (toString .Values.otlp.names) "prometheus" -}}
{{- if not .Values.otlp.endpoint }}{{ fail "otlp.names: `prometheus` needs `otlp.endpoint`" }}{{ end -}}
{{- $_ := set $config "otlp_names" "prometheus" -}}
{{- end -}}
{{- mergeOverwrite $config .Values.config | toYaml -}}
{{- end -}}

{{/* The file for --web.config.file, or nothing. */}}
{{- define "rocm-exporter.webConfig" -}}
{{- if .Values.tls.secretName }}
tls_server_config:
  cert_file: /etc/rocm-exporter/tls/tls.crt
  key_file: /etc/rocm-exporter/tls/tls.key
{{- end }}
{{- with .Values.auth.users }}
basic_auth_users: {{ toJson . }}
{{- end }}
{{- end -}}
