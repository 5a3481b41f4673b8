"""libamd_smi with AMD's own readers of it, and Prometheus."""

import re
import shutil
import sysconfig

from tests.support.components import CHECKOUT, apt, component, pip_install, run, unpack_debs

LIBRARIES = f"usr/lib/{sysconfig.get_config_var('MULTIARCH')}"


@component
def amdsmi(folder):
    """The library, its wrapper and its CLI, laid out as ROCm does, with the glibc they need."""
    library = re.search(r"libamd-smi\d+", apt("forky", "apt-cache", "depends", "amd-smi"))[0]
    needs = "libc6 libstdc++6 libgcc-s1 libe-smi64-1 libmnl0 libnl-3-200 libnl-genl-3-200"
    unpack_debs(folder, "forky", "amd-smi", library, *needs.split())
    source = CHECKOUT / "tests/support/libdrm_stand_in.c"
    for name in ("libdrm_amdgpu.so.1", "libdrm.so.2"):  # ROCm 6.1 loads the second
        run("cc", "-shared", "-fPIC", "-o", folder / LIBRARIES / name, source)
    shutil.copytree(folder / "usr/share/amd_smi", folder / "rocm/share/amd_smi")
    (folder / "rocm/lib").mkdir()
    soname = min(file.name for file in (folder / LIBRARIES).glob("libamd_smi.so*"))
    (folder / LIBRARIES / "libamd_smi.so").symlink_to(soname)
    for name in (soname, "libamd_smi.so"):
        (folder / "rocm/lib" / name).symlink_to(f"../../{LIBRARIES}/{soname}")


@component
def old_amdsmi(folder):
    """ROCm 6.1's library, which reads no table after 1.5, and the wrapper that matches it."""
    unpack_debs(folder, "trixie", "libamd-smi0")
    pip_install(folder / "rocm/share/amd_smi", "--no-deps", "amdsmi==6.1.2")
    (folder / "rocm/lib").mkdir()
    library = next((folder / LIBRARIES).glob("libamd_smi.so*"))
    (folder / "rocm/lib/libamd_smi.so").symlink_to(f"../../{LIBRARIES}/{library.name}")


@component
def troubled_reads(folder):
    """Takes the place of read, pread and fread."""
    source = CHECKOUT / "tests/support/troubled_reads.c"
    run("cc", "-shared", "-fPIC", "-o", folder / "troubled_reads.so", source)


@component
def pynvml(folder):
    pip_install(folder, "hip-python-interop", "rocm-bindings-systems")


@component
def prometheus(folder):
    unpack_debs(folder, "trixie", "prometheus", "promtool")


@component
def node_exporter(folder):
    """The benchmark's peer."""
    unpack_debs(folder, "trixie", "prometheus-node-exporter")
