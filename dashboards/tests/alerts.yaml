# Generated from dashboards/source by `make dashboards`.
rule_files:
- ../prometheus/recording.yaml
- ../prometheus/alerts.yaml
tests:
- interval: 1m
  name: AMDGPUStraggler fires
  input_series:
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", clock="gfx"}
    values: 1100x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:23:00.0", model="MI300X", serial="s23", instance="node-2"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:23:00.0", container_id="job_7", instance="node-2"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:23:00.0", clock="gfx", instance="node-2"}
    values: 2100x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUStraggler
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        container_id: job_7
        model: MI300X
        severity: info
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: runs at 59.46% of the clock of the other GPUs of job_7'
        description: 'A job that works in step waits for its slowest GPU. This may be wrong if the GPU has heavier work than the others, which lowers its clock at the same power. Serial: s05.'
        runbook_url: docs/alerts.md#amdgpustraggler
- interval: 1m
  name: AMDGPUStraggler is quiet when it is a little slower
  input_series:
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", clock="gfx"}
    values: 1850x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:23:00.0", model="MI300X", serial="s23", instance="node-2"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:23:00.0", container_id="job_7", instance="node-2"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:23:00.0", clock="gfx", instance="node-2"}
    values: 2100x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUStraggler
    exp_alerts: []
- interval: 1m
  name: AMDGPUStraggler is quiet when it is idle half of the time
  input_series:
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+30x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", clock="gfx"}
    values: 1100x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:23:00.0", model="MI300X", serial="s23", instance="node-2"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:23:00.0", container_id="job_7", instance="node-2"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:23:00.0", clock="gfx", instance="node-2"}
    values: 2100x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUStraggler
    exp_alerts: []
- interval: 1m
  name: AMDGPUStraggler is quiet when the other is of another model
  input_series:
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", clock="gfx"}
    values: 1100x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:23:00.0", model="MI300X", serial="s23", instance="node-2"}
    values: _
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:23:00.0", container_id="job_7", instance="node-2"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:23:00.0", clock="gfx", instance="node-2"}
    values: 2100x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:23:00.0", model="MI355X", serial="s23", instance="node-2"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUStraggler
    exp_alerts: []
- interval: 1m
  name: AMDGPUStraggler fires
  input_series:
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-1"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c1", namespace="lab", pod="p1", instance="node-1"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-1"}
    values: 1050x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c1", namespace="lab", pod="p1", instance="node-1", workload_kind="JobSet", workload="llm"}
    values: 1x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-2"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c2", namespace="lab", pod="p2", instance="node-2"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-2"}
    values: 2100x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c2", namespace="lab", pod="p2", instance="node-2", workload_kind="JobSet", workload="llm"}
    values: 1x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-3"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c3", namespace="lab", pod="p3", instance="node-3"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-3"}
    values: 2100x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c3", namespace="lab", pod="p3", instance="node-3", workload_kind="JobSet", workload="llm"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUStraggler
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        container_id: c1
        namespace: lab
        pod: p1
        model: MI300X
        workload_kind: JobSet
        workload: llm
        severity: info
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: runs at 50% of the clock of the other GPUs of lab/llm'
        description: 'A job that works in step waits for its slowest GPU. This may be wrong if the GPU has heavier work than the others, which lowers its clock at the same power. Serial: s05.'
        runbook_url: docs/alerts.md#amdgpustraggler
- interval: 1m
  name: AMDGPUStraggler is quiet when its pod is a little slower
  input_series:
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-1"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c1", namespace="lab", pod="p1", instance="node-1"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-1"}
    values: 1850x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c1", namespace="lab", pod="p1", instance="node-1", workload_kind="JobSet", workload="llm"}
    values: 1x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-2"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c2", namespace="lab", pod="p2", instance="node-2"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-2"}
    values: 2100x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c2", namespace="lab", pod="p2", instance="node-2", workload_kind="JobSet", workload="llm"}
    values: 1x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-3"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c3", namespace="lab", pod="p3", instance="node-3"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-3"}
    values: 2100x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c3", namespace="lab", pod="p3", instance="node-3", workload_kind="JobSet", workload="llm"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUStraggler
    exp_alerts: []
- interval: 1m
  name: AMDGPUStraggler is quiet when its pod is another workload's
  input_series:
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-1"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c1", namespace="lab", pod="p1", instance="node-1"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-1"}
    values: 1050x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c1", namespace="lab", pod="p1", instance="node-1", workload_kind="JobSet", workload="llm"}
    values: _
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-2"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c2", namespace="lab", pod="p2", instance="node-2"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-2"}
    values: 2100x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c2", namespace="lab", pod="p2", instance="node-2", workload_kind="JobSet", workload="llm"}
    values: 1x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-3"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c3", namespace="lab", pod="p3", instance="node-3"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-3"}
    values: 2100x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c3", namespace="lab", pod="p3", instance="node-3", workload_kind="JobSet", workload="llm"}
    values: 1x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c1", namespace="lab", pod="p1", instance="node-1", workload_kind="JobSet", workload="serve"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUStraggler
    exp_alerts: []
- interval: 1m
  name: AMDGPUStraggler is quiet when its pod is another team's
  input_series:
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-1"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c1", namespace="lab", pod="p1", instance="node-1"}
    values: _
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-1"}
    values: 1050x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c1", namespace="lab", pod="p1", instance="node-1", workload_kind="JobSet", workload="llm"}
    values: _
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-2"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c2", namespace="lab", pod="p2", instance="node-2"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-2"}
    values: 2100x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c2", namespace="lab", pod="p2", instance="node-2", workload_kind="JobSet", workload="llm"}
    values: 1x30
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-3"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c3", namespace="lab", pod="p3", instance="node-3"}
    values: 0+60x70
  - series: amdgpu_clock_hertz{job="rocm-exporter", gpu="0000:05:00.0", clock="gfx", instance="node-3"}
    values: 2100x30
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c3", namespace="lab", pod="p3", instance="node-3", workload_kind="JobSet", workload="llm"}
    values: 1x30
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", gpu="0000:05:00.0", container_id="c1", namespace="ops", pod="p1", instance="node-1"}
    values: 0+60x70
  - series: amdgpu_container_info{job="rocm-exporter", container_id="c1", namespace="ops", pod="p1", instance="node-1", workload_kind="JobSet", workload="llm"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUStraggler
    exp_alerts: []
- interval: 1m
  name: AMDGPUPowerCapLow fires
  input_series:
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x17
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 400x17
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", model="MI300X", serial="s23"}
    values: 1x17
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x17
  alert_rule_test:
  - eval_time: 17m
    alertname: AMDGPUPowerCapLow
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        model: MI300X
        severity: info
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: its power cap is 69.57% of its model''s usual'
        description: 'It slows down earlier than the others. This may be wrong if it is capped on purpose, as for its rack''s power. Serial: s05.'
        runbook_url: docs/alerts.md#amdgpupowercaplow
- interval: 1m
  name: AMDGPUPowerCapLow is quiet when both are capped
  input_series:
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x17
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 400x17
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", model="MI300X", serial="s23"}
    values: 1x17
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 400x17
  alert_rule_test:
  - eval_time: 17m
    alertname: AMDGPUPowerCapLow
    exp_alerts: []
- interval: 1m
  name: AMDGPUPowerCapLow is quiet when the other is of another model
  input_series:
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x17
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 400x17
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", model="MI300X", serial="s23"}
    values: _
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x17
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", model="MI355X", serial="s23"}
    values: 1x17
  alert_rule_test:
  - eval_time: 17m
    alertname: AMDGPUPowerCapLow
    exp_alerts: []
- interval: 1m
  name: AMDGPUJobSeemsHung fires
  input_series:
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+11400x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        container_id: job_7
        severity: info
      exp_annotations:
        summary: 'node-1: job_7 keeps its GPUs busy, on little power'
        description: GPUs that wait in a collective call look so, and no RDMA is seen on their NICs. This may be wrong for work that mostly waits for memory, TCP or a NIC that is not read, and for firmware that shows an idle GPU as busy.
        runbook_url: docs/alerts.md#amdgpujobseemshung
- interval: 1m
  name: AMDGPUJobSeemsHung is quiet when one of them works hard
  input_series:
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+36000x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts: []
- interval: 1m
  name: AMDGPUJobSeemsHung is quiet when they rest now and then
  input_series:
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+54x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+54x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+11400x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts: []
- interval: 1m
  name: AMDGPUJobSeemsHung fires
  input_series:
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", nic="mlx5_0", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", nic="mlx5_1", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:99:00.0", nic="mlx5_2", path="PXB"}
    values: 1x45
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1"}
    values: '0x45'
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1"}
    values: '0x45'
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_2", port="1"}
    values: 0+6e10x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+11400x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        container_id: job_7
        severity: info
      exp_annotations:
        summary: 'node-1: job_7 keeps its GPUs busy, on little power'
        description: GPUs that wait in a collective call look so, and no RDMA is seen on their NICs. This may be wrong for work that mostly waits for memory, TCP or a NIC that is not read, and for firmware that shows an idle GPU as busy.
        runbook_url: docs/alerts.md#amdgpujobseemshung
- interval: 1m
  name: AMDGPUJobSeemsHung is quiet when it works hard and sends nothing
  input_series:
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", nic="mlx5_0", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", nic="mlx5_1", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:99:00.0", nic="mlx5_2", path="PXB"}
    values: 1x45
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1"}
    values: '0x45'
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1"}
    values: '0x45'
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_2", port="1"}
    values: 0+6e10x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+36000x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts: []
- interval: 1m
  name: AMDGPUJobSeemsHung is quiet when it waits for a busy network
  input_series:
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", nic="mlx5_0", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", nic="mlx5_1", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:99:00.0", nic="mlx5_2", path="PXB"}
    values: 1x45
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1"}
    values: '0x45'
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1"}
    values: 0+6e10x70
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_2", port="1"}
    values: 0+6e10x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+11400x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts: []
- interval: 1m
  name: AMDGPUJobSeemsHung fires
  input_series:
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", nic="mlx5_0", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", nic="mlx5_1", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:99:00.0", nic="mlx5_2", path="PXB"}
    values: 1x45
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1"}
    values: '0x45'
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_8", port="1"}
    values: 0+6e10x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+11400x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        container_id: job_7
        severity: info
      exp_annotations:
        summary: 'node-1: job_7 keeps its GPUs busy, on little power'
        description: GPUs that wait in a collective call look so, and no RDMA is seen on their NICs. This may be wrong for work that mostly waits for memory, TCP or a NIC that is not read, and for firmware that shows an idle GPU as busy.
        runbook_url: docs/alerts.md#amdgpujobseemshung
- interval: 1m
  name: AMDGPUJobSeemsHung is quiet when a virtual function sends
  input_series:
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", nic="mlx5_0", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", nic="mlx5_1", path="PXB"}
    values: 1x45
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:99:00.0", nic="mlx5_2", path="PXB"}
    values: 1x45
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1"}
    values: '0x45'
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_8", port="1"}
    values: 0+6e10x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+11400x70
  - series: amdgpu_nic_info{job="rocm-exporter", instance="node-1", nic="mlx5_8", port="1", virtual_function="true"}
    values: 1x45
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts: []
- interval: 1m
  name: AMDGPUJobSeemsHung is quiet when only other GPUs' NICs are known
  input_series:
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", nic="mlx5_0", path="PXB"}
    values: _
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", nic="mlx5_1", path="PXB"}
    values: _
  - series: amdgpu_gpu_nic_info{job="rocm-exporter", instance="node-1", gpu="0000:99:00.0", nic="mlx5_2", path="PXB"}
    values: 1x45
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1"}
    values: '0x45'
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_8", port="1"}
    values: 0+6e10x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+11400x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts: []
