# Generated from dashboards/source by `make dashboards`.
groups:
- name: amdgpu-tenants
  interval: 1m
  rules:
  - record: gpu:amdgpu_partitions:count
    expr: count without (partition, render_node, compute_units) (amdgpu_partition_info{hw_id="", job="rocm-exporter"}) or group without () (amdgpu_up{hw_id="", job="rocm-exporter"})
  - record: holder:amdgpu_held:info
    expr: group without () (rate(amdgpu_container_held_seconds_total{hw_id="", job="rocm-exporter"}[3m]) > 0)
  - record: holder:amdgpu_held_seconds:first
    expr: min_over_time(amdgpu_container_held_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 1m) unless max_over_time(amdgpu_container_held_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 2m)
  - record: holder:amdgpu_held_seconds:before_gap
    expr: last_over_time(amdgpu_container_held_seconds_total{hw_id="", job="rocm-exporter"}[3600s] offset 2m) and holder:amdgpu_held_seconds:first{job="rocm-exporter"}
  - record: holder:amdgpu_busy_seconds:first
    expr: min_over_time(amdgpu_container_busy_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 1m) unless max_over_time(amdgpu_container_busy_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 2m)
  - record: holder:amdgpu_busy_seconds:before_gap
    expr: last_over_time(amdgpu_container_busy_seconds_total{hw_id="", job="rocm-exporter"}[3600s] offset 2m) and holder:amdgpu_busy_seconds:first{job="rocm-exporter"}
  - record: holder:amdgpu_energy_joules:first
    expr: min_over_time(amdgpu_container_energy_joules_total{hw_id="", job="rocm-exporter"}[1m] offset 1m) unless max_over_time(amdgpu_container_energy_joules_total{hw_id="", job="rocm-exporter"}[1m] offset 2m)
  - record: holder:amdgpu_energy_joules:before_gap
    expr: last_over_time(amdgpu_container_energy_joules_total{hw_id="", job="rocm-exporter"}[3600s] offset 2m) and holder:amdgpu_energy_joules:first{job="rocm-exporter"}
  - record: instance:amdgpu_new_node:info
    expr: group without () ((last_over_time(amdgpu_exporter_samples_total{job="rocm-exporter"}[1m] offset 1m) + 2) * last_over_time(amdgpu_exporter_sample_interval_seconds{job="rocm-exporter"}[1m] offset 1m) <= 300 and last_over_time(up{job="rocm-exporter"}[1m] offset 1m) unless (max without (namespace, pod, container, container_id, partition, gpu) (holder:amdgpu_held_seconds:first{job="rocm-exporter"}) / 1 > (last_over_time(amdgpu_exporter_samples_total{job="rocm-exporter"}[1m] offset 1m) + 2) * last_over_time(amdgpu_exporter_sample_interval_seconds{job="rocm-exporter"}[1m] offset 1m) or max without (namespace, pod, container, container_id, partition, gpu) (holder:amdgpu_busy_seconds:first{job="rocm-exporter"}) / 1 > (last_over_time(amdgpu_exporter_samples_total{job="rocm-exporter"}[1m] offset 1m) + 2) * last_over_time(amdgpu_exporter_sample_interval_seconds{job="rocm-exporter"}[1m] offset 1m) or max without (namespace, pod, container, container_id, partition, gpu) (holder:amdgpu_energy_joules:first{job="rocm-exporter"})
      / 5000 > (last_over_time(amdgpu_exporter_samples_total{job="rocm-exporter"}[1m] offset 1m) + 2) * last_over_time(amdgpu_exporter_sample_interval_seconds{job="rocm-exporter"}[1m] offset 1m)))
  - record: holder:amdgpu_new_user:info
    expr: group without () ((holder:amdgpu_busy_seconds:first{job="rocm-exporter"} or holder:amdgpu_energy_joules:first{job="rocm-exporter"}) unless amdgpu_container_memory_used_bytes{hw_id="", job="rocm-exporter"} offset 3m unless amdgpu_container_memory_used_bytes{hw_id="", job="rocm-exporter"} offset 3600s and ignoring (namespace, pod, container, container_id, partition) max_over_time(amdgpu_up{hw_id="", job="rocm-exporter"}[57m] offset 3m) == 1 unless ignoring (namespace, pod, container, container_id, partition, gpu, feature) max_over_time(amdgpu_exporter_feature_up{job="rocm-exporter", feature="processes"}[57m] offset 3m) == 0)
  - record: holder:amdgpu_held_seconds:increase1m
    expr: max_over_time(amdgpu_container_held_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 1m) - (max_over_time(amdgpu_container_held_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 2m) or (holder:amdgpu_held_seconds:before_gap{job="rocm-exporter"} <= holder:amdgpu_held_seconds:first{job="rocm-exporter"} or 0 * holder:amdgpu_held_seconds:before_gap{job="rocm-exporter"} or holder:amdgpu_held_seconds:first{job="rocm-exporter"} unless (holder:amdgpu_held_seconds:first{job="rocm-exporter"} <= 3600 and ignoring (namespace, pod, container, container_id, partition) max_over_time(amdgpu_up{hw_id="", job="rocm-exporter"}[3600s] offset 2m) == 1) unless ignoring (namespace, pod, container, container_id, partition, gpu, feature) instance:amdgpu_new_node:info{job="rocm-exporter"} or 0 * holder:amdgpu_held_seconds:first{job="rocm-exporter"})) >= 0 or max_over_time(amdgpu_container_held_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 1m) < max_over_time(amdgpu_container_held_seconds_total{hw_id="",
      job="rocm-exporter"}[1m] offset 2m) or 0 * last_over_time(amdgpu_container_held_seconds_total{hw_id="", job="rocm-exporter"}[10m] offset 1m)
  - record: holder:amdgpu_busy_seconds:increase1m
    expr: max_over_time(amdgpu_container_busy_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 1m) - (max_over_time(amdgpu_container_busy_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 2m) or (holder:amdgpu_busy_seconds:before_gap{job="rocm-exporter"} <= holder:amdgpu_busy_seconds:first{job="rocm-exporter"} or 0 * holder:amdgpu_busy_seconds:before_gap{job="rocm-exporter"} or holder:amdgpu_busy_seconds:first{job="rocm-exporter"} unless (holder:amdgpu_new_user:info{job="rocm-exporter"}) unless ignoring (namespace, pod, container, container_id, partition, gpu, feature) instance:amdgpu_new_node:info{job="rocm-exporter"} or 0 * holder:amdgpu_busy_seconds:first{job="rocm-exporter"})) >= 0 or max_over_time(amdgpu_container_busy_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 1m) < max_over_time(amdgpu_container_busy_seconds_total{hw_id="", job="rocm-exporter"}[1m] offset 2m) or 0 * last_over_time(amdgpu_container_busy_seconds_total{hw_id="", job="rocm-exporter"}[10m] offset
      1m)
  - record: gpu:amdgpu_idle_seconds:increase1m
    expr: clamp_min(clamp_min(sum without (namespace, pod, container, container_id) (holder:amdgpu_held_seconds:increase1m{job="rocm-exporter"}), 60) - (last_over_time(amdgpu_partition_busy_seconds_total{hw_id="", job="rocm-exporter"}[2m] offset 1m) - (last_over_time(amdgpu_partition_busy_seconds_total{hw_id="", job="rocm-exporter"}[2m] offset 2m) or 0 * group without (namespace, pod, container, container_id) (holder:amdgpu_held_seconds:first{job="rocm-exporter"} and ignoring (namespace, pod, container, container_id, partition, gpu, feature) instance:amdgpu_new_node:info{job="rocm-exporter"})) >= 0 or last_over_time(amdgpu_busy_seconds_total{hw_id="", job="rocm-exporter"}[2m] offset 1m) - (last_over_time(amdgpu_busy_seconds_total{hw_id="", job="rocm-exporter"}[2m] offset 2m) or 0 * group without (namespace, pod, container, container_id) (holder:amdgpu_held_seconds:first{job="rocm-exporter"} and ignoring (namespace, pod, container, container_id, partition, gpu, feature) instance:amdgpu_new_node:info{job="rocm-exporter"}))
      >= 0 or 0 * (amdgpu_asleep{hw_id="", job="rocm-exporter"} offset 1m == 1)), 0) and ignoring (namespace, pod, container, container_id, partition) min_over_time(amdgpu_up{hw_id="", job="rocm-exporter"}[3m] offset 1m) == 1 unless ignoring (namespace, pod, container, container_id, partition, gpu, feature) min_over_time(amdgpu_exporter_feature_up{job="rocm-exporter", feature="processes"}[2m] offset 1m) == 0
  - record: container:amdgpu_held_gpu_hours:increase1m
    expr: sum without (gpu, partition) ((holder:amdgpu_held_seconds:increase1m{job="rocm-exporter"}) / ignoring (namespace, pod, container, container_id, partition) group_left () last_over_time(gpu:amdgpu_partitions:count{job="rocm-exporter"}[10m])) / 3600
  - record: container:amdgpu_idle_gpu_hours:increase1m
    expr: sum without (gpu, partition) ((gpu:amdgpu_idle_seconds:increase1m{job="rocm-exporter"} - ignoring (namespace, pod, container, container_id) group_right () clamp_min(gpu:amdgpu_idle_seconds:increase1m{job="rocm-exporter"} - ignoring (namespace, pod, container, container_id) group_right () clamp_min(holder:amdgpu_held_seconds:increase1m{job="rocm-exporter"} - holder:amdgpu_busy_seconds:increase1m{job="rocm-exporter"} or holder:amdgpu_held_seconds:increase1m{job="rocm-exporter"}, 0), 0)) / ignoring (namespace, pod, container, container_id, partition) group_left () last_over_time(gpu:amdgpu_partitions:count{job="rocm-exporter"}[10m])) / 3600
  - record: container:amdgpu_busy_gpu_hours:increase1m
    expr: sum without (gpu, partition) ((holder:amdgpu_busy_seconds:increase1m{job="rocm-exporter"}) / ignoring (namespace, pod, container, container_id, partition) group_left () last_over_time(gpu:amdgpu_partitions:count{job="rocm-exporter"}[10m])) / 3600
  - record: container:amdgpu_energy_joules:increase1m
    expr: sum without (gpu, partition, is_idle_power) (max_over_time(amdgpu_container_energy_joules_total{hw_id="", job="rocm-exporter"}[1m] offset 1m) - (max_over_time(amdgpu_container_energy_joules_total{hw_id="", job="rocm-exporter"}[1m] offset 2m) or (holder:amdgpu_energy_joules:before_gap{job="rocm-exporter"} <= holder:amdgpu_energy_joules:first{job="rocm-exporter"} or 0 * holder:amdgpu_energy_joules:before_gap{job="rocm-exporter"} or holder:amdgpu_energy_joules:first{job="rocm-exporter"} unless (holder:amdgpu_new_user:info{job="rocm-exporter"}) unless ignoring (namespace, pod, container, container_id, partition, gpu, feature) instance:amdgpu_new_node:info{job="rocm-exporter"} or 0 * holder:amdgpu_energy_joules:first{job="rocm-exporter"})) >= 0 or max_over_time(amdgpu_container_energy_joules_total{hw_id="", job="rocm-exporter"}[1m] offset 1m) < max_over_time(amdgpu_container_energy_joules_total{hw_id="", job="rocm-exporter"}[1m] offset 2m) or 0 * last_over_time(amdgpu_container_energy_joules_total{hw_id="",
      job="rocm-exporter"}[10m] offset 1m) or label_replace((holder:amdgpu_held_seconds:increase1m{job="rocm-exporter"} and ignoring (namespace, pod, container, container_id) gpu:amdgpu_idle_seconds:increase1m{job="rocm-exporter"} > 59 unless ignoring (namespace, pod, container, container_id) count without (namespace, pod, container, container_id) (holder:amdgpu_held_seconds:increase1m{job="rocm-exporter"} > 0) > 1) * ignoring (namespace, pod, container, container_id, partition) group_left () (irate(amdgpu_unattributed_energy_joules_total{hw_id="", job="rocm-exporter"}[3m] offset 1m) / last_over_time(gpu:amdgpu_partitions:count{job="rocm-exporter"}[10m]) unless ignoring (index, uuid, serial, model, part_number, device_id, gfx_target, compute_units, driver_version, vbios_version, numa_node, render_node, compute_partition, memory_partition, board, hive, simulated) amdgpu_info{hw_id="", job="rocm-exporter", model=~".*MI250.*"}), "is_idle_power", "1", "", ""))
  - record: container:amdgpu_in_slurm_job:info
    expr: group without () ((container:amdgpu_held_gpu_hours:increase1m{job="rocm-exporter"} or container:amdgpu_busy_gpu_hours:increase1m{job="rocm-exporter"} or container:amdgpu_energy_joules:increase1m{job="rocm-exporter"}) and on (job, cluster, instance, container_id) last_over_time(amdgpu_container_info{job="rocm-exporter", slurm_job_id!=""}[10m] offset 1m))
  - record: container:amdgpu_slurm_job:info
    expr: group without () (container:amdgpu_in_slurm_job:info{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_job_id, slurm_user, slurm_account) topk without (slurm_job_id, slurm_user, slurm_account) (1, max without (pod_uid, runtime, image, backendai_kernel_id, backendai_session_id, backendai_user_id, backendai_project_id, slurm_partition, slurm_array_job_id, slurm_array_task_id, workload_kind, workload) (2 * amdgpu_container_info{job="rocm-exporter", slurm_job_id!=""} offset 1m or last_over_time(amdgpu_container_info{job="rocm-exporter", slurm_job_id!=""}[10m] offset 1m))) or ignoring (slurm_job_id, slurm_user, slurm_account) container:amdgpu_in_slurm_job:info{job="rocm-exporter"} * on (job, cluster, instance, container_id) group_left (slurm_job_id, slurm_user, slurm_account) topk by (job, cluster, instance, container_id) (1, max without (pod_uid, runtime, image, backendai_kernel_id, backendai_session_id, backendai_user_id, backendai_project_id,
      slurm_partition, slurm_array_job_id, slurm_array_task_id, workload_kind, workload) (2 * amdgpu_container_info{job="rocm-exporter", slurm_job_id!=""} offset 1m or last_over_time(amdgpu_container_info{job="rocm-exporter", slurm_job_id!=""}[10m] offset 1m))))
  - record: namespace:amdgpu_held_gpu_hours:increase1m
    expr: sum without (instance, node, pod, container, container_id) (container:amdgpu_held_gpu_hours:increase1m{job="rocm-exporter"})
  - record: slurm_job:amdgpu_held_gpu_hours:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_held_gpu_hours:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_job_id) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_job_id!=""}))
  - record: slurm_user:amdgpu_held_gpu_hours:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_held_gpu_hours:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_user) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_user!=""}))
  - record: slurm_account:amdgpu_held_gpu_hours:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_held_gpu_hours:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_account) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_account!=""}))
  - record: namespace:amdgpu_idle_gpu_hours:increase1m
    expr: sum without (instance, node, pod, container, container_id) (container:amdgpu_idle_gpu_hours:increase1m{job="rocm-exporter"})
  - record: slurm_job:amdgpu_idle_gpu_hours:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_idle_gpu_hours:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_job_id) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_job_id!=""}))
  - record: slurm_user:amdgpu_idle_gpu_hours:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_idle_gpu_hours:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_user) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_user!=""}))
  - record: slurm_account:amdgpu_idle_gpu_hours:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_idle_gpu_hours:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_account) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_account!=""}))
  - record: namespace:amdgpu_busy_gpu_hours:increase1m
    expr: sum without (instance, node, pod, container, container_id) (container:amdgpu_busy_gpu_hours:increase1m{job="rocm-exporter"})
  - record: slurm_job:amdgpu_busy_gpu_hours:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_busy_gpu_hours:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_job_id) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_job_id!=""}))
  - record: slurm_user:amdgpu_busy_gpu_hours:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_busy_gpu_hours:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_user) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_user!=""}))
  - record: slurm_account:amdgpu_busy_gpu_hours:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_busy_gpu_hours:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_account) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_account!=""}))
  - record: namespace:amdgpu_energy_joules:increase1m
    expr: sum without (instance, node, pod, container, container_id) (container:amdgpu_energy_joules:increase1m{job="rocm-exporter"})
  - record: slurm_job:amdgpu_energy_joules:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_energy_joules:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_job_id) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_job_id!=""}))
  - record: slurm_user:amdgpu_energy_joules:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_energy_joules:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_user) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_user!=""}))
  - record: slurm_account:amdgpu_energy_joules:increase1m
    expr: sum without (instance, node, namespace, pod, container, container_id) (container:amdgpu_energy_joules:increase1m{job="rocm-exporter"} * ignoring (slurm_job_id, slurm_user, slurm_account) group_left (slurm_account) topk without (slurm_job_id, slurm_user, slurm_account) (1, container:amdgpu_slurm_job:info{job="rocm-exporter", slurm_account!=""}))
- name: amdgpu-fleet
  interval: 1m
  rules:
  - record: instance:amdgpu_gpus:count
    expr: count without (gpu, sensor) (amdgpu_up{hw_id="", job="rocm-exporter"})
  - record: job:amdgpu_gpus:count
    expr: sum without (instance, node) (instance:amdgpu_gpus:count{job="rocm-exporter"})
  - record: instance:amdgpu_busy_gpus:sum
    expr: sum without (gpu, sensor) (rate(amdgpu_busy_seconds_total{hw_id="", job="rocm-exporter"}[3m]))
  - record: job:amdgpu_busy_gpus:sum
    expr: sum without (instance, node) (instance:amdgpu_busy_gpus:sum{job="rocm-exporter"})
  - record: instance:amdgpu_measured_gpus:count
    expr: count without (gpu, sensor) (rate(amdgpu_busy_seconds_total{hw_id="", job="rocm-exporter"}[3m]))
  - record: job:amdgpu_measured_gpus:count
    expr: sum without (instance, node) (instance:amdgpu_measured_gpus:count{job="rocm-exporter"})
  - record: instance:amdgpu_memory_used_bytes:sum
    expr: sum without (gpu, sensor) (amdgpu_memory_used_bytes{hw_id="", job="rocm-exporter"})
  - record: job:amdgpu_memory_used_bytes:sum
    expr: sum without (instance, node) (instance:amdgpu_memory_used_bytes:sum{job="rocm-exporter"})
  - record: instance:amdgpu_memory_size_bytes:sum
    expr: sum without (gpu, sensor) (amdgpu_memory_size_bytes{hw_id="", job="rocm-exporter"})
  - record: job:amdgpu_memory_size_bytes:sum
    expr: sum without (instance, node) (instance:amdgpu_memory_size_bytes:sum{job="rocm-exporter"})
  - record: instance:amdgpu_power_watts:sum
    expr: sum without (gpu, sensor) (rate(amdgpu_energy_joules_total{hw_id="", job="rocm-exporter"}[3m]))
  - record: job:amdgpu_power_watts:sum
    expr: sum without (instance, node) (instance:amdgpu_power_watts:sum{job="rocm-exporter"})
  - record: instance:amdgpu_unattributed_watts:sum
    expr: sum without (gpu, sensor) (rate(amdgpu_unattributed_energy_joules_total{hw_id="", job="rocm-exporter"}[3m]))
  - record: job:amdgpu_unattributed_watts:sum
    expr: sum without (instance, node) (instance:amdgpu_unattributed_watts:sum{job="rocm-exporter"})
  - record: instance:amdgpu_temperature_celsius:max
    expr: max without (gpu, sensor) (amdgpu_temperature_celsius{hw_id="", job="rocm-exporter"})
  - record: job:amdgpu_temperature_celsius:max
    expr: max without (instance, node) (instance:amdgpu_temperature_celsius:max{job="rocm-exporter"})
  - record: instance:amdgpu_health_state:sum
    expr: sum without (gpu, sensor) (amdgpu_health_state{hw_id="", job="rocm-exporter"})
  - record: job:amdgpu_health_state:sum
    expr: sum without (instance, node) (instance:amdgpu_health_state:sum{job="rocm-exporter"})
  - record: job:amdgpu_gpus_by_model:count
    expr: count without (instance, node, gpu, index, uuid, serial, part_number, device_id, gfx_target, compute_units, vbios_version, numa_node, render_node, compute_partition, memory_partition, board, hive, simulated) (amdgpu_info{hw_id="", job="rocm-exporter"})
