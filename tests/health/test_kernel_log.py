import asyncio
import csv
import errno
import os

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocm_exporter.health import log_file
from rocm_exporter.health.events import RECENT_EVENTS
from rocm_exporter.health.kernel_messages import classify
from tests.support.kernel_log import FAULT, GPU, ILLEGAL, PREFIX, TIMEOUT, Reader, records
from tests.support.shared_data import DATA, needs_captures
from tests.support.waiting import until


@needs_captures
def test_every_captured_line():
    with open(DATA / "kmsg-lines.tsv") as file:
        rows = [row for row in csv.reader(file, delimiter="\t") if not row[0].startswith("#")]
    assert len(rows) > 50
    for kind, provenance, text, _ in rows:
        line = text
        if provenance == "format-string":  # as dev_err would print it
            line = PREFIX + text.replace("%d", "176")
        message = classify(line)
        assert (message.kind if message else "benign") == kind, line
        if kind == "benign" or kind.endswith("_detail"):
            reader = Reader().feed(records(line, prefix=""))
            assert (reader.history.recent(), reader.ecc_reads) == ((), []), line
        else:
            assert message.gpu == (line.split()[1][:-1] if line.startswith("amdgpu 0") else None)


@pytest.mark.parametrize(
    ("lines", "counts"),
    [
        ([TIMEOUT, TIMEOUT], {"ring_timeout": 2}),
        (
            [TIMEOUT, FAULT, "  in page starting at address 0x1"],
            {"ring_timeout": 1, "page_fault": 1},
        ),
        (
            [
                "{3}socket: 0, die: 1, 2 new uncorrectable hardware errors detected in umc block",
                "{3}socket: 0, die: 1, 5 uncorrectable hardware errors detected in total in umc",
            ],
            {"ecc_uncorrectable": 1},
        ),
        (["{1}1 correctable hardware errors detected in umc block"], {"ecc_correctable": 1}),
        (
            [
                "GPU reset begin!",
                "GPU reset succeeded, trying to resume",
                "GPU reset(2) succeeded!",
            ],
            {"reset": 1},
        ),
        (
            [
                "ASIC reset failed with error, -62",
                "GPU reset(1) failed",
                "GPU reset end with ret = -62",
            ],
            {"reset_failed": 1},
        ),
        (
            [
                "1 uncorrectable hardware errors detected in gfx, instance: 0, memory_id: 3",
                "1 uncorrectable hardware errors detected in gfx block",
            ],
            {"ecc_uncorrectable": 1},
        ),
        (["{3} RAS poison is created, no user action is needed."], {"ecc_deferred": 1}),
        (
            ["{3} socket: 0, die: 1, 1 new poison consumption detected in gfx block"],
            {"ecc_uncorrectable": 1},
        ),
        (["SMU is resumed successfully!", "MEM ECC is active."], {}),
    ],
)
def test_each_event_counts_once(lines, counts):
    assert Reader().feed(records(*lines)).counts() == counts


def test_prefixes_of_old_and_new_kernels():
    reader = Reader().feed(records(TIMEOUT, prefix=f"amdgpu {GPU}: "))
    reader.feed(records(TIMEOUT, prefix="[drm:amdgpu_job_timedout [amdgpu]] *ERROR* "))
    reader.feed(records(TIMEOUT, prefix="[drm:radeon_fence_wait [radeon]] *ERROR* "))
    reader.feed(records("GPU reset begin!", prefix="radeon 0000:01:00.0: "))
    assert reader.counts() == reader.counts(None) == {"ring_timeout": 1}


def test_a_total_that_our_own_read_logs_again_starts_no_loop():
    line = "{} correctable hardware errors detected in umc block"
    reader = Reader().feed(records(*[line.format(4)] * 5, line.format(5)))
    assert (reader.counts(), reader.ecc_reads) == ({"ecc_correctable": 2}, [GPU] * 2)


def test_a_process_name_cannot_forge_a_fault():
    name = "GPU Recovery Fa"
    reader = Reader().feed(
        records(FAULT, f" for process {name} pid 71 thread device lost fro pid 71)")
    )
    reader.feed(records("Poison is created invoked oom-killer", prefix=""))
    (event,) = reader.history.recent()
    assert (event.event, event.process, event.pid) == ("page_fault", name, 71)


def test_a_storm_pushes_out_nothing_else():
    storm = [FAULT, " for process python pid 9 thread python pid 9)"] * 5000
    reader = Reader().feed(records(TIMEOUT, *storm))
    assert [(e.event, e.count, e.pid) for e in reader.history.recent()] == [
        ("ring_timeout", 1, None),
        ("page_fault", 5000, 9),
    ]
    for hour in range(300):
        reader.feed(records(TIMEOUT), now=3600 * hour)
    assert len(reader.history.recent()) == RECENT_EVENTS


@given(st.binary() | st.text().map(records) | st.just(b"x" * 100_000), st.integers(0, 200))
def test_garbage_costs_no_later_record(junk, split):
    reader, record = Reader().feed(junk).feed(b"\n"), records(TIMEOUT)
    reader.feed(record[:split]).feed(record[split:])
    assert reader.counts()["ring_timeout"] >= 1
    msgspec.json.encode(reader.history.recent())


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


async def test_follows_a_file(tmp_path):
    (tmp_path / "kmsg").write_bytes(records(FAULT))
    async with Reader(tmp_path / "kmsg").following() as reader:
        append(tmp_path / "kmsg", records(TIMEOUT))
        assert await until(reader.counts) == {"ring_timeout": 1}
        assert len(reader.history.recent()) == 2