- interval: 1m
  name: AMDGPUJobSeemsHung fires
  input_series:
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1"}
    values: 0+6e10x3 1.8e11+6e4x66
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+11400x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        container_id: job_7
        severity: info
      exp_annotations:
        summary: 'node-1: job_7 keeps its GPUs busy, on little power'
        description: GPUs that wait in a collective call look so, and no RDMA is seen on their NICs. This may be wrong for work that mostly waits for memory, TCP or a NIC that is not read, and for firmware that shows an idle GPU as busy.
        runbook_url: docs/alerts.md#amdgpujobseemshung
- interval: 1m
  name: AMDGPUJobSeemsHung is quiet when a NIC that may be its own sends
  input_series:
  - series: amdgpu_nic_transmit_bytes_total{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1"}
    values: 0+6e10x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+11400x70
  - series: amdgpu_container_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 750x45
  - series: amdgpu_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0"}
    values: 0+11400x70
  alert_rule_test:
  - eval_time: 45m
    alertname: AMDGPUJobSeemsHung
    exp_alerts: []
- interval: 1m
  name: AMDGPUFirmwareMixed fires
  input_series:
  - series: amdgpu_firmware_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", component="smc", version="1", device_id="0x74a1"}
    values: 1x62
  - series: amdgpu_firmware_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", component="smc", version="2", device_id="0x74a1"}
    values: 1x62
  alert_rule_test:
  - eval_time: 62m
    alertname: AMDGPUFirmwareMixed
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: info
      exp_annotations:
        summary: 'node-1: GPUs of one model have different firmware'
        description: The health dashboard lists the versions. This may be harmless, as after a board was replaced with one of another batch.
        runbook_url: docs/alerts.md#amdgpufirmwaremixed
- interval: 1m
  name: AMDGPUFirmwareMixed is quiet when they have the same
  input_series:
  - series: amdgpu_firmware_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", component="smc", version="1", device_id="0x74a1"}
    values: 1x62
  - series: amdgpu_firmware_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", component="smc", version="2", device_id="0x74a1"}
    values: _
  - series: amdgpu_firmware_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", component="smc", version="1", device_id="0x74a1"}
    values: 1x62
  alert_rule_test:
  - eval_time: 62m
    alertname: AMDGPUFirmwareMixed
    exp_alerts: []
- interval: 1m
  name: AMDGPUFirmwareMixed is quiet when they are two models
  input_series:
  - series: amdgpu_firmware_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", component="smc", version="1", device_id="0x74a1"}
    values: 1x62
  - series: amdgpu_firmware_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", component="smc", version="2", device_id="0x74a1"}
    values: _
  - series: amdgpu_firmware_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", component="smc", version="2", device_id="0x75a3"}
    values: 1x62
  alert_rule_test:
  - eval_time: 62m
    alertname: AMDGPUFirmwareMixed
    exp_alerts: []
- interval: 1m
  name: AMDGPUVersionUnusual fires
  input_series:
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-1", driver_version="6.10"}
    values: 1x62
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-2", driver_version="6.16"}
    values: 1x62
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-3", driver_version="6.16"}
    values: 1x62
  alert_rule_test:
  - eval_time: 62m
    alertname: AMDGPUVersionUnusual
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: info
      exp_annotations:
        summary: 'node-1: its driver or firmware differs from that of most GPUs of its model'
        description: The health dashboard lists the versions. This is expected during an upgrade.
        runbook_url: docs/alerts.md#amdgpuversionunusual
- interval: 1m
  name: AMDGPUVersionUnusual is quiet when no version has most
  input_series:
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-1", driver_version="6.10"}
    values: 1x62
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-2", driver_version="6.16"}
    values: 1x62
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-3", driver_version="6.16"}
    values: _
  alert_rule_test:
  - eval_time: 62m
    alertname: AMDGPUVersionUnusual
    exp_alerts: []
- interval: 1m
  name: AMDGPUVersionUnusual is quiet when it is of another model
  input_series:
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-1", driver_version="6.10"}
    values: _
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-2", driver_version="6.16"}
    values: 1x62
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI300X", serial="s05", instance="node-3", driver_version="6.16"}
    values: 1x62
  - series: amdgpu_info{job="rocm-exporter", gpu="0000:05:00.0", model="MI210", serial="s05", instance="node-1", driver_version="6.10"}
    values: 1x62
  alert_rule_test:
  - eval_time: 62m
    alertname: AMDGPUVersionUnusual
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccUncorrectable fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot", state="unhealthy"}
    values: _x5 1 stale
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x5 stale
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch", state="degraded"}
    values: _x5 1 stale
  alert_rule_test:
  - eval_time: 8m
    alertname: AMDGPUEccUncorrectable
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: ecc_uncorrectable
        state: unhealthy
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: uncorrectable ECC errors'
        description: 'The GPU has had more uncorrectable ECC errors than `uncorrectable_errors` allows. That includes corrupt data that it has already used (consumed poison), so results computed on it may be wrong. Most drivers tell of that only in the kernel log. Replace the board if this happens again. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot. Serial: s05.'
        runbook_url: docs/runbook.md#ecc_uncorrectable
- interval: 1m
  name: AMDGPUEccUncorrectable is quiet when its host lives
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot", state="unhealthy"}
    values: _x5 1 stale
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x5 stale
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x8
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch", state="degraded"}
    values: _x5 1 stale
  alert_rule_test:
  - eval_time: 8m
    alertname: AMDGPUEccUncorrectable
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccUncorrectable is quiet when it had cleared before a reboot
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot", state="unhealthy"}
    values: 1 stale
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x5 stale
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch", state="degraded"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 8m
    alertname: AMDGPUEccUncorrectable
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccUncorrectable is quiet when it was acknowledged before a reboot
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot", state="unhealthy"}
    values: _x4 1 stale
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x5 stale
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch", state="degraded"}
    values: _
  - series: amdgpu_health_acknowledged{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable"}
    values: _x5 1 stale
  alert_rule_test:
  - eval_time: 8m
    alertname: AMDGPUEccUncorrectable
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccUncorrectable fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot", state="unhealthy"}
    values: _x5 1 stale
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x5 stale
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch", state="degraded"}
    values: _x5 1 stale
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="ecc_uncorrectable", action="reboot", state="unhealthy"}
    values: _x5 1 stale
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUEccUncorrectable
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        reason: ecc_uncorrectable
        state: unhealthy
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPUs 0000:05:00.0 0000:23:00.0: uncorrectable ECC errors'
        description: 'The GPU has had more uncorrectable ECC errors than `uncorrectable_errors` allows. That includes corrupt data that it has already used (consumed poison), so results computed on it may be wrong. Most drivers tell of that only in the kernel log. Replace the board if this happens again. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot. Serial: s05.'
        runbook_url: docs/runbook.md#ecc_uncorrectable
- interval: 1m
  name: AMDGPUEccUncorrectable is quiet when its host has come back well
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot", state="unhealthy"}
    values: _x5 1 stale
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x5 stale
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x9 1x40
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch", state="degraded"}
    values: _x5 1 stale
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="ecc_uncorrectable", action="reboot", state="unhealthy"}
    values: _x5 1 stale
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUEccUncorrectable
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccUncorrectable fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot", state="unhealthy"}
    values: _
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x5 stale
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch", state="degraded"}
    values: _x5 1 stale
  alert_rule_test:
  - eval_time: 8m
    alertname: AMDGPUEccUncorrectable
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: ecc_uncorrectable
        state: unhealthy
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: uncorrectable ECC errors'
        description: 'The GPU has had more uncorrectable ECC errors than `uncorrectable_errors` allows. That includes corrupt data that it has already used (consumed poison), so results computed on it may be wrong. Most drivers tell of that only in the kernel log. Replace the board if this happens again. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot. Serial: s05.'
        runbook_url: docs/runbook.md#ecc_uncorrectable
- interval: 1m
  name: AMDGPUExporterDown fires
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUExporterDown
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: warning
      exp_annotations:
        summary: 'node-1: the exporter does not answer, so its GPUs are not watched'
        description: Prometheus cannot scrape it. Its page of targets says why.
        runbook_url: docs/alerts.md#amdgpuexporterdown
- interval: 1m
  name: AMDGPUExporterDown is quiet when the node has no GPU
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 0x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUExporterDown
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterDown is quiet when no other node has a GPU
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-2"}
    values: '0x30'
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUExporterDown
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterDown is quiet when all of a cluster are down
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: _
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: _
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x30
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x30
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", cluster="east", instance="node-2"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-2"}
    values: 8x5 stale
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUExporterDown
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterDown fires
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x8 0x70
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 0x2 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x75
  alert_rule_test:
  - eval_time: 75m
    alertname: AMDGPUExporterDown
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: warning
      exp_annotations:
        summary: 'node-1: the exporter does not answer, so its GPUs are not watched'
        description: Prometheus cannot scrape it. Its page of targets says why.
        runbook_url: docs/alerts.md#amdgpuexporterdown
