"""The replay's stand-in for amdsmi, for failures that the real one cannot be made to show."""

from pathlib import Path

from rocm_exporter.capture.format import GpuAnswers, LibraryAnswers
from rocm_exporter.capture.replay import install_library

# Like the real one, it opens the table, and so hangs with it.
_OPENS_THE_TABLE = """
_replay_table = _fill_table
def _fill_table(address, pointer):
    Path(f"{SYSFS}/bus/pci/devices/{address}/gpu_metrics").read_bytes()
    return _replay_table(address, pointer)
amdsmi_wrapper.amdsmi_get_gpu_metrics_info = _fill_table
"""


def stand_in_rocm(node):
    """A `rocm_path`, whose library says the same of each of the node's GPUs."""
    folder = node.root / "opt/rocm"
    if not folder.exists():
        earlier = {
            "common_header": {"format_revision": 1, "content_revision": 5},
            "system_clock_counter": 1,
            "average_gfx_activity": 50,
            "current_socket_power": 400,
            "temperature_hotspot": 60,
        }
        table = earlier | {"system_clock_counter": 10**9}
        answers = GpuAnswers(uuid="a-uuid", table=table, earlier_table=earlier)
        gpus = {gpu.address: answers for gpu in node.gpus}
        install_library(LibraryAnswers(version="99.0.0", gpus=gpus), folder)
        add_to_wrapper(node, f"SYSFS = {node.settings['sysfs']!r}{_OPENS_THE_TABLE}")
    return str(folder)


def add_to_wrapper(node, code):
    with open(Path(stand_in_rocm(node), "share/amd_smi/amdsmi/__init__.py"), "a") as wrapper:
        wrapper.write(code)
