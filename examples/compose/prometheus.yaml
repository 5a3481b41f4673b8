global:
  scrape_interval: 15s
  evaluation_interval: 30s
rule_files: [rules/*.yaml]
scrape_configs:
  - job_name: rocm-exporter  # the rules look for this name
    static_configs:
      - targets: [exporter:9477]
