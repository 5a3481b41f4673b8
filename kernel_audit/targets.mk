# Lists what amdgpu can log that has not been decided on. Debian's kernels, or KERNELS="TREE...".
.PHONY: audit-kernels
audit-kernels: .venv/installed
	$(BIN)/python -m kernel_audit $(KERNELS)
