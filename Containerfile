# Any Debian-family image whose apt has amd-smi. Forky's library is the first of Debian's that
# reads the metrics tables of current MI300 firmware.
ARG BASE=docker.io/library/debian:forky-slim

FROM ${BASE} AS runtime
# amd-smi brings libamd_smi with the Python wrapper that matches it, and nothing else of ROCm.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends amd-smi ca-certificates python3 \
 && rm -rf /var/lib/apt/lists/*

FROM runtime AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
COPY pyproject.toml README.md LICENSE locks/image.txt /source/
COPY exporter /source/exporter
COPY plugin /source/plugin
RUN python3 -m venv /opt/rocm-exporter \
 && /opt/rocm-exporter/bin/pip install --no-cache-dir -c /source/image.txt '/source[fleet,grpc,migrate]' \
 && /opt/rocm-exporter/bin/pip uninstall --yes pip

FROM runtime
LABEL org.opencontainers.image.title="rocm-exporter" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/rocm-exporter /opt/rocm-exporter
ENV PATH=/opt/rocm-exporter/bin:/usr/sbin:/usr/bin:/sbin:/bin
# A new volume for the fleet service's file takes this folder's owner.
RUN install -d -o 65534 -g 65534 -m 700 /var/lib/rocm-fleet
# Enough for the demo, the sidecar and the fleet service. A node's exporter is started as root.
USER 65534:65534
EXPOSE 9477 9479
ENTRYPOINT ["rocm-exporter"]
