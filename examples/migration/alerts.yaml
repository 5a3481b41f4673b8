# A team's rules for dcgm-exporter, to try `rocm-exporter migrate` on.
groups:
  - name: gpus
    rules:
      - alert: GpuXid
        expr: DCGM_FI_DEV_XID_ERRORS > 0 # any XID pages
        annotations:
          summary: XID {{ $value }} on GPU {{ $labels.gpu }} of {{ $labels.Hostname }}
      - alert: GpuDoubleBitError
        expr: increase(DCGM_FI_DEV_ECC_DBE_VOL_TOTAL[10m]) > 0
      - alert: GpuRowRemapFailed
        expr: DCGM_FI_DEV_ROW_REMAP_FAILURE > 0
      - alert: GpuHot
        expr: DCGM_FI_DEV_GPU_TEMP > 85
        for: 5m
      - alert: NodeDown
        expr: up == 0
