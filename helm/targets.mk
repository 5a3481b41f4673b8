ENGINE ?= podman
VERSION = $(shell sed -n 's/^appVersion: //p' helm/rocm-exporter/Chart.yaml)
IMAGE ?= localhost/rocm-exporter:$(VERSION)

.PHONY: image test-kubelet
image:
	$(ENGINE) build --file Containerfile --tag '$(IMAGE)' $(if $(BASE),--build-arg 'BASE=$(BASE)') .

# Builds the image, then runs the chart and the sidecar example under a real kubelet. It needs root.
test-kubelet: .venv/installed
	$(BIN)/python -m tests.deploy.image_sources
	$(BIN)/python -m tests.support.loopback tests/deploy/private_host.sh \
		$(BIN)/pytest --capture=no tests/deploy/on_kubelet.py $(KUBELET_FLAGS)
