"""Our decoder of the metrics table, held to the real libamd_smi and to the kernel's header."""

import csv
import random
import struct
import subprocess
import sys
from dataclasses import replace
from itertools import chain

import pytest

from rocm_exporter.hardware.messages import GpuDescription, RawGpu, RawNode, ReadStatus
from rocm_exporter.hardware.table import from_library
from rocm_exporter.hardware.table.decoder import decode
from rocm_exporter.hardware.table.figures import figures_of
from rocm_exporter.hardware.table.layouts import ATTRIBUTES, LAYOUTS
from rocm_exporter.hardware.table.places import members_of
from rocm_exporter.hardware.table.raw import RawTable, TableError
from rocm_exporter.hardware.wire import LENGTH, decode_reply, frame_reply
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.table_offsets import BLOCKS, FIXED, TAGGED
from rocm_exporter.simulator.table_values import UNSET, table_values
from rocm_exporter.simulator.tables import metrics_table, tagged_table
from tests.support.real_library import on_real_library
from tests.support.shared_data import DATA, needs_captures
from tests.support.two_decoders import through_library

VERSIONS = [*LAYOUTS, "1.9"]
TABLES_EACH = 200
# MI350's successor has wider counts, and memory stacks.
WIDER = TAGGED | {
    "gfx_activity_acc": (20, "Q"),
    "ppt_residency_acc": (11, "Q"),
    "pcie_nak_sent_count_acc": (27, "Q"),
    "temperature_hbm": (48, "H"),
}


def gpus_with(version, partitions=1):
    return boards(replace(cards.MI300X, table=version), 2, partitions)


def random_values(gpu, codes, chance):
    """As in the driver, a field is set wholly or not at all, and its own clock always."""
    values = {}
    for name, usual in table_values(gpu).items():
        bits = min(8 * struct.calcsize(codes.get(name, "H")), 52)
        top = chance.choice([3, 101, 256, 2**bits - 1])
        is_set = chance.random() > 0.15
        items = [chance.randrange(top) if is_set else UNSET for _ in range(8)]
        values[name] = items[0] if isinstance(usual, int) else items[: len(usual)]
    return values | {
        "system_clock_counter": chance.randrange(1, 2**60),
        "num_partition": gpu.partitions,
    }


def random_table(gpu, seed):
    chance = random.Random(seed)
    if gpu.table == "1.9":
        attributes = list(chance.choice([TAGGED, WIDER]).items())
        chance.shuffle(attributes)
        codes = {name: code for name, (_, code) in attributes}
        return tagged_table(random_values(gpu, codes, chance), dict(attributes))
    fields = FIXED[gpu.table][1] | (BLOCKS[gpu.table][2] if gpu.table in BLOCKS else {})
    codes = {name: code for name, (_, code) in fields.items()}
    return metrics_table(gpu, **random_values(gpu, codes, chance))


