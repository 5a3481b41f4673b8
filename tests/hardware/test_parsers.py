"""Garbage in one file costs that file's reading, and no other."""

import contextlib
import math
import re

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rocm_exporter.hardware.drm_clients import Fdinfo, parse_fdinfo
from rocm_exporter.hardware.files import MAX_BYTES, read_text
from rocm_exporter.hardware.procfs import ProcessStat, parse_stat
from rocm_exporter.hardware.ras import parse_ecc
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.scrape import Scrape
from tests.support.shared_data import DATA, needs_captures

FDINFO = (
    "pos:\t0\ndrm-driver:\tamdgpu\ndrm-client-id:\t9\ndrm-pdev:\t0000:03:00.0\n"
    "drm-total-vram:\t9 MiB\ndrm-resident-vram:\t3 MiB\ndrm-memory-vram:\t3072 KiB\n"
    "drm-engine-gfx:\t500 ns\ndrm-engine-enc_1:\t20 ns\ndrm-engine-capacity-enc:\t2\n"
)


def test_fdinfo():
    assert parse_fdinfo(FDINFO) == Fdinfo(9, "0000:03:00.0", 3 << 20, None, 520)
    assert parse_fdinfo(FDINFO.replace("amdgpu", "i915")) is None


@needs_captures
def test_captured_fdinfo():
    text = (DATA / "fdinfo.txt").read_text() + "\n"
    assert parse_fdinfo(text) == Fdinfo(217, "0000:08:00.0", 2068 << 10, 8 << 20, 107322799)


@given(st.integers(0, len(FDINFO)))
def test_fdinfo_cut_short_gives_no_wrong_size(length):
    info = parse_fdinfo(FDINFO[:length])
    assert info is None or (info.client_id == 9 and info.vram_bytes in (None, 3 << 20))


@given(st.text(max_size=15))
def test_a_process_may_have_any_name(name):
    assert parse_stat(f"7 ({name}) R {'1 ' * 18}4242 0 0") == ProcessStat(name, 4242)


@pytest.mark.parametrize(("threads", "alive"), [(1, False), (5, True)])
def test_a_zombie_is_dead_unless_its_other_threads_live(threads, alive):
    assert bool(parse_stat(f"7 (a) Z {'1 ' * 16}{threads} 0 4242 0 0")) == alive


@pytest.mark.parametrize("text", ["Query currently inaccessible", "ue: 0", "ue: -1\nce: 2", ""])
def test_ecc_needs_both_counts(text):
    assert parse_ecc(text) == {}


def test_an_oversize_file_is_no_reading(tmp_path):
    (tmp_path / "value").write_bytes(b"1" * (MAX_BYTES + 1))
    assert read_text(str(tmp_path / "value")) is None


@contextlib.contextmanager
def spoiled(path, content):
    original = path.read_bytes()
    path.write_bytes(content(original))
    yield
    path.write_bytes(original)


numbers = st.integers(-(10**21), 10**21) | st.sampled_from([0, -1, 2**32 - 1, 2**63, 2**64 - 1])
spoilers = st.one_of(
    st.binary().map(lambda junk: lambda _: junk),
    numbers.map(lambda number: lambda _: b"%d\n" % number),
    st.integers(0, 200).map(lambda length: lambda old: old[:length]),
    numbers.map(lambda number: lambda old: re.sub(rb"\d+", b"%d" % number, old)),
    st.just(lambda old: old * 3000),
)


def test_any_file_may_hold_anything(lockstep):
    bench = lockstep(boards(cards.MI300X, 1, 2) + boards(cards.RX7900XTX, 2)[1:], rocm=None)
    radeon = bench.node.gpus[1]
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.5)))
    bench.node.start(Workload(gpu=radeon, kind="gfx", demand=steady(0.5)))
    bench.sample()
    folders = [bench.node.root / "sys/devices", bench.node.root / "proc"]
    paths = sorted(
        path for folder in folders for path in folder.rglob("*") if not path.is_symlink()
    )

    @settings(max_examples=250, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from([path for path in paths if path.is_file()]), spoilers)
    def check(path, spoil):
        bench.restart_exporter()
        with spoiled(path, spoil):
            bench.sample(0)
            msgspec.msgpack.encode(bench.reading)
            scrape = Scrape.of(bench.sample(0))
        assert all(math.isfinite(sample.value) for sample in scrape.samples)
        assert all(0 <= s.value <= 1 for s in scrape.samples if s.name.endswith("_ratio"))
        for gpu in bench.node.gpus:
            if gpu.address not in str(path):
                assert scrape.value("power_watts", gpu=gpu.address) == round(gpu.watts)

    check()