async def test_follows_a_fifo_through_its_writers(tmp_path):
    os.mkfifo(tmp_path / "kmsg")
    async with Reader(tmp_path / "kmsg").following() as reader:
        for count in (1, 2):
            (tmp_path / "kmsg").write_bytes(records(TIMEOUT))
            await until(lambda count=count: reader.counts() == {"ring_timeout": count})


async def test_survives_an_overrun(tmp_path, monkeypatch):
    """Only flooding the machine's own log would make the real device do this."""
    (tmp_path / "kmsg").write_bytes(records(TIMEOUT))
    read, failures = os.read, [OSError(errno.EPIPE, "Broken pipe")] * 3

    def overrun(*arguments):
        if failures:
            raise failures.pop()
        return read(*arguments)

    monkeypatch.setattr(os, "read", overrun)
    async with Reader(tmp_path / "kmsg").following() as reader:
        assert (failures, len(reader.history.recent())) == ([], 1)


@pytest.mark.skipif(not os.access("/dev/kmsg", os.R_OK) or os.geteuid(), reason="needs /dev/kmsg")
async def test_reads_the_real_device_to_its_end():
    async with Reader("/dev/kmsg").following() as reader:
        assert reader.history.features["kernel_log"].up


async def test_without_access_it_says_so_and_counts_nothing(tmp_path):
    async with Reader(tmp_path / "absent").following() as reader:
        assert "No such file" in reader.history.features["kernel_log"].detail
        assert reader.history.counts(GPU) == {}


async def test_a_rotation_loses_no_line(tmp_path):
    path, rotated = tmp_path / "kmsg", tmp_path / "kmsg.1"
    path.touch()
    async with Reader(path).following() as reader:
        append(path, records(TIMEOUT))
        path.rename(rotated)
        await until(lambda: reader.counts() == {"ring_timeout": 1})
        path.touch()
        await asyncio.sleep(3 * log_file.POLL_SECONDS)  # the writer has yet to be told
        append(rotated, records(FAULT) + b"3,8,6000,-;" + (PREFIX + ILLEGAL).encode())
        append(path, records(TIMEOUT, start=9))
        await until(lambda: reader.counts().get("ring_timeout") == 2)
        assert reader.counts() == {"ring_timeout": 2, "page_fault": 1, "illegal_opcode": 1}


@pytest.mark.parametrize(
    ("content", "faults"),
    [
        (records(FAULT, start=5), 1),
        (records(*[FAULT] * 9, start=5), 9),
        (b"\0" * 20_000 + records(FAULT, start=5), 1),
    ],
    ids=["shorter", "longer by the next look", "by a writer that keeps its place"],
)
async def test_follows_a_truncation(tmp_path, content, faults):
    (tmp_path / "kmsg").write_bytes(records(TIMEOUT, TIMEOUT))
    async with Reader(tmp_path / "kmsg").following() as reader:
        (tmp_path / "kmsg").write_bytes(content)
        await until(lambda: reader.counts() == {"page_fault": faults})


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_buffer_that_is_written_out_again_counts_once(tmp_path, is_replaced):
    path, old, live = tmp_path / "kmsg", records("booted", FAULT), records(TIMEOUT, start=2)
    path.write_bytes(b"6,0,1,-;since overwritten\n" + old)
    async with Reader(path).following() as reader:
        append(path, live)
        await until(reader.counts)
        if is_replaced:
            path.unlink()
        path.write_bytes(old + live + records(ILLEGAL, start=3))
        await until(lambda: "illegal_opcode" in reader.counts())
        assert reader.counts() == {"ring_timeout": 1, "illegal_opcode": 1}


async def test_a_deleted_file_is_missed_until_it_is_back(tmp_path, monkeypatch):
    monkeypatch.setattr(log_file, "ABSENCE_SECONDS", 0.1)
    (tmp_path / "kmsg").touch()
    async with Reader(tmp_path / "kmsg").following() as reader:
        (tmp_path / "kmsg").unlink()
        await until(lambda: not reader.history.features["kernel_log"].up)
        (tmp_path / "kmsg").write_bytes(records(TIMEOUT))
        assert await until(reader.counts) == {"ring_timeout": 1}


@pytest.mark.parametrize(
    "start",
    [
        "Mar  3 10:00:01 node kernel: [   12.345678] ",
        "2026-03-03T10:00:01.000000+00:00 node kernel: ",
        "[   12.345678] ",
        "<3>[   12.345678] ",
        "",
    ],
)
async def test_other_text_is_not_taken_for_an_empty_log(tmp_path, start):
    (tmp_path / "log").write_text(f"{start}{PREFIX}{TIMEOUT}\n")
    async with Reader(tmp_path / "log").following() as reader:
        feature = reader.history.features["kernel_log"]
        assert (feature.up, reader.history.counts(GPU)) == (False, {})
        assert feature.detail.startswith(f"cannot read {tmp_path}/log: its lines are not /dev/kmsg")
        (tmp_path / "log").write_bytes(records(TIMEOUT) + b"a stray line\n")
        assert await until(reader.counts) == {"ring_timeout": 1}


def test_a_file_saved_on_windows():
    saved = b"\xef\xbb\xbf" + records("Failed to send message 0x26, response 0x0")
    assert Reader().feed(saved.replace(b"\n", b"\r\n")).counts() == {"firmware_timeout": 1}