- interval: 1m
  name: AMDGPUExporterAbsent fires
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x18
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-2"}
    values: '0x18'
  alert_rule_test:
  - eval_time: 18m
    alertname: AMDGPUExporterAbsent
    exp_alerts:
    - exp_labels:
        severity: critical
      exp_annotations:
        summary: No GPU of any node is watched
        description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
        runbook_url: docs/alerts.md#amdgpuexporterabsent
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when the pool has scaled to zero
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x18
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-2"}
    values: '0x18'
  alert_rule_test:
  - eval_time: 18m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when no target is left
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-2"}
    values: 0x5 stale
  alert_rule_test:
  - eval_time: 18m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when only a node with no GPU is down
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 0x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x18
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-2"}
    values: '0x18'
  alert_rule_test:
  - eval_time: 18m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent fires
  input_series:
  - series: kube_node_status_capacity{job="kube-state-metrics", resource="amd_com_gpu"}
    values: 8x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUExporterAbsent
    exp_alerts:
    - exp_labels:
        severity: critical
      exp_annotations:
        summary: No GPU of any node is watched
        description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
        runbook_url: docs/alerts.md#amdgpuexporterabsent
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when Kubernetes has no GPU either
  input_series:
  - series: kube_node_status_capacity{job="kube-state-metrics", resource="amd_com_gpu"}
    values: '0x11'
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when only our job names the cluster
  input_series:
  - series: kube_node_status_capacity{job="kube-state-metrics", resource="amd_com_gpu"}
    values: 8x11
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x11
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent fires
  input_series:
  - series: '{__name__="amdgpu_exporter_gpus", job="misnamed"}'
    values: 8x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUExporterAbsent
    exp_alerts:
    - exp_labels:
        severity: critical
      exp_annotations:
        summary: No GPU of any node is watched
        description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
        runbook_url: docs/alerts.md#amdgpuexporterabsent
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when that job is a sidecar's
  input_series:
  - series: '{__name__="amdgpu_exporter_gpus", job="misnamed"}'
    values: 8x11
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent fires
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x18
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x18
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", cluster="east", instance="node-2"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-2"}
    values: 8x5 stale
  alert_rule_test:
  - eval_time: 18m
    alertname: AMDGPUExporterAbsent
    exp_alerts:
    - exp_labels:
        cluster: east
        severity: critical
      exp_annotations:
        summary: No GPU of any node is watched in east
        description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
        runbook_url: docs/alerts.md#amdgpuexporterabsent
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when one of the cluster's answers
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x18
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x18
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 0x30
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", cluster="east", instance="node-2"}
    values: 1x18
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-2"}
    values: 8x5 stale
  alert_rule_test:
  - eval_time: 18m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent fires
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 _
  - series: '{__name__="up", job="prometheus"}'
    values: 1x40
  alert_rule_test:
  - eval_time: 40m
    alertname: AMDGPUExporterAbsent
    exp_alerts:
    - exp_labels:
        severity: critical
      exp_annotations:
        summary: No GPU of any node is watched
        description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
        runbook_url: docs/alerts.md#amdgpuexporterabsent
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when its exporters have stopped cleanly
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x4 0 _
  - series: '{__name__="up", job="prometheus"}'
    values: 1x40
  alert_rule_test:
  - eval_time: 40m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when only nodes with no GPU pushed
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", instance="node-1"}
    values: 0x5 _
  - series: '{__name__="up", job="prometheus"}'
    values: 1x40
  alert_rule_test:
  - eval_time: 40m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when another node still pushes
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 _
  - series: '{__name__="up", job="prometheus"}'
    values: 1x40
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x40
  alert_rule_test:
  - eval_time: 40m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when one failed long before the last stopped
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 _
  - series: '{__name__="up", job="prometheus"}'
    values: 1x40
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x20 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", instance="node-2"}
    values: 8x19 0 _
  alert_rule_test:
  - eval_time: 40m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent fires
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x40
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x40
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 _
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", cluster="east", instance="node-2"}
    values: 8x5 0 _
  alert_rule_test:
  - eval_time: 40m
    alertname: AMDGPUExporterAbsent
    exp_alerts:
    - exp_labels:
        cluster: east
        severity: critical
      exp_annotations:
        summary: No GPU of any node is watched in east
        description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
        runbook_url: docs/alerts.md#amdgpuexporterabsent
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when its pushing pool has scaled to zero
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x40
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x40
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 _
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x4 0 _
  - series: amdgpu_exporter_pushed_gpus{job="rocm-exporter", cluster="east", instance="node-2"}
    values: 8x5 0 _
  alert_rule_test:
  - eval_time: 40m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent fires
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x25
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x25
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 _
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 _
  - series: '{__name__="up", job="kubelet", cluster="east"}'
    values: 1x5 _
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterAbsent
    exp_alerts:
    - exp_labels:
        cluster: east
        severity: critical
      exp_annotations:
        summary: No GPU of any node is watched in east
        description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
        runbook_url: docs/alerts.md#amdgpuexporterabsent
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when the cluster's pool has scaled to zero
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x25
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x25
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 stale
  - series: '{__name__="up", job="kubelet", cluster="east"}'
    values: 1x5 _
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when it has, and is federated
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x25
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x25
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 _
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 _
  - series: '{__name__="up", job="kubelet", cluster="east"}'
    values: 1x25
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when it sends again
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x25
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x25
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 _x8 1x40
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 _x8 8x40
  - series: '{__name__="up", job="kubelet", cluster="east"}'
    values: 1x5 _
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent fires
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x18
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x18
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 stale
  - series: kube_node_status_capacity{job="kube-state-metrics", resource="amd_com_gpu", cluster="east"}
    values: 8x18
  alert_rule_test:
  - eval_time: 18m
    alertname: AMDGPUExporterAbsent
    exp_alerts:
    - exp_labels:
        cluster: east
        severity: critical
      exp_annotations:
        summary: No GPU of any node is watched in east
        description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
        runbook_url: docs/alerts.md#amdgpuexporterabsent
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when the cluster's nodes went with its targets
  input_series:
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x18
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x18
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 stale
  - series: kube_node_status_capacity{job="kube-state-metrics", resource="amd_com_gpu", cluster="east"}
    values: 8x5 stale
  alert_rule_test:
  - eval_time: 18m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterGone fires
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x25
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterGone
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: info
      exp_annotations:
        summary: 'node-1: had GPUs, and is no longer scraped'
        description: The node was removed, or its exporter no longer runs there.
        runbook_url: docs/alerts.md#amdgpuexportergone
- interval: 1m
  name: AMDGPUExporterGone is quiet when the pool has scaled to zero
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x25
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-2"}
    values: '0x25'
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterGone
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterGone is quiet when its whole cluster has gone
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: _
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: _
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x25
  - series: up{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 1x25
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="west", instance="node-1"}
    values: 8x25
  - series: up{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", cluster="east", instance="node-1"}
    values: 8x5 stale
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterGone
    exp_alerts: []
- interval: 1m
  name: AMDGPUSchedulerNotTold fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="node_condition"}
    values: 1x5 0x60
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x22
  alert_rule_test:
  - eval_time: 22m
    alertname: AMDGPUSchedulerNotTold
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        feature: node_condition
        severity: warning
      exp_annotations:
        summary: 'node-1: a sick GPU would stay in service (node_condition is down)'
        description: Kubernetes is not told of the GPUs' health. The exporter's log says why.
        runbook_url: docs/alerts.md#amdgpuschedulernottold
- interval: 1m
  name: AMDGPUSchedulerNotTold is quiet when node_condition fails for a moment
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="node_condition"}
    values: 1x5 0x9 1x9
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x22
  alert_rule_test:
  - eval_time: 22m
    alertname: AMDGPUSchedulerNotTold
    exp_alerts: []
- interval: 1m
  name: AMDGPUSchedulerNotTold is quiet when node_condition is on a node with no GPU
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="node_condition"}
    values: 1x5 0x60
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: '0x22'
  alert_rule_test:
  - eval_time: 22m
    alertname: AMDGPUSchedulerNotTold
    exp_alerts: []
- interval: 1m
  name: AMDGPUSchedulerNotTold fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="device_taints"}
    values: 1x5 0x60
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x22
  alert_rule_test:
  - eval_time: 22m
    alertname: AMDGPUSchedulerNotTold
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        feature: device_taints
        severity: warning
      exp_annotations:
        summary: 'node-1: a sick GPU would stay in service (device_taints is down)'
        description: Kubernetes is not told of the GPUs' health. The exporter's log says why.
        runbook_url: docs/alerts.md#amdgpuschedulernottold
- interval: 1m
  name: AMDGPUSchedulerNotTold is quiet when device_taints fails for a moment
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="device_taints"}
    values: 1x5 0x9 1x9
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x22
  alert_rule_test:
  - eval_time: 22m
    alertname: AMDGPUSchedulerNotTold
    exp_alerts: []
- interval: 1m
  name: AMDGPUSchedulerNotTold is quiet when device_taints is on a node with no GPU
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="device_taints"}
    values: 1x5 0x60
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: '0x22'
  alert_rule_test:
  - eval_time: 22m
    alertname: AMDGPUSchedulerNotTold
    exp_alerts: []
- interval: 1m
  name: AMDGPUSchedulerNotTold fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="device_plugin"}
    values: 1x5 0x60
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x22
  alert_rule_test:
  - eval_time: 22m
    alertname: AMDGPUSchedulerNotTold
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        feature: device_plugin
        severity: warning
      exp_annotations:
        summary: 'node-1: a sick GPU would stay in service (device_plugin is down)'
        description: Kubernetes is not told of the GPUs' health. The exporter's log says why.
        runbook_url: docs/alerts.md#amdgpuschedulernottold
- interval: 1m
  name: AMDGPUSchedulerNotTold is quiet when device_plugin fails for a moment
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="device_plugin"}
    values: 1x5 0x9 1x9
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x22
  alert_rule_test:
  - eval_time: 22m
    alertname: AMDGPUSchedulerNotTold
    exp_alerts: []
- interval: 1m
  name: AMDGPUSchedulerNotTold is quiet when device_plugin is on a node with no GPU
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="device_plugin"}
    values: 1x5 0x60
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: '0x22'
  alert_rule_test:
  - eval_time: 22m
    alertname: AMDGPUSchedulerNotTold
    exp_alerts: []
- interval: 1m
  name: AMDGPUAttributionBroken fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="pod_metadata"}
    values: '0x16'
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUAttributionBroken
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        feature: pod_metadata
        severity: warning
      exp_annotations:
        summary: 'node-1: GPU use cannot be attributed (pod_metadata is down)'
        description: Container series are missing or have no names. The exporter's log says why.
        runbook_url: docs/alerts.md#amdgpuattributionbroken
- interval: 1m
  name: AMDGPUAttributionBroken is quiet when the watch works
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="pod_metadata"}
    values: 1x16
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUAttributionBroken
    exp_alerts: []
- interval: 1m
  name: AMDGPUXgmiLinkDown fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="xgmi_link_down", action="reboot", state="unhealthy"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUXgmiLinkDown
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: xgmi_link_down
        state: unhealthy
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: XGMI link down'
        description: An XGMI link to another GPU is down. Either it worked earlier, or this board has fewer links up than others in its hive. If a reboot does not help, have the boards at both ends checked. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#xgmi_link_down
- interval: 1m
  name: AMDGPUMissing fires
  input_series:
  - series: amdgpu_node_health_finding{job="rocm-exporter", instance="node-1", reason="gpus_missing"}
    values: 1x6
  - series: amdgpu_health_acknowledged{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUMissing
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        reason: gpus_missing
        severity: critical
      exp_annotations:
        summary: 'node-1: has fewer GPUs than expected'
        description: The node has fewer GPUs on its PCI bus than `--expect-gpus`. This catches a GPU that was gone before the exporter started. Each die of an MI250X counts as a GPU, and so does a GPU that vfio-pci holds. Partitions do not count. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#gpus_missing
- interval: 1m
  name: AMDGPUMissing is quiet when the lost GPU is silenced
  input_series:
  - series: amdgpu_node_health_finding{job="rocm-exporter", instance="node-1", reason="gpus_missing"}
    values: 1x6
  - series: amdgpu_health_acknowledged{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost"}
    values: 1x6
  - series: amdgpu_up{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: '0x6'
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUMissing
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterStale fires
  input_series:
  - series: amdgpu_exporter_sample_interval_seconds{job="rocm-exporter", instance="node-1"}
    values: 5x6
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x6
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 2x6
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="cordoned", action="watch", state="unhealthy"}
    values: 1x6
  - series: amdgpu_health_acknowledged{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="unresponsive"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUExporterStale
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: critical
      exp_annotations:
        summary: 'node-1: none of its GPUs is being read'
        description: The exporter answers, but its samples fail. It withholds the old readings.
        runbook_url: docs/alerts.md#amdgpuexporterstale
- interval: 1m
  name: AMDGPUExporterStale is quiet when every GPU is known to hang
  input_series:
  - series: amdgpu_exporter_sample_interval_seconds{job="rocm-exporter", instance="node-1"}
    values: 5x6
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x6
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 2x6
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="cordoned", action="watch", state="unhealthy"}
    values: 1x6
  - series: amdgpu_health_acknowledged{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="unresponsive"}
    values: 1x6
  - series: amdgpu_health_acknowledged{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="unresponsive"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUExporterStale
    exp_alerts: []
- interval: 1m
  name: AMDGPULost fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: _x4 1x9
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x9
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", model="MI300X", serial="s23"}
    values: 1x9
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 0+60x3 stale
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+60x4 240x9
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", container_id="job_8"}
    values: 0+60x70
  alert_rule_test:
  - eval_time: 9m
    alertname: AMDGPULost
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: lost
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: gone from the PCI bus'
        description: 'The GPU has left the PCI bus, or did not come back after a reboot. If a power cycle does not bring it back, reseat it. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot. Serial: s05. Lately on it: lab/notebook, job_7.'
        runbook_url: docs/runbook.md#lost
- interval: 1m
  name: AMDGPULost fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1x3
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="lost", action="reboot"}
    values: 1x3
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", model="MI300X", serial="s05"}
    values: 1x3
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", model="MI300X", serial="s23"}
    values: 1x3
  - series: amdgpu_info{job="rocm-exporter", instance="node-1", gpu="0000:41:00.0", model="MI300X", serial="s41"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPULost
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        reason: lost
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPUs 0000:05:00.0 0000:23:00.0: gone from the PCI bus'
        description: 'The GPU has left the PCI bus, or did not come back after a reboot. If a power cycle does not bring it back, reseat it. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot. Serial: s05, s23.'
        runbook_url: docs/runbook.md#lost
- interval: 1m
  name: AMDGPURecurring fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="recurring", action="replace"}
    values: 1x2
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPURecurring
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: recurring
        severity: critical
        action: replace
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: keeps failing'
        description: This board keeps failing, and a reboot will not mend it. It has had an uncorrectable error, failed a reset or been lost on `recurring_faults` separate occasions, or it has had `recurring_resets` resets that are not blamed on an application. `rocm-exporter history` prints the record for the vendor. Drain the node, and have the board replaced.
        runbook_url: docs/runbook.md#recurring
- interval: 1m
  name: AMDGPURecurring is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="recurring", action="replace"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPURecurring
    exp_alerts: []
- interval: 1m
  name: AMDGPURecurring is quiet when it has bad_page_limit
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="recurring", action="replace"}
    values: 1x2
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="bad_page_limit", action="replace"}
    values: 1x2
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPURecurring
    exp_alerts: []
- interval: 1m
  name: AMDGPULost fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1x2
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPULost
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: lost
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: gone from the PCI bus'
        description: The GPU has left the PCI bus, or did not come back after a reboot. If a power cycle does not bring it back, reseat it. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#lost
- interval: 1m
  name: AMDGPULost is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPULost
    exp_alerts: []
- interval: 1m
  name: AMDGPULost is quiet when it has ecc_uncorrectable
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1x2
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot"}
    values: 1x2
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPULost
    exp_alerts: []
- interval: 1m
  name: AMDGPUUnbound fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="unbound", action="reboot"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUUnbound
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: unbound
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: no driver'
        description: An AMD GPU is on the PCI bus, but has no driver. `dmesg` says why amdgpu gave up on it. This is not reported in the first ten minutes after a boot, or in the two minutes that a working GPU is allowed for a driver reload. A GPU that vfio-pci holds is ignored. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#unbound
- interval: 1m
  name: AMDGPUUnbound is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="unbound", action="reboot"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUUnbound
    exp_alerts: []
- interval: 1m
  name: AMDGPUUnbound is quiet when it has bad_page_limit
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="unbound", action="reboot"}
    values: 1x6
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="bad_page_limit", action="replace"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUUnbound
    exp_alerts: []
- interval: 1m
  name: AMDGPUUnresponsive fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="unresponsive", action="reset"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUUnresponsive
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: unresponsive
        severity: critical
        action: reset
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: reads hang'
        description: The GPU does not answer. A read of its sensors or ECC counts has taken longer than `deadline`, or keeps killing the process that reads, as a crash in the driver does. Drain the GPU, or its whole XGMI hive, and run `amd-smi reset --gpureset --gpu 0000:05:00.0`.
        runbook_url: docs/runbook.md#unresponsive
- interval: 1m
  name: AMDGPUUnresponsive is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="unresponsive", action="reset"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUUnresponsive
    exp_alerts: []
- interval: 1m
  name: AMDGPUUnresponsive is quiet when its peer has reset_failed
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="unresponsive", action="reset"}
    values: 1x4
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="reset_failed", action="reboot"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUUnresponsive
    exp_alerts: []
- interval: 1m
  name: AMDGPUResetFailed fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="reset_failed", action="reboot"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUResetFailed
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: reset_failed
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: reset failed'
        description: The driver failed to reset, wake or start the GPU, or a reset has not ended after five minutes. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#reset_failed
- interval: 1m
  name: AMDGPUResetFailed is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="reset_failed", action="reboot"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUResetFailed
    exp_alerts: []
- interval: 1m
  name: AMDGPUResetFailed is quiet when it has recurring
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="reset_failed", action="reboot"}
    values: 1x3
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="recurring", action="replace"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUResetFailed
    exp_alerts: []
- interval: 1m
  name: AMDGPUResetFailed is quiet when its peer has bad_page_limit
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="reset_failed", action="reboot"}
    values: 1x3
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="bad_page_limit", action="replace"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUResetFailed
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccUncorrectable fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot"}
    values: 1x2
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPUEccUncorrectable
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: ecc_uncorrectable
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: uncorrectable ECC errors'
        description: The GPU has had more uncorrectable ECC errors than `uncorrectable_errors` allows. That includes corrupt data that it has already used (consumed poison), so results computed on it may be wrong. Most drivers tell of that only in the kernel log. Replace the board if this happens again. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#ecc_uncorrectable
- interval: 1m
  name: AMDGPUEccUncorrectable is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPUEccUncorrectable
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccUncorrectable is quiet when it has bad_page_limit
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot"}
    values: 1x2
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="bad_page_limit", action="replace"}
    values: 1x2
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPUEccUncorrectable
    exp_alerts: []
- interval: 1m
  name: AMDGPUBadPageLimit fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="bad_page_limit", action="replace"}
    values: 1x2
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPUBadPageLimit
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: bad_page_limit
        severity: critical
        action: replace
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: limit of bad pages reached'
        description: The driver says that the GPU has reached its limit of bad memory pages. Drain the node, and have the board replaced.
        runbook_url: docs/runbook.md#bad_page_limit
- interval: 1m
  name: AMDGPUBadPageLimit is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="bad_page_limit", action="replace"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPUBadPageLimit
    exp_alerts: []
- interval: 1m
  name: AMDGPUTemperatureCritical fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="temperature_critical", action="check_cooling"}
    values: 1x2
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPUTemperatureCritical
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: temperature_critical
        severity: critical
        action: check_cooling
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: about to power off from heat'
        description: A sensor is within 2 C of the limit at which the driver powers the node off. Check fans, airflow, coolant and inlet temperature.
        runbook_url: docs/runbook.md#temperature_critical
- interval: 1m
  name: AMDGPUTemperatureCritical is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="temperature_critical", action="check_cooling"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPUTemperatureCritical
    exp_alerts: []
- interval: 1m
  name: AMDGPUFirmwareFrozen fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="firmware_frozen", action="reset"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUFirmwareFrozen
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: firmware_frozen
        severity: critical
        action: reset
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: firmware frozen'
        description: The GPU's firmware has stopped updating its table of metrics, so the exporter withholds those figures. Drain the GPU, or its whole XGMI hive, and run `amd-smi reset --gpureset --gpu 0000:05:00.0`.
        runbook_url: docs/runbook.md#firmware_frozen
- interval: 1m
  name: AMDGPUFirmwareFrozen is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="firmware_frozen", action="reset"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUFirmwareFrozen
    exp_alerts: []
- interval: 1m
  name: AMDGPUFirmwareFrozen is quiet when its peer has unresponsive
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="firmware_frozen", action="reset"}
    values: 1x4
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="unresponsive", action="reset"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUFirmwareFrozen
    exp_alerts: []
- interval: 1m
  name: AMDGPUClockStuck fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="clock_stuck", action="reboot"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUClockStuck
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: clock_stuck
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: clock stuck far too low'
        description: An Instinct, or one of its XCCs, has been busy for `sustain_seconds` at less than half of the lowest clock that can be set, so its work barely moves. Neither heat nor the power cap explains it. If it comes back after a power cycle, have the board's firmware reinstalled, or the board replaced. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#clock_stuck
- interval: 1m
  name: AMDGPUClockStuck is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="clock_stuck", action="reboot"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUClockStuck
    exp_alerts: []
- interval: 1m
  name: AMDGPUClockStuck is quiet when it has lost
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="clock_stuck", action="reboot"}
    values: 1x3
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUClockStuck
    exp_alerts: []
- interval: 1m
  name: AMDGPUFirmwareUnresponsive fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="firmware_unresponsive", action="reset"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUFirmwareUnresponsive
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: firmware_unresponsive
        severity: warning
        action: reset
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: firmware does not answer'
        description: 'The GPU''s power management firmware does not answer: either every sensor fails, or the kernel log says so. Drain the GPU, or its whole XGMI hive, and run `amd-smi reset --gpureset --gpu 0000:05:00.0`.'
        runbook_url: docs/runbook.md#firmware_unresponsive