@pytest.mark.parametrize(
    ("rocm", "version", "partitions"),
    [
        *(("amdsmi", version, 1) for version in VERSIONS),
        *(("amdsmi", version, count) for version in ("1.6", "1.7", "1.9") for count in (2, 8)),
        *(("old_amdsmi", version, 1) for version in ("1.3", "1.4", "1.5")),
    ],
)
def test_random_tables_give_the_same_figures_from_both(make_node, rocm, version, partitions):
    node = make_node(gpus_with(version, partitions))
    tables = [random_table(node.gpus[0], seed) for seed in range(TABLES_EACH)]
    xccs = [8 // partitions] * partitions
    ours = [figures_of(decode(table), xccs) for table in tables]
    for theirs, own in zip(through_library(node, tables, rocm), ours, strict=True):
        assert figures_of(theirs, xccs) == own
    assert len({figures.sensors.power_watts for figures in ours}) > 50
    assert any(figures.partition_utilization for figures in ours) == (partitions > 1)


def test_every_name_asked_of_the_library_is_in_its_wrapper(make_node):
    """A field that is not there is taken for one that an older wrapper lacks."""
    wanted = {
        "amdsmi_gpu_metrics_t": list(chain(*from_library.OF_BOARD)),
        "amdsmi_gpu_xcp_metrics_t": list(chain(*from_library.OF_BLOCK)),
        "amdsmi_apu_metrics_t": list(chain(*from_library.OF_APU)),
    }
    program = (
        "import os, sys; sys.path.append(os.environ['ROCM_PATH'] + '/share/amd_smi')\n"
        "from amdsmi import amdsmi_wrapper as w\n"
        f"print([n for s, names in {wanted}.items() for n in names if not hasattr(vars(w)[s], n)])"
    )
    command = on_real_library(make_node([]).root, sys.executable, "-c", program)
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_every_field_of_the_raw_table_is_in_some_layout():
    """A misspelt one would never be filled."""
    names = {place.name for version in LAYOUTS for group in members_of(version) for place in group}
    assert set(RawTable.__struct_fields__) - names - {*ATTRIBUTES.values()} == {"version"}


@needs_captures
def test_the_layouts_are_the_kernels():
    with (DATA / "gpu_metrics/layout.tsv").open() as file:
        rows = {(row["struct"], row["field"]): row for row in csv.DictReader(file, delimiter="\t")}
    for version in LAYOUTS:
        own, *blocks = members_of(version)
        name = f"gpu_metrics_v{version.replace('.', '_')}"
        expected = [(rows[name, place.name], 0, place) for place in own]
        for index, block in enumerate(blocks):
            array = rows[name, "xcp_stats"]
            for place in block:
                field = place.name.replace("_total", "") if version == "1.7" else place.name
                row = rows[array["type"], field]
                start = int(array["offset"]) + index * int(row["struct_bytes"])
                expected.append((row, start, place))
        for row, start, place in expected:
            assert place[1:] == (start + int(row["offset"]), row["type"], int(row["count"]))
    with (DATA / "gpu_metrics/v1_9_ids.tsv").open() as file:
        ids = {int(row["id"]): row["attribute"] for row in csv.DictReader(file, delimiter="\t")}
    assert ATTRIBUTES.items() <= ids.items()


def test_unknown_attributes_of_any_width_cost_nothing():
    gpu = gpus_with("1.9")[0]
    values = {**table_values(gpu), "first": [1, 2, 3], "last": 7}
    table = tagged_table(values, {"first": (1023, "B")} | TAGGED | {"last": (53, "Q")})
    assert decode(table) == decode(metrics_table(gpu))
    assert decode(table).curr_socket_power == round(gpu.watts)


def test_a_signed_attribute_below_zero_is_unset():
    entries = [(0, "h", -1), (1, "h", 61), (4, "b", -3)]
    body = b"".join(
        struct.pack(f"<Q{code}", 1 | attribute << 10 | (3 if code == "h" else 1) << 20, value)
        for attribute, code, value in entries
    )
    table = decode(struct.pack("<HBBi", 8 + len(body), 1, 9, len(entries)) + body)
    assert table == RawTable(version="1.9", temperature_mem=61)


def test_a_figure_for_all_links_or_for_two_dies_is_not_taken_for_the_firsts():
    """As smu_v15_0_8_ppt.h has them."""
    values = {**table_values(gpus_with("1.9")[0]), "xgmi_read_data_acc": 7}
    values |= {"pcie_bandwidth_inst": [5, 9], "current_uclk": [1100, 1200]}
    figures = figures_of(decode(tagged_table(values, WIDER)), [8])
    assert figures.accumulators.counts.xgmi_read_bytes == {"all": 7168}
    assert figures.sensors.pcie_bytes_per_second is None
    assert figures.sensors.clock_hertz["memory"] == 1.1e9


@pytest.mark.parametrize("busy", [[10, 20, 30, 40], [10, UNSET, 30, 40, 50, 60, 70, 80]])
def test_no_partition_gets_anothers_load(busy):
    table = decode(metrics_table(gpus_with("1.9")[0], gfx_busy_inst=busy))
    assert figures_of(table, [4, 4]).partition_utilization == {}


@pytest.mark.parametrize("version", VERSIONS)
def test_every_cut_is_refused_and_padding_is_not(version):
    table = metrics_table(gpus_with(version)[0])
    for length in range(len(table)):
        with pytest.raises(TableError, match=r"cut short|no metrics table"):
            decode(table[:length])
    assert decode(table.ljust(4096, b"\0")) == decode(table)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (b"\x78\x00\x01\x2a" + bytes(116), "does not decode table 1.42"),
        (b"\x78\x00\x02\x01" + bytes(116), "does not decode table 2.1"),
        (b"\x80\x00\x01\x03" + b"\1" * 124, "has 128 bytes, and not 120"),
        (b"\x78\x00\x01\x03" + bytes(116), "was not filled in"),
        (struct.pack("<HBBi", 8, 1, 9, 2**31 - 1), "ends before its last attribute"),
        (struct.pack("<HBBiQ", 16, 1, 9, 1, 1023), "ends within its last attribute"),
        (struct.pack("<HBBiQ", 16, 1, 9, 1, 9 << 20), "unknown type 9"),
    ],
)
def test_what_is_wrong_is_named(table, reason):
    with pytest.raises(TableError, match=reason):
        decode(table)


def survives(content):
    """Whatever is decoded must also give figures that the worker can send."""
    try:
        table = decode(content)
    except TableError:
        return False
    figures = figures_of(table, [4, 4])
    raw = RawGpu(
        device=GpuDescription(address="gpu"), status=ReadStatus.OK, read_at=0, telemetry=figures
    )
    assert not decode_reply(frame_reply(RawNode(gpus=(raw,)))[LENGTH.size :]).misread
    return True


@pytest.mark.parametrize("version", VERSIONS)
def test_spoilt_bytes_never_raise(version):
    table, chance, decoded = metrics_table(gpus_with(version)[0]), random.Random(version), 0
    for _ in range(500):
        spoilt = bytearray(table)
        for _ in range(chance.choice([1, 4, 30])):
            spoilt[chance.randrange(len(table))] = chance.randrange(256)
        decoded += survives(bytes(spoilt)) + survives(table[:4] + chance.randbytes(len(table) - 4))
    assert decoded > 100


def test_random_lists_of_attributes_never_raise():
    chance, decoded = random.Random(0), 0
    for _ in range(2000):
        count, body = chance.randrange(12), b""
        for _ in range(count):
            items, kind = chance.choice([0, 1, 1, 2, 8, 30]), chance.randrange(8)
            body += struct.pack("<Q", items | chance.randrange(55) << 10 | kind << 20)
            body += chance.randbytes(items << kind // 2)
        decoded += survives(struct.pack("<HBBi", 8 + len(body), 1, 9, count) + body)
        assert not survives(chance.randbytes(chance.randrange(100)))
    assert decoded > 1900
