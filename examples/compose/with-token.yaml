# Adds a token, from the file `token` in this folder. See docs/sidecar.md.
services:
  exporter:
    environment:
      ROCM_EXPORTER_TOKEN_FILE: /run/secrets/token
      ROCM_EXPORTER_PUBLIC_METRICS: "true"  # so that Prometheus needs no token
    secrets: [token]

secrets:
  token: {file: ./token}