- interval: 1m
  name: AMDGPUFirmwareUnresponsive is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="firmware_unresponsive", action="reset"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUFirmwareUnresponsive
    exp_alerts: []
- interval: 1m
  name: AMDGPUFirmwareUnresponsive is quiet when its peer has firmware_frozen
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="firmware_unresponsive", action="reset"}
    values: 1x6
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="firmware_frozen", action="reset"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUFirmwareUnresponsive
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccDeferred fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_deferred", action="reboot"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUEccDeferred
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: ecc_deferred
        severity: warning
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: deferred ECC errors'
        description: The driver counts more deferred ECC errors than `deferred_errors` allows. That means that corrupt data was found in memory before anything used it. A reset does not clear the count. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#ecc_deferred
- interval: 1m
  name: AMDGPUEccDeferred is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_deferred", action="reboot"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUEccDeferred
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccDeferred is quiet when it has ecc_uncorrectable
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_deferred", action="reboot"}
    values: 1x3
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUEccDeferred
    exp_alerts: []
- interval: 1m
  name: AMDGPUHardwareError fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUHardwareError
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: hardware_error
        severity: warning
        action: watch
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: hardware error logged'
        description: The kernel logged an uncorrectable error. The exporter reads the ECC counts at once. Those, and any use of corrupt data, decide whether the GPU is unhealthy. Nothing to do now. Look into it if it comes back.
        runbook_url: docs/runbook.md#hardware_error
- interval: 1m
  name: AMDGPUHardwareError is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUHardwareError
    exp_alerts: []
- interval: 1m
  name: AMDGPUHardwareError is quiet when its peer has firmware_frozen
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch"}
    values: 1x4
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="firmware_frozen", action="reset"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUHardwareError
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccCorrectableRate fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_correctable_rate", action="watch"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUEccCorrectableRate
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: ecc_correctable_rate
        severity: warning
        action: watch
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: many correctable ECC errors'
        description: Correctable ECC errors are rising faster than `correctable_errors_per_hour`. No data was lost, but the memory may be failing. An old count that does not rise is not a fault. Nothing to do now. Look into it if it comes back.
        runbook_url: docs/runbook.md#ecc_correctable_rate
- interval: 1m
  name: AMDGPUEccCorrectableRate is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_correctable_rate", action="watch"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUEccCorrectableRate
    exp_alerts: []
- interval: 1m
  name: AMDGPUEccCorrectableRate is quiet when it has ecc_uncorrectable
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_correctable_rate", action="watch"}
    values: 1x16
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUEccCorrectableRate
    exp_alerts: []
- interval: 1m
  name: AMDGPUPagesPending fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pages_pending", action="reset"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPagesPending
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: pages_pending
        severity: warning
        action: reset
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: bad pages still in use'
        description: Some bad memory pages are still waiting to be taken out of use, or could not be. Drain the GPU, or its whole XGMI hive, and run `amd-smi reset --gpureset --gpu 0000:05:00.0`.
        runbook_url: docs/runbook.md#pages_pending
- interval: 1m
  name: AMDGPUPagesPending is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pages_pending", action="reset"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPagesPending
    exp_alerts: []
- interval: 1m
  name: AMDGPUPagesPending is quiet when it has ecc_uncorrectable
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pages_pending", action="reset"}
    values: 1x16
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPagesPending
    exp_alerts: []
- interval: 1m
  name: AMDGPUPagesRetired fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pages_retired", action="replace"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPagesRetired
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: pages_retired
        severity: warning
        action: replace
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: many bad pages'
        description: The GPU has more bad memory pages than `retired_pages` allows. Drain the node, and have the board replaced.
        runbook_url: docs/runbook.md#pages_retired
- interval: 1m
  name: AMDGPUPagesRetired is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pages_retired", action="replace"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPagesRetired
    exp_alerts: []
- interval: 1m
  name: AMDGPUPagesRetired is quiet when it has bad_page_limit
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pages_retired", action="replace"}
    values: 1x16
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="bad_page_limit", action="replace"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPagesRetired
    exp_alerts: []
- interval: 1m
  name: AMDGPUTemperatureHigh fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="temperature_high", action="check_cooling"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUTemperatureHigh
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: temperature_high
        severity: warning
        action: check_cooling
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: too hot'
        description: A sensor has reached the card's own critical temperature, or is within `temperature_margin_celsius` of it. An APU reports no such limit, so `apu_critical_celsius` is used for it. Check fans, airflow, coolant and inlet temperature.
        runbook_url: docs/runbook.md#temperature_high
- interval: 1m
  name: AMDGPUTemperatureHigh is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="temperature_high", action="check_cooling"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUTemperatureHigh
    exp_alerts: []
- interval: 1m
  name: AMDGPUTemperatureHigh is quiet when it has temperature_critical
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="temperature_high", action="check_cooling"}
    values: 1x6
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="temperature_critical", action="check_cooling"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUTemperatureHigh
    exp_alerts: []
- interval: 1m
  name: AMDGPUThermalThrottling fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="thermal_throttling", action="check_cooling"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUThermalThrottling
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: thermal_throttling
        severity: warning
        action: check_cooling
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: slowed by heat'
        description: Heat has slowed the GPU for more than `throttled_ratio` of the time, and this has lasted for `sustain_seconds`. On a GPU that does not measure that, such as an MI300 on Linux 6.12, it means that the kernel keeps logging throttling. Running at the power cap is not a fault. Check fans, airflow, coolant and inlet temperature.
        runbook_url: docs/runbook.md#thermal_throttling
- interval: 1m
  name: AMDGPUThermalThrottling is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="thermal_throttling", action="check_cooling"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUThermalThrottling
    exp_alerts: []
- interval: 1m
  name: AMDGPUThermalThrottling is quiet when it has temperature_critical
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="thermal_throttling", action="check_cooling"}
    values: 1x11
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="temperature_critical", action="check_cooling"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUThermalThrottling
    exp_alerts: []
- interval: 1m
  name: AMDGPUPcieWidth fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_width", action="reboot"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUPcieWidth
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: pcie_width
        severity: warning
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: PCIe lanes lost'
        description: The PCIe link is using fewer lanes than both the card and its slot have. A Radeon drops lanes to save power, so it is judged only under load. The link's speed is never judged. If a reboot does not help, reseat the card. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#pcie_width
- interval: 1m
  name: AMDGPUPcieWidth is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_width", action="reboot"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUPcieWidth
    exp_alerts: []
- interval: 1m
  name: AMDGPUPcieWidth is quiet when it has lost
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_width", action="reboot"}
    values: 1x11
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUPcieWidth
    exp_alerts: []
- interval: 1m
  name: AMDGPUPcieError fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_error", action="watch"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUPcieError
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: pcie_error
        severity: warning
        action: watch
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: uncorrected PCIe error'
        description: The kernel logged or counted a new PCIe error that the link could not correct, at the GPU, its bridges or its slot. The kernel may have reset the GPU to recover. If the error comes back, reseat the card. Nothing to do now. Look into it if it comes back.
        runbook_url: docs/runbook.md#pcie_error
- interval: 1m
  name: AMDGPUPcieError is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_error", action="watch"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUPcieError
    exp_alerts: []
- interval: 1m
  name: AMDGPUPcieError is quiet when its peer has firmware_frozen
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_error", action="watch"}
    values: 1x4
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="firmware_frozen", action="reset"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUPcieError
    exp_alerts: []
- interval: 1m
  name: AMDGPUPcieReplays fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_replays", action="watch"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPcieReplays
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: pcie_replays
        severity: warning
        action: watch
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: many PCIe replays'
        description: The PCIe link has to send packets again more often than `pcie_replays_per_hour` allows. A bad riser or cable can cause this. Nothing to do now. Look into it if it comes back.
        runbook_url: docs/runbook.md#pcie_replays
- interval: 1m
  name: AMDGPUPcieReplays is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_replays", action="watch"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPcieReplays
    exp_alerts: []
- interval: 1m
  name: AMDGPUPcieReplays is quiet when it has lost
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_replays", action="watch"}
    values: 1x16
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPcieReplays
    exp_alerts: []
- interval: 1m
  name: AMDGPUXgmiLinkDown fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="xgmi_link_down", action="reboot"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUXgmiLinkDown
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: xgmi_link_down
        severity: warning
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: XGMI link down'
        description: An XGMI link to another GPU is down. Either it worked earlier, or this board has fewer links up than others in its hive. If a reboot does not help, have the boards at both ends checked. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#xgmi_link_down
- interval: 1m
  name: AMDGPUXgmiLinkDown is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="xgmi_link_down", action="reboot"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUXgmiLinkDown
    exp_alerts: []
- interval: 1m
  name: AMDGPUXgmiLinkDown is quiet when its peer has unbound
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="xgmi_link_down", action="reboot"}
    values: 1x6
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="unbound", action="reboot"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUXgmiLinkDown
    exp_alerts: []
- interval: 1m
  name: AMDGPUReset fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="reset", action="watch"}
    values: 1x7
  alert_rule_test:
  - eval_time: 7m
    alertname: AMDGPUReset
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: reset
        severity: warning
        action: watch
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: reset by the driver'
        description: The driver reset the GPU, which ended the work on it. Nothing to do now. Look into it if it comes back.
        runbook_url: docs/runbook.md#reset
- interval: 1m
  name: AMDGPUReset is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="reset", action="watch"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 7m
    alertname: AMDGPUReset
    exp_alerts: []
- interval: 1m
  name: AMDGPUReset is quiet when it has hardware_error
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="reset", action="watch"}
    values: 1x7
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="hardware_error", action="watch"}
    values: 1x7
  alert_rule_test:
  - eval_time: 7m
    alertname: AMDGPUReset
    exp_alerts: []
- interval: 1m
  name: AMDGPUReset is quiet when its peer has firmware_frozen
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="reset", action="watch"}
    values: 1x7
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="firmware_frozen", action="reset"}
    values: 1x7
  alert_rule_test:
  - eval_time: 7m
    alertname: AMDGPUReset
    exp_alerts: []
- interval: 1m
  name: AMDGPURingTimeout fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ring_timeout", action="check_application"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPURingTimeout
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: ring_timeout
        severity: warning
        action: check_application
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: a job timed out'
        description: Work on one of the GPU's rings, which are its command queues, did not finish in time. Find the workload that was running; the hardware is probably sound.
        runbook_url: docs/runbook.md#ring_timeout
- interval: 1m
  name: AMDGPURingTimeout is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ring_timeout", action="check_application"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPURingTimeout
    exp_alerts: []
- interval: 1m
  name: AMDGPURingTimeout is quiet when its peer has hardware_error
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ring_timeout", action="check_application"}
    values: 1x4
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="hardware_error", action="watch"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPURingTimeout
    exp_alerts: []
