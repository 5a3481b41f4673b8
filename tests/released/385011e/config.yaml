interval: 2.0
deadline: 5.0
sysfs: /sys
procfs: /proc
source: auto
kmsg: /dev/kmsg
expect_gpus: 8
docker_socket: 'off'
kubelet_logs: auto
kubelet_socket: auto
container_labels:
- com.example.team
cgroup_patterns:
- /system.slice/train-*.service
max_containers: 2000
occupancy: containers
state_dir: /srv/rocm-exporter
simulated: false
health:
  uncorrectable_errors: 0
  deferred_errors: 0
  correctable_errors_per_hour: 100
  retired_pages: 256
  pcie_replays_per_hour: 500
  apu_critical_celsius: 105.0
  temperature_margin_celsius: 0.0
  temperature_hysteresis_celsius: 5.0
  throttled_ratio: 0.1
  sustain_seconds: 60.0
  recovery_seconds: 60.0
  event_seconds: 600.0
  incident_seconds: 600.0
  recurring_faults: 2
  recurring_faults_seconds: 2592000.0
  recurring_resets: 4
  recurring_resets_seconds: 86400.0
version: 1
listen: 127.0.0.1:9500
otlp_names: opentelemetry
remote:
  username: prometheus
  password_file: /etc/rocm-exporter/password
amd_prefix: amd_
node_condition: false
log_format: text
log_level: info
