rule_files: [../prometheus/recording.yaml]
tests:
  - name: energy is counted once and in full, across a start, a gap and a restart
    interval: 1m
    input_series:
      - series: amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}
        values: 1x40
      - series: amdgpu_container_energy_joules_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab", container_id="c"}
        values: _x5 700 1000 stale _ _ 4000 5000 300 500x5 stale
      - series: amdgpu_container_energy_joules_total{job="sidecars", instance="s", gpu="a", namespace="lab", container_id="c"}
        values: 0+1000x20
    promql_expr_test:
      - expr: sum_over_time(namespace:amdgpu_energy_joules:increase1m[1h])
        eval_time: 40m
        exp_samples: [{labels: '{job="rocm-exporter", namespace="lab"}', value: 5500}]

  - name: a counter that was withheld for long is not billed from its start again
    interval: 1m
    input_series:
      - series: amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}
        values: 1x40
      - series: amdgpu_container_memory_used_bytes{job="rocm-exporter", instance="n", gpu="a", namespace="lab", container_id="c"}
        values: _x3 4096x36
      - series: amdgpu_container_energy_joules_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab", container_id="c"}
        values: _x3 1000+1000x4 stale _x14 5000+1000x2 7000x12
      - series: amdgpu_up{job="rocm-exporter", instance="m", gpu="a"}
        values: 1x40
      - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="m", feature="processes"}
        values: 1x7 0x14 1x16
      - series: amdgpu_container_energy_joules_total{job="rocm-exporter", instance="m", gpu="a", namespace="web", container_id="d"}
        values: _x3 1000+1000x4 stale _x14 5000+1000x2 7000x12
    promql_expr_test:
      - expr: sum_over_time(namespace:amdgpu_energy_joules:increase1m[1h])
        eval_time: 38m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="lab"}', value: 7000}
          - {labels: '{job="rocm-exporter", namespace="web"}', value: 7000}

  - name: what was used before the first scrape is not put into that minute
    interval: 1m
    input_series:
      - series: amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}
        values: _x5 1x20
      - series: amdgpu_container_energy_joules_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab", container_id="c"}
        values: _x5 1000000+10x10
    promql_expr_test:
      - expr: sum_over_time(namespace:amdgpu_energy_joules:increase1m[1h])
        eval_time: 25m
        exp_samples: [{labels: '{job="rocm-exporter", namespace="lab"}', value: 100}]

  - name: a partition is a part of a GPU, and those who share one divide it
    interval: 1m
    input_series:
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}', values: 1x70}
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", gpu="b"}', values: 1x70}
      - {series: 'amdgpu_partition_info{job="rocm-exporter", instance="n", gpu="b", partition="0"}', values: 1x70}
      - {series: 'amdgpu_partition_info{job="rocm-exporter", instance="n", gpu="b", partition="1"}', values: 1x70}
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab", pod="p"}
        values: 0+30x30 960+60x29 stale
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="a", namespace="web", pod="q"}
        values: 0+30x30 stale
      # Memory alone holds nothing.
      - series: amdgpu_container_memory_used_bytes{job="rocm-exporter", instance="n", gpu="a", namespace="ops", pod="r"}
        values: 4096x29 stale
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="b", partition="1", container_id="job_7"}
        values: 0+60x60 stale
      - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="n", gpu="b", partition="1", container_id="job_7"}
        values: 0+30x60
      - series: amdgpu_container_info{job="rocm-exporter", instance="n", container_id="job_7", slurm_job_id="7"}
        values: 1x60
    promql_expr_test:
      - expr: round(100 * sum_over_time(namespace:amdgpu_held_gpu_hours:increase1m[2h]))
        eval_time: 70m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="lab"}', value: 75}
          - {labels: '{job="rocm-exporter", namespace="web"}', value: 25}
          - {labels: '{job="rocm-exporter"}', value: 50}
      - expr: round(100 * sum_over_time(slurm_job:amdgpu_held_gpu_hours:increase1m[2h]))
        eval_time: 70m
        exp_samples: [{labels: '{job="rocm-exporter", slurm_job_id="7"}', value: 50}]
      - expr: round(100 * sum_over_time(slurm_job:amdgpu_busy_gpu_hours:increase1m[2h]))
        eval_time: 70m
        exp_samples: [{labels: '{job="rocm-exporter", slurm_job_id="7"}', value: 25}]

  - name: a GPU that cannot be read does not count as idle
    interval: 1m
    input_series:
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}', values: 1x5}
      - {series: 'amdgpu_up{job="rocm-exporter", instance="m", gpu="a"}', values: 0x5}
      - {series: 'amdgpu_busy_seconds_total{job="rocm-exporter", instance="n", gpu="a"}', values: 0+15x5}
      - {series: 'amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab"}', values: 0+60x5}
      - {series: 'amdgpu_container_held_seconds_total{job="rocm-exporter", instance="m", gpu="a", namespace="web"}', values: 0+60x5}
    promql_expr_test:
      - expr: round(100 * 60 * namespace:amdgpu_idle_gpu_hours:increase1m)
        eval_time: 5m
        exp_samples: [{labels: '{job="rocm-exporter", namespace="lab"}', value: 75}]
      - expr: job:amdgpu_busy_gpus:sum / job:amdgpu_measured_gpus:count
        eval_time: 5m
        exp_samples: [{labels: '{job="rocm-exporter"}', value: 0.25}]
      - expr: job:amdgpu_gpus:count + 0
        eval_time: 5m
        exp_samples: [{labels: '{job="rocm-exporter"}', value: 2}]

  - name: what was scraped just before a restart is not lost
    interval: 15s
    input_series:
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}', values: 1x60}
      - series: amdgpu_container_energy_joules_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab", container_id="c"}
        values: _x20 107 134 _ 4x30
    promql_expr_test:
      - expr: sum_over_time(namespace:amdgpu_energy_joules:increase1m[1h])
        eval_time: 14m
        exp_samples: [{labels: '{job="rocm-exporter", namespace="lab"}', value: 138}]

  - name: two clusters' jobs of one number stay apart, and a 30 s job is held for 30 s
    interval: 30s
    input_series:
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", cluster="east", gpu="a"}', values: 1x40}
      - {series: 'amdgpu_up{job="rocm-exporter", instance="m", cluster="west", gpu="a"}', values: 1x40}
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", cluster="east", gpu="a", container_id="job_1000"}
        values: _x11 20 30x9 stale
      - series: amdgpu_container_info{job="rocm-exporter", instance="n", cluster="east", container_id="job_1000", slurm_job_id="1000", slurm_user="ada", slurm_account="physics"}
        values: _x11 1x10 stale
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="m", cluster="west", gpu="a", container_id="job_1000"}
        values: _x11 30 60 90x8 stale
      - series: amdgpu_container_info{job="rocm-exporter", instance="m", cluster="west", container_id="job_1000", slurm_job_id="1000", slurm_user="bo", slurm_account="physics"}
        values: _x11 1x10 stale
    promql_expr_test:
      - expr: round(3600 * sum_over_time(slurm_job:amdgpu_held_gpu_hours:increase1m[1h]))
        eval_time: 20m
        exp_samples:
          - {labels: '{job="rocm-exporter", cluster="east", slurm_job_id="1000"}', value: 30}
          - {labels: '{job="rocm-exporter", cluster="west", slurm_job_id="1000"}', value: 90}
      - expr: round(3600 * sum by (slurm_user) (sum_over_time(slurm_user:amdgpu_held_gpu_hours:increase1m[1h])))
        eval_time: 20m
        exp_samples: [{labels: '{slurm_user="ada"}', value: 30}, {labels: '{slurm_user="bo"}', value: 90}]
      - expr: round(3600 * sum by (slurm_account) (sum_over_time(slurm_account:amdgpu_held_gpu_hours:increase1m[1h])))
        eval_time: 20m
        exp_samples: [{labels: '{slurm_account="physics"}', value: 120}]

  - name: the idle time around a holding is not the holder's
    interval: 30s
    input_series:
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}', values: 1x40}
      - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="n", gpu="a"}
        values: 0x10 30+30x5 180x23
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab", container_id="c"}
        values: _x11 30+30x5 180x9 stale
      - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab", container_id="c"}
        values: _x11 30+30x5 180x9 stale
      - {series: 'amdgpu_busy_seconds_total{job="rocm-exporter", instance="n", gpu="b"}', values: 0x40}
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", gpu="b"}', values: 1x40}
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="b", namespace="web", container_id="d"}
        values: _x11 30+30x5 180x9 stale
    promql_expr_test:
      - expr: round(3600 * sum_over_time(namespace:amdgpu_idle_gpu_hours:increase1m[1h]))
        eval_time: 20m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="lab"}', value: 0}
          - {labels: '{job="rocm-exporter", namespace="web"}', value: 180}

  - name: a rollback to an exporter with no held time bills nothing twice
    interval: 1m
    input_series:
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}', values: 1x40}
      - {series: 'amdgpu_container_allocated{job="rocm-exporter", instance="n", gpu="a", namespace="lab"}', values: 1x26 stale}
      - {series: 'amdgpu_container_memory_used_bytes{job="rocm-exporter", instance="n", gpu="a", namespace="lab"}', values: 4096x26 stale}
      # The later exporter comes back, and its counter has the time between: 0.44 hours in all.
      - {series: 'amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab"}', values: 0+60x9 stale _x7 1080+60x8 1584x4 stale}
    promql_expr_test:
      - expr: round(3600 * sum_over_time(namespace:amdgpu_held_gpu_hours:increase1m[3h]))
        eval_time: 40m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="lab"}', value: 1584}

  - name: a new node's first seconds are kept, and an old node's past is not
    interval: 30s
    input_series:
      - {series: 'amdgpu_up{job="rocm-exporter", instance="new", gpu="a"}', values: _x10 1x20}
      - {series: 'amdgpu_busy_seconds_total{job="rocm-exporter", instance="new", gpu="a"}', values: _x10 9+10x10 109x9}
      - {series: 'amdgpu_exporter_sample_interval_seconds{job="rocm-exporter", instance="new"}', values: _x10 5x20}
      - {series: 'up{job="rocm-exporter", instance="new"}', values: _x10 1x20}
      - {series: 'amdgpu_exporter_samples_total{job="rocm-exporter", instance="new"}', values: _x10 6+6x20}
      - {series: 'amdgpu_container_held_seconds_total{job="rocm-exporter", instance="new", gpu="a", namespace="new"}', values: _x10 27+30x10 327x9}
      - {series: 'amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="new", gpu="a", namespace="new"}', values: _x10 9+10x10 109x9}
      - {series: 'amdgpu_container_energy_joules_total{job="rocm-exporter", instance="new", gpu="a", namespace="new"}', values: _x10 900+1000x10 10900x9}
      # Its exporter is as young, but has carried its counters over a restart.
      - {series: 'amdgpu_up{job="rocm-exporter", instance="restarted", gpu="a"}', values: _x10 1x20}
      - {series: 'amdgpu_busy_seconds_total{job="rocm-exporter", instance="restarted", gpu="a"}', values: _x10 9+10x10 109x9}
      - {series: 'amdgpu_exporter_sample_interval_seconds{job="rocm-exporter", instance="restarted"}', values: _x10 5x20}
      - {series: 'up{job="rocm-exporter", instance="restarted"}', values: _x10 1x20}
      - {series: 'amdgpu_exporter_samples_total{job="rocm-exporter", instance="restarted"}', values: _x10 6+6x20}
      - {series: 'amdgpu_container_held_seconds_total{job="rocm-exporter", instance="restarted", gpu="a", namespace="restarted"}', values: _x10 600+30x10 900x9}
      - {series: 'amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="restarted", gpu="a", namespace="restarted"}', values: _x10 9+10x10 109x9}
      - {series: 'amdgpu_container_energy_joules_total{job="rocm-exporter", instance="restarted", gpu="a", namespace="restarted"}', values: _x10 900+1000x10 10900x9}
      - {series: 'amdgpu_up{job="rocm-exporter", instance="old", gpu="a"}', values: _x10 1x20}
      - {series: 'amdgpu_busy_seconds_total{job="rocm-exporter", instance="old", gpu="a"}', values: _x10 9+10x10 109x9}
      - {series: 'amdgpu_exporter_sample_interval_seconds{job="rocm-exporter", instance="old"}', values: _x10 5x20}
      - {series: 'up{job="rocm-exporter", instance="old"}', values: _x10 1x20}
      - {series: 'amdgpu_exporter_samples_total{job="rocm-exporter", instance="old"}', values: _x10 9000+6x20}
      - {series: 'amdgpu_container_held_seconds_total{job="rocm-exporter", instance="old", gpu="a", namespace="old"}', values: _x10 27+30x10 327x9}
      - {series: 'amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="old", gpu="a", namespace="old"}', values: _x10 9+10x10 109x9}
      - {series: 'amdgpu_container_energy_joules_total{job="rocm-exporter", instance="old", gpu="a", namespace="old"}', values: _x10 900+1000x10 10900x9}
    promql_expr_test:
      - expr: round(3600 * sum_over_time(namespace:amdgpu_held_gpu_hours:increase1m[3h]))
        eval_time: 15m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="new"}', value: 327}
          - {labels: '{job="rocm-exporter", namespace="restarted"}', value: 300}
          - {labels: '{job="rocm-exporter", namespace="old"}', value: 300}
      - expr: round(3600 * sum_over_time(namespace:amdgpu_busy_gpu_hours:increase1m[3h]))
        eval_time: 15m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="new"}', value: 109}
          - {labels: '{job="rocm-exporter", namespace="restarted"}', value: 100}
          - {labels: '{job="rocm-exporter", namespace="old"}', value: 100}
      - expr: sum_over_time(namespace:amdgpu_energy_joules:increase1m[3h])
        eval_time: 15m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="new"}', value: 10900}
          - {labels: '{job="rocm-exporter", namespace="restarted"}', value: 10000}
          - {labels: '{job="rocm-exporter", namespace="old"}', value: 10000}
      - expr: round(3600 * sum_over_time(namespace:amdgpu_idle_gpu_hours:increase1m[3h]))
        eval_time: 15m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="new"}', value: 218}
          - {labels: '{job="rocm-exporter", namespace="restarted"}', value: 200}
          - {labels: '{job="rocm-exporter", namespace="old"}', value: 200}

  - name: a counter that ends and begins again is counted both times
    interval: 30s
    input_series:
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}', values: 1x80}
      - {series: 'amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab"}', values: _x11 20x10 stale _x18 10 40x10 stale}
    promql_expr_test:
      - expr: round(3600 * sum_over_time(namespace:amdgpu_busy_gpu_hours:increase1m[3h]))
        eval_time: 40m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="lab"}', value: 60}

  - name: a counter that was withheld for hours is not billed from its start again
    interval: 1m
    input_series:
      - {series: 'amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}', values: 1x88 0x4 1x20}
      - {series: 'amdgpu_container_memory_used_bytes{job="rocm-exporter", instance="n", gpu="a", namespace="lab"}', values: 4096x88 stale _x4 4096x20}
      - {series: 'amdgpu_container_energy_joules_total{job="rocm-exporter", instance="n", gpu="a", namespace="lab"}', values: 0+1000x5 stale _x88 5000+1000x10}
    promql_expr_test:
      - expr: sum_over_time(namespace:amdgpu_energy_joules:increase1m[3h])
        eval_time: 110m
        exp_samples:
          - {labels: '{job="rocm-exporter", namespace="lab"}', value: 15000}

  - name: an only holder pays for idle power, and sharers, bystanders and an MI250's first die do not
    interval: 1m
    input_series:
      - series: amdgpu_up{job="rocm-exporter", instance="n", gpu="a"}
        values: 1x20
      - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="n", gpu="a"}
        values: 0+0x20
      - series: amdgpu_unattributed_energy_joules_total{job="rocm-exporter", instance="n", gpu="a"}
        values: 0+6000x20
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="a", namespace="alone"}
        values: 0+60x20
      - series: amdgpu_up{job="rocm-exporter", instance="n", gpu="b"}
        values: 1x20
      - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="n", gpu="b"}
        values: 0+0x20
      - series: amdgpu_unattributed_energy_joules_total{job="rocm-exporter", instance="n", gpu="b"}
        values: 0+6000x20
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="b", namespace="one"}
        values: 0+30x20
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="b", namespace="two"}
        values: 0+30x20
      - series: amdgpu_up{job="rocm-exporter", instance="n", gpu="c"}
        values: 1x20
      - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="n", gpu="c"}
        values: 0+0x20
      - series: amdgpu_unattributed_energy_joules_total{job="rocm-exporter", instance="n", gpu="c"}
        values: 0+6000x20
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="c", namespace="die"}
        values: 0+60x20
      - series: amdgpu_up{job="rocm-exporter", instance="n", gpu="d"}
        values: 1x20
      - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="n", gpu="d"}
        values: 0+30x20
      - series: amdgpu_unattributed_energy_joules_total{job="rocm-exporter", instance="n", gpu="d"}
        values: 0+6000x20
      - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="n", gpu="d", namespace="bystander"}
        values: 0+60x20
      - series: amdgpu_info{job="rocm-exporter", instance="n", gpu="c", model="AMD Instinct MI250X"}
        values: 1x20
    promql_expr_test:
      - expr: namespace:amdgpu_energy_joules:increase1m
        eval_time: 10m
        exp_samples:
          - labels: namespace:amdgpu_energy_joules:increase1m{job="rocm-exporter", namespace="alone"}
            value: 6000
