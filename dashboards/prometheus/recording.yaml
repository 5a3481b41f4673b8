# Generated from dashboards/source by `make dashboards`.
groups:
- name: amdgpu-tenants
  interval: 1m
  rules:
  - record: gpu:amdgpu_partitions:count
    expr: count by (job, instance, gpu) (amdgpu_partition_info{job="rocm-exporter"}) or group by (job, instance, gpu) (amdgpu_up{job="rocm-exporter"})
  - record: holder:amdgpu_held:info
    expr: group by (job, instance, namespace, pod, container, container_id, gpu, partition) (amdgpu_container_allocated{job="rocm-exporter"} or on (job, instance, gpu, partition) amdgpu_container_memory_used_bytes{job="rocm-exporter", container_id!="host"} > 0)
  - record: container:amdgpu_held_gpu_hours:increase1m
    expr: sum by (job, instance, namespace, pod, container, container_id) (holder:amdgpu_held:info{job="rocm-exporter"} / on (job, instance, gpu, partition) group_left () count by (job, instance, gpu, partition) (holder:amdgpu_held:info{job="rocm-exporter"}) / on (job, instance, gpu) group_left () last_over_time(gpu:amdgpu_partitions:count{job="rocm-exporter"}[10m]) / 60)
  - record: namespace:amdgpu_held_gpu_hours:increase1m
    expr: sum by (job, namespace) (container:amdgpu_held_gpu_hours:increase1m{job="rocm-exporter"})
  - record: slurm_job:amdgpu_held_gpu_hours:increase1m
    expr: sum by (job, slurm_job_id) (container:amdgpu_held_gpu_hours:increase1m{job="rocm-exporter"} * on (job, instance, container_id) group_left (slurm_job_id) group by (job, instance, container_id, slurm_job_id) (last_over_time(amdgpu_container_info{job="rocm-exporter", slurm_job_id!=""}[10m])))
  - record: container:amdgpu_idle_gpu_hours:increase1m
    expr: sum by (job, instance, namespace, pod, container, container_id) (holder:amdgpu_held:info{job="rocm-exporter"} / on (job, instance, gpu, partition) group_left () count by (job, instance, gpu, partition) (holder:amdgpu_held:info{job="rocm-exporter"}) / on (job, instance, gpu) group_left () last_over_time(gpu:amdgpu_partitions:count{job="rocm-exporter"}[10m]) / 60 * on (job, instance, gpu, partition) group_left () clamp_min(1 - (rate(amdgpu_partition_busy_seconds_total{job="rocm-exporter"}[3m]) or rate(amdgpu_busy_seconds_total{job="rocm-exporter"}[3m]) or 0 * (amdgpu_asleep{job="rocm-exporter"} == 1)), 0))
  - record: namespace:amdgpu_idle_gpu_hours:increase1m
    expr: sum by (job, namespace) (container:amdgpu_idle_gpu_hours:increase1m{job="rocm-exporter"})
  - record: slurm_job:amdgpu_idle_gpu_hours:increase1m
    expr: sum by (job, slurm_job_id) (container:amdgpu_idle_gpu_hours:increase1m{job="rocm-exporter"} * on (job, instance, container_id) group_left (slurm_job_id) group by (job, instance, container_id, slurm_job_id) (last_over_time(amdgpu_container_info{job="rocm-exporter", slurm_job_id!=""}[10m])))
  - record: container:amdgpu_busy_gpu_hours:increase1m
    expr: sum by (job, instance, namespace, pod, container, container_id) ((last_over_time(amdgpu_container_busy_seconds_total{job="rocm-exporter"}[10m] offset 1m) - last_over_time(amdgpu_container_busy_seconds_total{job="rocm-exporter"}[10m] offset 2m) >= 0 or last_over_time(amdgpu_container_busy_seconds_total{job="rocm-exporter"}[10m] offset 1m) < last_over_time(amdgpu_container_busy_seconds_total{job="rocm-exporter"}[10m] offset 2m) or last_over_time(amdgpu_container_busy_seconds_total{job="rocm-exporter"}[10m] offset 1m) and on (job, instance, gpu) (amdgpu_up{job="rocm-exporter"} offset 2m == 1) unless amdgpu_container_memory_used_bytes{job="rocm-exporter"} offset 2m unless on (job, instance) (amdgpu_exporter_feature_up{job="rocm-exporter", feature="processes"} offset 2m == 0)) / on (job, instance, gpu) group_left () last_over_time(gpu:amdgpu_partitions:count{job="rocm-exporter"}[10m]) / 3600)
  - record: namespace:amdgpu_busy_gpu_hours:increase1m
    expr: sum by (job, namespace) (container:amdgpu_busy_gpu_hours:increase1m{job="rocm-exporter"})
  - record: slurm_job:amdgpu_busy_gpu_hours:increase1m
    expr: sum by (job, slurm_job_id) (container:amdgpu_busy_gpu_hours:increase1m{job="rocm-exporter"} * on (job, instance, container_id) group_left (slurm_job_id) group by (job, instance, container_id, slurm_job_id) (last_over_time(amdgpu_container_info{job="rocm-exporter", slurm_job_id!=""}[10m])))
  - record: container:amdgpu_energy_joules:increase1m
    expr: sum by (job, instance, namespace, pod, container, container_id) ((last_over_time(amdgpu_container_energy_joules_total{job="rocm-exporter"}[10m] offset 1m) - last_over_time(amdgpu_container_energy_joules_total{job="rocm-exporter"}[10m] offset 2m) >= 0 or last_over_time(amdgpu_container_energy_joules_total{job="rocm-exporter"}[10m] offset 1m) < last_over_time(amdgpu_container_energy_joules_total{job="rocm-exporter"}[10m] offset 2m) or last_over_time(amdgpu_container_energy_joules_total{job="rocm-exporter"}[10m] offset 1m) and on (job, instance, gpu) (amdgpu_up{job="rocm-exporter"} offset 2m == 1) unless amdgpu_container_memory_used_bytes{job="rocm-exporter"} offset 2m unless on (job, instance) (amdgpu_exporter_feature_up{job="rocm-exporter", feature="processes"} offset 2m == 0)))
  - record: namespace:amdgpu_energy_joules:increase1m
    expr: sum by (job, namespace) (container:amdgpu_energy_joules:increase1m{job="rocm-exporter"})
  - record: slurm_job:amdgpu_energy_joules:increase1m
    expr: sum by (job, slurm_job_id) (container:amdgpu_energy_joules:increase1m{job="rocm-exporter"} * on (job, instance, container_id) group_left (slurm_job_id) group by (job, instance, container_id, slurm_job_id) (last_over_time(amdgpu_container_info{job="rocm-exporter", slurm_job_id!=""}[10m])))
