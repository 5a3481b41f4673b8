# The exporter, Prometheus and Grafana on a Backend.AI agent's node. See docs/sidecar.md.
name: rocm-exporter

services:
  exporter:
    build: {context: ../.., dockerfile: Containerfile}
    image: localhost/rocm-exporter:0.3.0
    restart: unless-stopped
    user: "0:0"
    privileged: true  # for the GPUs and the kernel log; `devices` would count as holding the GPUs
    pid: host
    uts: host
    read_only: true
    mem_limit: 640m
    volumes:
      - /sys:/sys:ro
      - /var/run/docker.sock:/run/docker.sock:ro  # for the sessions' names and ids
    ports: ["127.0.0.1:9477:9477"]

  # Only with `--profile agent`. Leave it out where the agent already runs on the host.
  agent:
    profiles: [agent]
    image: docker.io/lablup/backend.ai-agent:${BACKENDAI_VERSION:-latest}  # as your manager's
    restart: unless-stopped
    privileged: true
    network_mode: host
    pid: host
    cgroup: host
    volumes:
      - /etc/backend.ai/agent.toml:/etc/backend.ai/agent.toml:ro
      - /var/run/docker.sock:/var/run/docker.sock
      # The agent hands these paths to the host's Docker, so they are the same on both sides.
      - /var/lib/backend.ai:/var/lib/backend.ai
      - /tmp/backend.ai:/tmp/backend.ai
      - /vfroot/local:/vfroot/local

  prometheus:
    image: docker.io/prom/prometheus:v2.53.3
    restart: unless-stopped
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../../dashboards/prometheus:/etc/prometheus/rules:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: docker.io/grafana/grafana:11.6.0
    restart: unless-stopped
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/rocm-exporter.yaml:ro
      - ../../dashboards/grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  prometheus:
  grafana:
