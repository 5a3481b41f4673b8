apiVersion: 1
providers:
  - name: rocm-exporter
    folder: AMD GPUs
    type: file
    options: {path: /etc/grafana/dashboards}
