interval: 2.0
deadline: 5.0
sysfs: /sys
procfs: /proc
kmsg: /dev/kmsg
expect_gpus: 8
docker_socket: 'off'
kubelet_logs: auto
kubelet_socket: auto
container_labels:
- com.example.team
max_containers: 2000
simulated: false
health:
  uncorrectable_errors: 0
  deferred_errors: 0
  correctable_errors_per_hour: 100
  retired_pages: 256
  pcie_replays_per_hour: 500
  temperature_margin_celsius: 0.0
  temperature_hysteresis_celsius: 5.0
  throttled_ratio: 0.1
  sustain_seconds: 60.0
  recovery_seconds: 60.0
  event_seconds: 600.0
version: 1
listen: 127.0.0.1:9500
remote:
  username: prometheus
  password_file: /etc/rocm-exporter/password
amd_prefix: amd_
log_level: info