- interval: 1m
  name: AMDGPUQueueHang fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="queue_hang", action="check_application"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUQueueHang
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: queue_hang
        severity: warning
        action: check_application
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: a queue hung'
        description: The driver could not stop a queue of work, or the GPU's scheduler did not answer. Find the workload that was running; the hardware is probably sound.
        runbook_url: docs/runbook.md#queue_hang
- interval: 1m
  name: AMDGPUQueueHang is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="queue_hang", action="check_application"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUQueueHang
    exp_alerts: []
- interval: 1m
  name: AMDGPUQueueHang is quiet when it has ring_timeout
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="queue_hang", action="check_application"}
    values: 1x4
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ring_timeout", action="check_application"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUQueueHang
    exp_alerts: []
- interval: 1m
  name: AMDGPUQueueHang is quiet when its peer has hardware_error
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="queue_hang", action="check_application"}
    values: 1x4
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="hardware_error", action="watch"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUQueueHang
    exp_alerts: []
- interval: 1m
  name: AMDGPUNoData fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="no_data", action="watch"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUNoData
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: no_data
        severity: warning
        action: watch
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: cannot be read'
        description: The GPU could not be read, and no other finding explains why. Nothing to do now. Look into it if it comes back.
        runbook_url: docs/runbook.md#no_data
- interval: 1m
  name: AMDGPUNoData is quiet when it passes at once
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="no_data", action="watch"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUNoData
    exp_alerts: []
- interval: 1m
  name: AMDGPUNoData is quiet when its peer has firmware_frozen
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="no_data", action="watch"}
    values: 1x11
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="firmware_frozen", action="reset"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUNoData
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicDown fires
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUNicDown
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        nic: mlx5_0
        port: '1'
        reason: nic_down
        state: degraded
        severity: warning
        action: check_link
      exp_annotations:
        summary: 'node-1, NIC mlx5_0 port 1: link down'
        description: A port of an RDMA NIC has worked, in this boot or an earlier one, and has now been down for `sustain_seconds`. Jobs that span nodes fail or slow down. If its state is INIT, the link is there, so check the subnet manager. If the NIC has left the PCI bus, reseat it. If no driver has started it, `dmesg` says why. Check the NIC's cable, its transceivers and its port on the switch.
        runbook_url: docs/runbook.md#nic_down
- interval: 1m
  name: AMDGPUNicDown is quiet when it passes at once
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1 stale
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUNicDown
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicDown fires
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_down", state="unhealthy", action="check_link"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUNicDown
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        nic: mlx5_0
        port: '1'
        reason: nic_down
        state: unhealthy
        severity: critical
        action: check_link
      exp_annotations:
        summary: 'node-1, NIC mlx5_0 port 1: link down'
        description: A port of an RDMA NIC has worked, in this boot or an earlier one, and has now been down for `sustain_seconds`. Jobs that span nodes fail or slow down. If its state is INIT, the link is there, so check the subnet manager. If the NIC has left the PCI bus, reseat it. If no driver has started it, `dmesg` says why. Check the NIC's cable, its transceivers and its port on the switch.
        runbook_url: docs/runbook.md#nic_down
- interval: 1m
  name: AMDGPUNicFlapping fires
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x3
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUNicFlapping
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        nic: mlx5_0
        port: '1'
        reason: nic_flapping
        state: degraded
        severity: warning
        action: check_link
      exp_annotations:
        summary: 'node-1, NIC mlx5_0 port 1: link keeps dropping'
        description: A port of an RDMA NIC has lost its link more often than `nic_flaps_per_hour` allows. Each loss can stall or end a job that spans nodes. Check the NIC's cable, its transceivers and its port on the switch.
        runbook_url: docs/runbook.md#nic_flapping
- interval: 1m
  name: AMDGPUNicFlapping is quiet when it passes at once
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1 stale
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUNicFlapping
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicFlapping is quiet when it has nic_down
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x3
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x3
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUNicFlapping
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicFlapping fires
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_flapping", state="unhealthy", action="check_link"}
    values: 1x3
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUNicFlapping
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        nic: mlx5_0
        port: '1'
        reason: nic_flapping
        state: unhealthy
        severity: critical
        action: check_link
      exp_annotations:
        summary: 'node-1, NIC mlx5_0 port 1: link keeps dropping'
        description: A port of an RDMA NIC has lost its link more often than `nic_flaps_per_hour` allows. Each loss can stall or end a job that spans nodes. Check the NIC's cable, its transceivers and its port on the switch.
        runbook_url: docs/runbook.md#nic_flapping
- interval: 1m
  name: AMDGPUNicSlow fires
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_slow", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUNicSlow
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        nic: mlx5_0
        port: '1'
        reason: nic_slow
        state: degraded
        severity: warning
        action: check_link
      exp_annotations:
        summary: 'node-1, NIC mlx5_0 port 1: slower than its like'
        description: A port of an RDMA NIC runs at a lower speed than the node's other cards of its model. A collective call goes at the pace of its slowest link. Check the NIC's cable, its transceivers and its port on the switch.
        runbook_url: docs/runbook.md#nic_slow
- interval: 1m
  name: AMDGPUNicSlow is quiet when it passes at once
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_slow", state="degraded", action="check_link"}
    values: 1 stale
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUNicSlow
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicSlow is quiet when it has nic_down
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_slow", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUNicSlow
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicSlow is quiet when it has nic_flapping
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_slow", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUNicSlow
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicSlow fires
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_slow", state="unhealthy", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x11
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUNicSlow
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        nic: mlx5_0
        port: '1'
        reason: nic_slow
        state: unhealthy
        severity: critical
        action: check_link
      exp_annotations:
        summary: 'node-1, NIC mlx5_0 port 1: slower than its like'
        description: A port of an RDMA NIC runs at a lower speed than the node's other cards of its model. A collective call goes at the pace of its slowest link. Check the NIC's cable, its transceivers and its port on the switch.
        runbook_url: docs/runbook.md#nic_slow
- interval: 1m
  name: AMDGPUNicErrors fires
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_errors", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUNicErrors
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        nic: mlx5_0
        port: '1'
        reason: nic_errors
        state: degraded
        severity: warning
        action: check_link
      exp_annotations:
        summary: 'node-1, NIC mlx5_0 port 1: many link errors'
        description: A port of an RDMA NIC gets damaged data more often than `nic_errors_per_hour` allows, or has counted a new burst of errors. An old count that does not rise is not a fault. Check the NIC's cable, its transceivers and its port on the switch.
        runbook_url: docs/runbook.md#nic_errors
- interval: 1m
  name: AMDGPUNicErrors is quiet when it passes at once
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_errors", state="degraded", action="check_link"}
    values: 1 stale
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUNicErrors
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicErrors is quiet when it has nic_down
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_errors", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUNicErrors
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicErrors is quiet when it has nic_flapping
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_errors", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUNicErrors
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicErrors fires
  input_series:
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_0", port="1", reason="nic_errors", state="unhealthy", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_down", state="degraded", action="check_link"}
    values: 1x16
  - series: amdgpu_nic_health_finding{job="rocm-exporter", instance="node-1", nic="mlx5_1", port="1", reason="nic_flapping", state="degraded", action="check_link"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUNicErrors
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        nic: mlx5_0
        port: '1'
        reason: nic_errors
        state: unhealthy
        severity: critical
        action: check_link
      exp_annotations:
        summary: 'node-1, NIC mlx5_0 port 1: many link errors'
        description: A port of an RDMA NIC gets damaged data more often than `nic_errors_per_hour` allows, or has counted a new burst of errors. An old count that does not rise is not a fault. Check the NIC's cable, its transceivers and its port on the switch.
        runbook_url: docs/runbook.md#nic_errors
- interval: 1m
  name: AMDGPUUnresponsive fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="unresponsive", action="reset"}
    values: 1x4
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="unresponsive", action="reset"}
    values: 1x4
  alert_rule_test:
  - eval_time: 4m
    alertname: AMDGPUUnresponsive
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        reason: unresponsive
        severity: critical
        action: reset
      exp_annotations:
        summary: 'node-1, GPUs 0000:05:00.0 0000:23:00.0: reads hang'
        description: The GPU does not answer. A read of its sensors or ECC counts has taken longer than `deadline`, or keeps killing the process that reads, as a crash in the driver does. Drain the GPU, or its whole XGMI hive, and run `amd-smi reset --gpureset --gpu ADDRESS`.
        runbook_url: docs/runbook.md#unresponsive
- interval: 1m
  name: AMDGPUTemperatureCritical fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="temperature_critical", action="check_cooling"}
    values: 1x2
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="ecc_uncorrectable", action="reboot"}
    values: 1x2
  alert_rule_test:
  - eval_time: 2m
    alertname: AMDGPUTemperatureCritical
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: temperature_critical
        severity: critical
        action: check_cooling
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: about to power off from heat'
        description: A sensor is within 2 C of the limit at which the driver powers the node off. Check fans, airflow, coolant and inlet temperature.
        runbook_url: docs/runbook.md#temperature_critical
- interval: 1m
  name: AMDGPUPcieReplays fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_replays", action="watch"}
    values: 1x9 stale
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pcie_replays", action="replace"}
    values: _x10 1x9
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="pages_retired", action="replace"}
    values: _x10 1x9
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUPcieReplays
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: pcie_replays
        severity: warning
        action: watch
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: many PCIe replays'
        description: 'The PCIe link has to send packets again more often than `pcie_replays_per_hour` allows. A bad riser or cable can cause this. Another of its findings calls for more: `replace`. See the actions in the runbook.'
        runbook_url: docs/runbook.md#pcie_replays
- interval: 1m
  name: AMDGPUResetFailed fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="reset_failed", action="replace"}
    values: 1x3
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:23:00.0", reason="reset_failed", action="reboot"}
    values: 1x3
  alert_rule_test:
  - eval_time: 3m
    alertname: AMDGPUResetFailed
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        reason: reset_failed
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPUs 0000:05:00.0 0000:23:00.0: reset failed'
        description: 'The driver failed to reset, wake or start the GPU, or a reset has not ended after five minutes. Another of its findings calls for more: `replace`. See the actions in the runbook.'
        runbook_url: docs/runbook.md#reset_failed
- interval: 1m
  name: AMDGPULost fires
  input_series:
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1x5 stale _ 1x9
  alert_rule_test:
  - eval_time: 7m
    alertname: AMDGPULost
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        reason: lost
        severity: critical
        action: reboot
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: gone from the PCI bus'
        description: The GPU has left the PCI bus, or did not come back after a reboot. If a power cycle does not bring it back, reseat it. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#lost