- name: amdgpu-comparisons
  interval: 1m
  rules:
  - record: gpu:amdgpu_model:info
    expr: topk by (job, cluster, instance, gpu) (1, group by (job, cluster, instance, gpu, model, device_id) (amdgpu_info{hw_id="", job="rocm-exporter"}))
  - record: holder:amdgpu_busy_seconds:rate10m
    expr: rate(amdgpu_container_busy_seconds_total{hw_id="", job="rocm-exporter", partition="", container_id!~"host|other"}[10m]) > 0.8
  - record: holder:amdgpu_busy_clock_hertz:avg10m
    expr: (holder:amdgpu_busy_seconds:rate10m{job="rocm-exporter"} ^ 0 * on (job, cluster, instance, gpu) group_left () avg_over_time(amdgpu_clock_hertz{hw_id="", job="rocm-exporter", clock="gfx"}[10m])) * on (job, cluster, instance, gpu) group_left (model, device_id) gpu:amdgpu_model:info{job="rocm-exporter"}
  - record: holder:amdgpu_workload_clock_hertz:avg10m
    expr: holder:amdgpu_busy_clock_hertz:avg10m{job="rocm-exporter"} * on (job, cluster, instance, container_id) group_left (workload_kind, workload) topk by (job, cluster, instance, container_id) (1, amdgpu_container_info{job="rocm-exporter", workload!=""})
  - record: holder:amdgpu_busy_clock:ratio_to_job
    expr: holder:amdgpu_workload_clock_hertz:avg10m{job="rocm-exporter"} / on (job, cluster, model, device_id, namespace, workload_kind, workload) group_left () quantile by (job, cluster, model, device_id, namespace, workload_kind, workload) (0.75, holder:amdgpu_workload_clock_hertz:avg10m{job="rocm-exporter"}) or on (job, cluster, instance, gpu, container_id) holder:amdgpu_busy_clock_hertz:avg10m{job="rocm-exporter"} / on (job, cluster, model, device_id, container_id) group_left () quantile by (job, cluster, model, device_id, container_id) (0.75, holder:amdgpu_busy_clock_hertz:avg10m{job="rocm-exporter"})
  - record: gpu:amdgpu_power_cap:ratio_to_model
    expr: (amdgpu_power_cap_watts{hw_id="", job="rocm-exporter"} > 0) * on (job, cluster, instance, gpu) group_left (model, device_id) gpu:amdgpu_model:info{job="rocm-exporter"} / on (job, cluster, model, device_id) group_left () quantile by (job, cluster, model, device_id) (0.5, (amdgpu_power_cap_watts{hw_id="", job="rocm-exporter"} > 0) * on (job, cluster, instance, gpu) group_left (model, device_id) gpu:amdgpu_model:info{job="rocm-exporter"})
  - record: holder:amdgpu_busy_power:ratio_to_cap
    expr: holder:amdgpu_busy_seconds:rate10m{job="rocm-exporter"} ^ 0 * on (job, cluster, instance, gpu) group_left () (rate(amdgpu_energy_joules_total{hw_id="", job="rocm-exporter"}[10m]) / on (job, cluster, instance, gpu) (amdgpu_power_cap_watts{hw_id="", job="rocm-exporter"} > 0))
  - record: nic:amdgpu_transmit_bytes:rate10m
    expr: sum by (job, cluster, instance, nic) (rate(amdgpu_nic_transmit_bytes_total{job="rocm-exporter"}[10m])) > 1e6
  - record: instance:amdgpu_gpus_by_kind:count
    expr: count without (gpu, index, uuid, serial, part_number, gfx_target, compute_units, numa_node, render_node, compute_partition, memory_partition, board, hive, simulated) (amdgpu_info{hw_id="", job="rocm-exporter"})
  - record: instance:amdgpu_gpus_by_version:count
    expr: count without (gpu) (amdgpu_firmware_info{hw_id="", job="rocm-exporter", device_id!=""}) or sum without (driver_version, vbios_version) (label_replace(label_replace(instance:amdgpu_gpus_by_kind:count{job="rocm-exporter", driver_version!=""}, "version", "$1", "driver_version", "(.*)"), "component", "driver", "", "")) or sum without (driver_version, vbios_version) (label_replace(label_replace(instance:amdgpu_gpus_by_kind:count{job="rocm-exporter", vbios_version!=""}, "version", "$1", "vbios_version", "(.*)"), "component", "vbios", "", ""))
  - record: job:amdgpu_gpus_by_version:count
    expr: sum without (instance, node) (instance:amdgpu_gpus_by_version:count{job="rocm-exporter"})