- name: amdgpu-fleet
  interval: 1m
  rules:
  - record: instance:amdgpu_gpus:count
    expr: count by (job, instance) (amdgpu_up{job="rocm-exporter"})
  - record: job:amdgpu_gpus:count
    expr: sum by (job) (instance:amdgpu_gpus:count{job="rocm-exporter"})
  - record: instance:amdgpu_busy_gpus:sum
    expr: sum by (job, instance) (rate(amdgpu_busy_seconds_total{job="rocm-exporter"}[3m]))
  - record: job:amdgpu_busy_gpus:sum
    expr: sum by (job) (instance:amdgpu_busy_gpus:sum{job="rocm-exporter"})
  - record: instance:amdgpu_measured_gpus:count
    expr: count by (job, instance) (rate(amdgpu_busy_seconds_total{job="rocm-exporter"}[3m]))
  - record: job:amdgpu_measured_gpus:count
    expr: sum by (job) (instance:amdgpu_measured_gpus:count{job="rocm-exporter"})
  - record: instance:amdgpu_memory_used_bytes:sum
    expr: sum by (job, instance) (amdgpu_memory_used_bytes{job="rocm-exporter"})
  - record: job:amdgpu_memory_used_bytes:sum
    expr: sum by (job) (instance:amdgpu_memory_used_bytes:sum{job="rocm-exporter"})
  - record: instance:amdgpu_memory_size_bytes:sum
    expr: sum by (job, instance) (amdgpu_memory_size_bytes{job="rocm-exporter"})
  - record: job:amdgpu_memory_size_bytes:sum
    expr: sum by (job) (instance:amdgpu_memory_size_bytes:sum{job="rocm-exporter"})
  - record: instance:amdgpu_power_watts:sum
    expr: sum by (job, instance) (rate(amdgpu_energy_joules_total{job="rocm-exporter"}[3m]))
  - record: job:amdgpu_power_watts:sum
    expr: sum by (job) (instance:amdgpu_power_watts:sum{job="rocm-exporter"})
  - record: instance:amdgpu_unattributed_watts:sum
    expr: sum by (job, instance) (rate(amdgpu_unattributed_energy_joules_total{job="rocm-exporter"}[3m]))
  - record: job:amdgpu_unattributed_watts:sum
    expr: sum by (job) (instance:amdgpu_unattributed_watts:sum{job="rocm-exporter"})
  - record: instance:amdgpu_temperature_celsius:max
    expr: max by (job, instance) (amdgpu_temperature_celsius{job="rocm-exporter"})
  - record: job:amdgpu_temperature_celsius:max
    expr: max by (job) (instance:amdgpu_temperature_celsius:max{job="rocm-exporter"})
  - record: instance:amdgpu_health_state:sum
    expr: sum by (job, instance, state) (amdgpu_health_state{job="rocm-exporter"})
  - record: job:amdgpu_health_state:sum
    expr: sum by (job, state) (instance:amdgpu_health_state:sum{job="rocm-exporter"})
  - record: job:amdgpu_gpus_by_model:count
    expr: count by (job, model, driver_version) (amdgpu_info{job="rocm-exporter"})