- interval: 1m
  name: AMDGPUMissing fires
  input_series:
  - series: amdgpu_node_health_finding{job="rocm-exporter", instance="node-1", reason="gpus_missing"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUMissing
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        reason: gpus_missing
        severity: critical
      exp_annotations:
        summary: 'node-1: has fewer GPUs than expected'
        description: The node has fewer GPUs on its PCI bus than `--expect-gpus`. This catches a GPU that was gone before the exporter started. Each die of an MI250X counts as a GPU, and so does a GPU that vfio-pci holds. Partitions do not count. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
        runbook_url: docs/runbook.md#gpus_missing
- interval: 1m
  name: AMDGPUMissing is quiet when the lost GPU has the alert
  input_series:
  - series: amdgpu_node_health_finding{job="rocm-exporter", instance="node-1", reason="gpus_missing"}
    values: 1x6
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUMissing
    exp_alerts: []
- interval: 1m
  name: AMDGPUDisappeared fires
  input_series:
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale _x3 7x30
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUDisappeared
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: warning
      exp_annotations:
        summary: 'node-1: 1 fewer GPUs than earlier'
        description: The node has come back with fewer GPUs than it had in the last six hours.
        runbook_url: docs/alerts.md#amdgpudisappeared
- interval: 1m
  name: AMDGPUDisappeared is quiet when all come back
  input_series:
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale _x3 0 8x30
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUDisappeared
    exp_alerts: []
- interval: 1m
  name: AMDGPUDisappeared is quiet when AMDGPUMissing says so
  input_series:
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale _x3 7x30
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x30
  - series: amdgpu_node_health_finding{job="rocm-exporter", instance="node-1", reason="gpus_missing"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUDisappeared
    exp_alerts: []
- interval: 1m
  name: AMDGPUDisappeared is quiet when its loss is acknowledged
  input_series:
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale _x3 7x30
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x30
  - series: amdgpu_health_acknowledged{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost"}
    values: 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: AMDGPUDisappeared
    exp_alerts: []
- interval: 1m
  name: AMDGPUMemoryNearlyFull fires
  input_series:
  - series: amdgpu_memory_used_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 97x16
  - series: amdgpu_memory_size_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 100x16
  - series: amdgpu_container_memory_used_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 90x16
  - series: amdgpu_container_memory_used_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 7x16
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 0+30x20
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+30x20
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUMemoryNearlyFull
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        severity: info
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: VRAM is 97% full, and its largest user is lab/notebook'
        description: 'The next allocation may fail. Lately on it: lab/notebook, job_7.'
        runbook_url: docs/alerts.md#amdgpumemorynearlyfull
- interval: 1m
  name: AMDGPUMemoryNearlyFull is quiet when a server reserves 90%
  input_series:
  - series: amdgpu_memory_used_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 90x16
  - series: amdgpu_memory_size_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 100x16
  - series: amdgpu_container_memory_used_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 90x16
  - series: amdgpu_container_memory_used_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 7x16
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 0+30x20
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", container_id="job_7"}
    values: 0+30x20
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUMemoryNearlyFull
    exp_alerts: []
- interval: 1m
  name: AMDGPUMemoryNearlyFull fires
  input_series:
  - series: amdgpu_partition_memory_used_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", partition="3"}
    values: 98x16
  - series: amdgpu_partition_memory_size_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", partition="3"}
    values: 100x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUMemoryNearlyFull
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        partition: '3'
        severity: info
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0 partition 3: VRAM is 98% full'
        description: The next allocation may fail.
        runbook_url: docs/alerts.md#amdgpumemorynearlyfull
- interval: 1m
  name: AMDGPUMemoryNearlyFull is quiet when a server reserves 90% of it
  input_series:
  - series: amdgpu_partition_memory_used_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", partition="3"}
    values: 90x16
  - series: amdgpu_partition_memory_size_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", partition="3"}
    values: 100x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUMemoryNearlyFull
    exp_alerts: []
- interval: 1m
  name: AMDGPUHeldButIdle fires
  input_series:
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 0+60x70
  - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 5x65
  alert_rule_test:
  - eval_time: 65m
    alertname: AMDGPUHeldButIdle
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        namespace: lab
        pod: notebook
        severity: info
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: held by lab/notebook and idle'
        description: The GPU has been busy for less than 1% of the time for an hour.
        runbook_url: docs/alerts.md#amdgpuheldbutidle
- interval: 1m
  name: AMDGPUHeldButIdle is quiet when it works a little
  input_series:
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 0+60x70
  - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+2x70
  alert_rule_test:
  - eval_time: 65m
    alertname: AMDGPUHeldButIdle
    exp_alerts: []
- interval: 1m
  name: AMDGPUHeldButIdle is quiet when it worked once
  input_series:
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 0+60x70
  - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0x30 20x40
  alert_rule_test:
  - eval_time: 65m
    alertname: AMDGPUHeldButIdle
    exp_alerts: []
- interval: 1m
  name: AMDGPUHeldButIdle is quiet when it cannot be read
  input_series:
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 0+60x70
  - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: _
  alert_rule_test:
  - eval_time: 65m
    alertname: AMDGPUHeldButIdle
    exp_alerts: []
- interval: 1m
  name: AMDGPUHeldButIdle is quiet when its holder has gone
  input_series:
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", namespace="lab", pod="notebook"}
    values: 0+60x55 3300x15
  - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 5x65
  alert_rule_test:
  - eval_time: 65m
    alertname: AMDGPUHeldButIdle
    exp_alerts: []
- interval: 1m
  name: AMDGPUHeldButIdle fires
  input_series:
  - series: amdgpu_container_held_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", partition="3", container_id="job_7"}
    values: 0+60x70
  - series: amdgpu_container_memory_used_bytes{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", partition="3", container_id="host"}
    values: 1e9x65
  - series: amdgpu_partition_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", partition="3"}
    values: 5x65
  - series: amdgpu_busy_seconds_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+50x70
  alert_rule_test:
  - eval_time: 65m
    alertname: AMDGPUHeldButIdle
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        partition: '3'
        container_id: job_7
        severity: info
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0 partition 3: held by job_7 and idle'
        description: The GPU has been busy for less than 1% of the time for an hour.
        runbook_url: docs/alerts.md#amdgpuheldbutidle
- interval: 1m
  name: AMDGPULoadUnattributed fires
  input_series:
  - series: amdgpu_unattributed_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+36000x30
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x20
  alert_rule_test:
  - eval_time: 20m
    alertname: AMDGPULoadUnattributed
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        gpu: '0000:05:00.0'
        severity: warning
      exp_annotations:
        summary: 'node-1, GPU 0000:05:00.0: at work, for nobody that the exporter can see'
        description: Over half of the GPU's power cap goes to no container, so bills will be too low.
        runbook_url: docs/alerts.md#amdgpuloadunattributed
- interval: 1m
  name: AMDGPULoadUnattributed is quiet when it draws idle power
  input_series:
  - series: amdgpu_unattributed_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+8400x30
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x20
  alert_rule_test:
  - eval_time: 20m
    alertname: AMDGPULoadUnattributed
    exp_alerts: []
- interval: 1m
  name: AMDGPULoadUnattributed is quiet when the cause is known
  input_series:
  - series: amdgpu_unattributed_energy_joules_total{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 0+36000x30
  - series: amdgpu_power_cap_watts{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0"}
    values: 750x20
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="processes"}
    values: '0x20'
  alert_rule_test:
  - eval_time: 20m
    alertname: AMDGPULoadUnattributed
    exp_alerts: []
- interval: 1m
  name: AMDGPUTenantLabelsLost fires
  input_series:
  - series: amdgpu_container_info{job="rocm-exporter", instance="node-1", namespace="rocm-exporter", exported_namespace="lab"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUTenantLabelsLost
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: warning
      exp_annotations:
        summary: 'node-1: its pods'' GPU use is booked to the wrong namespace'
        description: Prometheus has replaced the tenants' labels with the exporter's, so bills are wrong.
        runbook_url: docs/alerts.md#amdgputenantlabelslost
- interval: 1m
  name: AMDGPUTenantLabelsLost is quiet when they are honoured
  input_series:
  - series: amdgpu_container_info{job="rocm-exporter", instance="node-1", namespace="rocm-exporter", exported_namespace="lab"}
    values: _
  - series: amdgpu_container_info{job="rocm-exporter", instance="node-1", namespace="lab"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUTenantLabelsLost
    exp_alerts: []
- interval: 1m
  name: AMDGPUAttributionBroken fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="processes"}
    values: '0x16'
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="drm_clients"}
    values: '0x16'
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUAttributionBroken
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        feature: processes
        severity: warning
      exp_annotations:
        summary: 'node-1: GPU use cannot be attributed (processes is down)'
        description: Container series are missing or have no names. The exporter's log says why.
        runbook_url: docs/alerts.md#amdgpuattributionbroken
- interval: 1m
  name: AMDGPUAttributionBroken is quiet when it is only unprivileged
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="processes"}
    values: 1x16
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="drm_clients"}
    values: '0x16'
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUAttributionBroken
    exp_alerts: []
- interval: 1m
  name: AMDGPUAttributionBroken is quiet when it has no GPU
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="processes"}
    values: '0x16'
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="drm_clients"}
    values: '0x16'
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: '0x16'
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUAttributionBroken
    exp_alerts: []
- interval: 1m
  name: AMDGPUAttributionBroken is quiet when the kubelet names a lost GPU
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="processes"}
    values: '0x16'
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="drm_clients"}
    values: '0x16'
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x16
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", gpu="0000:05:00.0", reason="lost", action="reboot"}
    values: 1x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUAttributionBroken
    exp_alerts: []
- interval: 1m
  name: AMDGPUKernelLogUnread fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="kernel_log"}
    values: '0x16'
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUKernelLogUnread
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        feature: kernel_log
        severity: warning
      exp_annotations:
        summary: 'node-1: the kernel log cannot be read'
        description: Resets, ring timeouts and queue hangs of the node's GPUs go unseen.
        runbook_url: docs/alerts.md#amdgpukernellogunread
- interval: 1m
  name: AMDGPUKernelLogUnread is quiet when it is read
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="kernel_log"}
    values: 1x16
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUKernelLogUnread
    exp_alerts: []
- interval: 1m
  name: AMDGPUNicUnread fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="nics"}
    values: '0x16'
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUNicUnread
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        feature: nics
        severity: warning
      exp_annotations:
        summary: 'node-1: a NIC cannot be read'
        description: Its firmware may be stuck, and its faults go unseen. The exporter's log names it.
        runbook_url: docs/alerts.md#amdgpunicunread
- interval: 1m
  name: AMDGPUNicUnread is quiet when its driver is reloaded
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="nics"}
    values: 0x3 1x15
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUNicUnread
    exp_alerts: []
- interval: 1m
  name: AMDGPUHistoryNotKept fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="store"}
    values: '0x16'
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUHistoryNotKept
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        feature: store
        severity: warning
      exp_annotations:
        summary: 'node-1: the store does not work'
        description: A restart would forget the faults of the node's GPUs. The exporter's log says why.
        runbook_url: docs/alerts.md#amdgpuhistorynotkept