- name: amdgpu-outages
  interval: 1m
  rules:
  - record: instance:amdgpu_down_without_gpus:info
    expr: up{job="rocm-exporter"} == 0 and on (job, cluster, instance) (max_over_time(amdgpu_exporter_gpus{job="rocm-exporter"}[10m]) == 0 unless max_over_time(amdgpu_exporter_gpus{job="rocm-exporter"}[1h]) > 0 or instance:amdgpu_down_without_gpus:info{job="rocm-exporter"})
  - record: gpu:amdgpu_finding_before_outage:info
    expr: label_replace(max without (action, state, seen_as) (label_replace(label_replace(last_over_time(amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit|recurring|lost|reset_failed|temperature_critical|hardware_error"}[3m]) and on (job, cluster, instance) (max_over_time(up{job="rocm-exporter"}[3m]) unless up{job="rocm-exporter"} == 1) unless on (job, cluster, instance, gpu, reason) last_over_time(amdgpu_health_acknowledged{hw_id="", job="rocm-exporter"}[3m]), "seen_as", "$1", "reason", "(.*)"), "reason", "ecc_uncorrectable", "reason", "hardware_error")), "state", "unhealthy", "", "") or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter"} and on (job, cluster, instance) up{job="rocm-exporter"} == 0
  - record: job:amdgpu_newest_sample_age:seconds
    expr: time() - max by (job, cluster) (timestamp(up{job="rocm-exporter", cluster!=""}) and on (job, cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"} > 0)
  - record: job:amdgpu_pushed_gpus:sum
    expr: sum by (job, cluster) (amdgpu_exporter_pushed_gpus{job="rocm-exporter"} or last_over_time(amdgpu_exporter_pushed_gpus{job="rocm-exporter"}[10m]) > 0)
