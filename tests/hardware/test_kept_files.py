"""Files that stay open, on the real kernel and on the simulator."""

import gc
import os
import subprocess
import sys

import pytest

from rocm_exporter.hardware.kept_files import MAX_KEPT, KeptFiles
from rocm_exporter.simulator.tree import Tree
from tests.support.components import unavailable
from tests.support.real_library import UNSHARE

ON_REAL_SYSFS = """
import os
from rocm_exporter.hardware.kept_files import KeptFiles
files, add = KeptFiles("/sys/class/net/one"), "add name one type veth peer name two"
for change in (add, "set one mtu 1400", "del one", add):
    assert not os.system(f"ip link {change}")
    print(files.read("mtu"))
"""


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def test_a_device_changes_goes_and_returns_while_its_file_is_open():
    enter = [*UNSHARE, "--net", "sh", "-c", 'mount -t sysfs sysfs /sys && exec "$@"', "sh"]
    if subprocess.run([*enter, "ip", "link", "add", "type", "veth"], check=False).returncode:
        unavailable("this machine allows no private sysfs with a device in it")
    seen = subprocess.check_output([*enter, sys.executable, "-c", ON_REAL_SYSFS], text=True)
    assert seen.split() == [r"b'1500\n'", r"b'1400\n'", "b''", r"b'1500\n'"]


def test_a_process_that_has_ended_gives_nothing():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        files = KeptFiles(f"/proc/{process.pid}")
        assert files.read("stat").startswith(b"%d (" % process.pid)
    assert files.read("stat") == b""


def test_the_simulator_does_as_the_kernel(tmp_path):
    tree, files = Tree(tmp_path), KeptFiles(f"{tmp_path}/gpu")
    for value in (9, 1000, 5):
        tree.write("gpu", {"power/count": value})
        assert files.read("power/count") == b"%d\n" % value
    tree.remove("gpu")
    assert files.read("power/count") == b""
    tree.write("gpu", {"power/count": 7})
    assert files.read("power/count") == b"7\n"


@pytest.mark.parametrize("size", [4095, 4096, 9000])
def test_a_long_file_is_read_whole(tmp_path, size):
    (tmp_path / "cgroup").write_bytes(b"x" * size)
    assert len(KeptFiles(str(tmp_path)).read("cgroup")) == size


def test_only_so_many_stay_open_and_only_as_long_as_their_owner(tmp_path, monkeypatch):
    names = [str(number) for number in range(MAX_KEPT + 50)]
    for name in names:
        (tmp_path / name).write_text(name)
    gc.collect()  # the readers of earlier tests
    monkeypatch.setattr(KeptFiles, "_count", 0)  # a failed test's traceback keeps its readers
    before, files = descriptors(), KeptFiles(str(tmp_path))
    assert [files.read(name).decode() for name in names * 2] == names * 2
    assert 0 < descriptors() - before <= MAX_KEPT
    del files
    assert descriptors() == before