- interval: 1m
  name: AMDGPUHistoryNotKept is quiet when it works
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="store"}
    values: 1x16
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x16
  alert_rule_test:
  - eval_time: 16m
    alertname: AMDGPUHistoryNotKept
    exp_alerts: []
- interval: 1m
  name: AMDGPURecordsLost fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="store_records"}
    values: '0x6'
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPURecordsLost
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        feature: store_records
        severity: warning
      exp_annotations:
        summary: 'node-1: the store was damaged, or has lost records'
        description: Bills or faults may be missing. `rocm-exporter history` says which.
        runbook_url: docs/alerts.md#amdgpurecordslost
- interval: 1m
  name: AMDGPURecordsLost is quiet when someone has seen it
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="store_records"}
    values: 0x3 stale
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPURecordsLost
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterWorkerFailing fires
  input_series:
  - series: amdgpu_exporter_errors_total{job="rocm-exporter", instance="node-1", kind="worker_crash"}
    values: 0+1x30
  - series: amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter", instance="node-1"}
    values: 0+60x30
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterWorkerFailing
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: warning
      exp_annotations:
        summary: 'node-1: the process that reads the GPUs keeps failing'
        description: It hung, crashed or was killed more than three times in 15 minutes.
        runbook_url: docs/alerts.md#amdgpuexporterworkerfailing
- interval: 1m
  name: AMDGPUExporterWorkerFailing is quiet when it failed once
  input_series:
  - series: amdgpu_exporter_errors_total{job="rocm-exporter", instance="node-1", kind="worker_crash"}
    values: 0x5 1x30
  - series: amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter", instance="node-1"}
    values: 0+60x30
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterWorkerFailing
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterWorkerFailing is quiet when a sick GPU is to blame
  input_series:
  - series: amdgpu_exporter_errors_total{job="rocm-exporter", instance="node-1", kind="worker_crash"}
    values: 0+1x30
  - series: amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter", instance="node-1"}
    values: 0+60x30
  - series: amdgpu_health_finding{job="rocm-exporter", instance="node-1", state="unhealthy"}
    values: 1x25
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterWorkerFailing
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterWorkerFailing is quiet when the errors are no worker's
  input_series:
  - series: amdgpu_exporter_errors_total{job="rocm-exporter", instance="node-1", kind="worker_crash"}
    values: '0x25'
  - series: amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter", instance="node-1"}
    values: 0+60x30
  - series: amdgpu_exporter_errors_total{job="rocm-exporter", instance="node-1", kind="rule_error"}
    values: 1+1x30
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterWorkerFailing
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterOwnErrors fires
  input_series:
  - series: amdgpu_exporter_errors_total{job="rocm-exporter", instance="node-1", kind="rule_error"}
    values: 1+1x30
  - series: amdgpu_exporter_errors_total{job="rocm-exporter", instance="node-1", kind="worker_crash"}
    values: 0+1x30
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterOwnErrors
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        kind: rule_error
        severity: warning
      exp_annotations:
        summary: 'node-1: a part of the exporter keeps failing (rule_error)'
        description: A health rule, a figure or an output is missing. The exporter's log has the error.
        runbook_url: docs/alerts.md#amdgpuexporterownerrors
- interval: 1m
  name: AMDGPUExporterOwnErrors is quiet when it failed once
  input_series:
  - series: amdgpu_exporter_errors_total{job="rocm-exporter", instance="node-1", kind="rule_error"}
    values: 1x25
  - series: amdgpu_exporter_errors_total{job="rocm-exporter", instance="node-1", kind="worker_crash"}
    values: 0+1x30
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterOwnErrors
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterStale fires
  input_series:
  - series: amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter", instance="node-1"}
    values: 0+60x5 300x20
  - series: amdgpu_exporter_sample_interval_seconds{job="rocm-exporter", instance="node-1"}
    values: 5x15
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x15
  alert_rule_test:
  - eval_time: 15m
    alertname: AMDGPUExporterStale
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: critical
      exp_annotations:
        summary: 'node-1: none of its GPUs is being read'
        description: The exporter answers, but its samples fail. It withholds the old readings.
        runbook_url: docs/alerts.md#amdgpuexporterstale
- interval: 1m
  name: AMDGPUExporterStale is quiet when its clock is slow
  input_series:
  - series: amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter", instance="node-1"}
    values: -900+60x30
  - series: amdgpu_exporter_sample_interval_seconds{job="rocm-exporter", instance="node-1"}
    values: 5x15
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x15
  alert_rule_test:
  - eval_time: 15m
    alertname: AMDGPUExporterStale
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterStale is quiet when it samples seldom
  input_series:
  - series: amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter", instance="node-1"}
    values: 0+60x5 300x20
  - series: amdgpu_exporter_sample_interval_seconds{job="rocm-exporter", instance="node-1"}
    values: 600x15
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x15
  alert_rule_test:
  - eval_time: 15m
    alertname: AMDGPUExporterStale
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterStale fires
  input_series:
  - series: amdgpu_exporter_sample_interval_seconds{job="rocm-exporter", instance="node-1"}
    values: 5x6
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUExporterStale
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: critical
      exp_annotations:
        summary: 'node-1: none of its GPUs is being read'
        description: The exporter answers, but its samples fail. It withholds the old readings.
        runbook_url: docs/alerts.md#amdgpuexporterstale
- interval: 1m
  name: AMDGPUExporterDown fires
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: '0x6'
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUExporterDown
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: warning
      exp_annotations:
        summary: 'node-1: the exporter does not answer, so its GPUs are not watched'
        description: Prometheus cannot scrape it. Its page of targets says why.
        runbook_url: docs/alerts.md#amdgpuexporterdown
- interval: 1m
  name: AMDGPUExporterDown is quiet when it restarts
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1 0 0 1x9
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x6
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUExporterDown
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterDown is quiet when all are down
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: '0x6'
  - series: up{job="rocm-exporter", instance="node-2"}
    values: '0x6'
  alert_rule_test:
  - eval_time: 6m
    alertname: AMDGPUExporterDown
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterGone fires
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x25
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterGone
    exp_alerts:
    - exp_labels:
        job: rocm-exporter
        instance: node-1
        severity: info
      exp_annotations:
        summary: 'node-1: had GPUs, and is no longer scraped'
        description: The node was removed, or its exporter no longer runs there.
        runbook_url: docs/alerts.md#amdgpuexportergone
- interval: 1m
  name: AMDGPUExporterGone is quiet when it is still a target
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: '0x25'
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x25
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterGone
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterGone is quiet when it only ever pushed
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: _
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 8x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x25
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterGone
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterGone is quiet when it had no GPU
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: 1x5 stale
  - series: amdgpu_exporter_gpus{job="rocm-exporter", instance="node-1"}
    values: 0x5 stale
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x25
  alert_rule_test:
  - eval_time: 25m
    alertname: AMDGPUExporterGone
    exp_alerts: []
- interval: 1m
  name: AMDGPUExporterAbsent fires
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: '0x11'
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUExporterAbsent
    exp_alerts:
    - exp_labels:
        severity: critical
      exp_annotations:
        summary: No GPU of any node is watched
        description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
        runbook_url: docs/alerts.md#amdgpuexporterabsent
- interval: 1m
  name: AMDGPUExporterAbsent is quiet when one answers
  input_series:
  - series: up{job="rocm-exporter", instance="node-1"}
    values: '0x11'
  - series: up{job="rocm-exporter", instance="node-2"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUExporterAbsent
    exp_alerts: []
- interval: 1m
  name: AMDGPUFleetServiceDown fires
  input_series:
  - series: up{job="rocm-exporter-fleet", instance="replica-1"}
    values: '0x11'
  - series: up{job="rocm-exporter-fleet", instance="replica-2"}
    values: 1x11
  - series: amdgpu_fleet_database_up{job="rocm-exporter-fleet", instance="replica-2"}
    values: '0x11'
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUFleetServiceDown
    exp_alerts:
    - exp_labels:
        severity: warning
      exp_annotations:
        summary: The fleet service or its database does not answer
        description: Nobody can read the fleet's bills. Nodes keep their records until it is back.
        runbook_url: docs/alerts.md#amdgpufleetservicedown
- interval: 1m
  name: AMDGPUFleetServiceDown is quiet when one replica works
  input_series:
  - series: up{job="rocm-exporter-fleet", instance="replica-1"}
    values: '0x11'
  - series: up{job="rocm-exporter-fleet", instance="replica-2"}
    values: 1x11
  - series: amdgpu_fleet_database_up{job="rocm-exporter-fleet", instance="replica-2"}
    values: 1x11
  alert_rule_test:
  - eval_time: 11m
    alertname: AMDGPUFleetServiceDown
    exp_alerts: []
- interval: 1m
  name: AMDGPUFleetRecordsWaiting fires
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="fleet"}
    values: '0x31'
  alert_rule_test:
  - eval_time: 31m
    alertname: AMDGPUFleetRecordsWaiting
    exp_alerts:
    - exp_labels:
        severity: warning
      exp_annotations:
        summary: 'Nodes that cannot send to the fleet service: 1'
        description: If one is removed now, its use goes unbilled. The exporter's log says why.
        runbook_url: docs/alerts.md#amdgpufleetrecordswaiting
- interval: 1m
  name: AMDGPUFleetRecordsWaiting is quiet when it is back soon
  input_series:
  - series: amdgpu_exporter_feature_up{job="rocm-exporter", instance="node-1", feature="fleet"}
    values: 0x20 1x20
  alert_rule_test:
  - eval_time: 31m
    alertname: AMDGPUFleetRecordsWaiting
    exp_alerts: []
- interval: 1m
  name: AMDGPUFleetNodesSilent fires
  input_series:
  - series: amdgpu_fleet_silent_nodes{job="rocm-exporter-fleet", instance="replica-1"}
    values: 2x31
  - series: amdgpu_fleet_silent_nodes{job="rocm-exporter-fleet", instance="replica-2"}
    values: 2x31
  alert_rule_test:
  - eval_time: 31m
    alertname: AMDGPUFleetNodesSilent
    exp_alerts:
    - exp_labels:
        severity: warning
      exp_annotations:
        summary: 'Nodes that have stopped reporting without a goodbye: 2'
        description: Bills are incomplete until each returns or is retired. The service's page names them.
        runbook_url: docs/alerts.md#amdgpufleetnodessilent
- interval: 1m
  name: AMDGPUFleetNodesSilent is quiet when they return
  input_series:
  - series: amdgpu_fleet_silent_nodes{job="rocm-exporter-fleet", instance="replica-1"}
    values: 2x20 0x20
  - series: amdgpu_fleet_silent_nodes{job="rocm-exporter-fleet", instance="replica-2"}
    values: 2x20 0x20
  alert_rule_test:
  - eval_time: 31m
    alertname: AMDGPUFleetNodesSilent
    exp_alerts: []
