"""Each driver's files give the same figures, which are true or absent."""

import tarfile
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from rocm_exporter.model import Snapshot
from rocm_exporter.network import ports
from rocm_exporter.outputs.otlp.batches import Batcher
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.simulator import nics
from rocm_exporter.sources.public import public_view
from tests.support.scrape import Scrape
from tests.support.shared_data import DATA, needs_captures

# Our kinds, and what the simulated hardware calls each.
TRUTH = {
    "link_down": "link_downs", "link_recovery": "recoveries", "symbol": "symbol_errors",
    "receive": "receive_errors", "transmit_discard": "discards", "buffer_overrun": "overruns",
    "link_integrity": "link_integrity", "crc": "crc_errors", "icrc": "icrc_errors",
    "fec_uncorrected": "fec_failures", "retries_exhausted": "retries_exhausted",
    "sequence_nak": "naks", "out_of_sequence": "out_of_sequence", "ack_timeout": "timeouts",
    "no_buffer": "no_buffer", "ecn_marked": "ecn_marks", "cnp_sent": "cnps_sent",
    "cnp_handled": "cnps_handled", "transmit_wait": "wait_ticks",
}  # fmt: skip
LOSS = "link_down retries_exhausted sequence_nak out_of_sequence"
ROCE = "ecn_marked cnp_sent cnp_handled"
INFINIBAND = "link_recovery symbol receive transmit_discard link_integrity buffer_overrun"


@pytest.mark.parametrize(
    ("card", "errors", "congestion"),
    [
        (nics.CONNECTX7, f"{LOSS} {INFINIBAND} ack_timeout no_buffer icrc", "transmit_wait"),
        (nics.CONNECTX7_ROCE, f"{LOSS} ack_timeout no_buffer icrc crc", ROCE),
        (nics.THOR2, f"{LOSS} ack_timeout no_buffer crc receive transmit_discard", ROCE),
        (nics.POLLARA, f"{LOSS} no_buffer crc", ROCE),
        (nics.CASSINI, "link_down crc fec_uncorrected ack_timeout", ""),
        (nics.SOFT_ROCE, f"{LOSS} crc", ""),
    ],
    ids=["infiniband", "mlx5", "bnxt_re", "ionic", "slingshot", "rxe"],
)
def test_each_driver_gives_the_hardwares_counts(fabric, card, errors, congestion):
    bench = fabric(card, 1)
    [nic] = bench.node.nics
    scrape, speed = Scrape.of(bench.run(15)), card.gigabits * 1e9 / 8
    for family, kinds in (("nic_errors_total", errors), ("nic_congestion_total", congestion)):
        assert scrape.by("kind", family) == {k: nic.counts[TRUTH[k]] for k in kinds.split()}
    assert scrape.value("nic_link_up", nic=nic.name, port="1") == 1
    assert scrape.value("nic_speed_bytes_per_second") == speed
    assert scrape.value("nic_transmit_bytes_total") == nic.counts["sent"] > 2**32
    assert scrape.value("nic_receive_bytes_total") == nic.counts["received"]
    assert bench.snapshot.nics[0].readings.transmit_bytes_per_second == pytest.approx(speed / 4)
    info = bench.snapshot.nics[0].info
    assert (info.driver, info.link_layer, info.netdev) == (card.driver, card.link_layer, nic.netdev)
    assert (info.address, info.firmware) == (card.driver and nic.address, card.firmware or None)
    assert scrape.value("exporter_feature_up", feature="nics") == 1


@needs_captures
def test_the_capture_gives_its_files_values(fabric):
    bench = fabric(count=0)
    folder = bench.node.root / "sys/class/infiniband"
    with tarfile.open(DATA / "rdma/mlx5-sysfs.tar.gz") as capture:
        capture.extractall(folder, filter="data")
    found = {nic.name: nic.readings for nic in bench.sample().nics}
    assert len(found) == 9
    for name, readings in found.items():
        files = {p.name: p.read_text() for p in (folder / name).glob("ports/1/*counters/*")}
        assert readings.link_up
        assert readings.speed_bytes_per_second == (25e9 if "bond" in name else 50e9)
        assert readings.transmit_bytes == 4 * int(files["port_xmit_data"])
        assert readings.receive_bytes == 4 * int(files["port_rcv_data"])
        assert readings.errors["ack_timeout"] == int(files["local_ack_timeout_err"])
    first = found["mlx5_0"]
    assert (first.errors["receive"], first.congestion["transmit_wait"]) == (14, 2489603687)
    assert "buffer_overrun" not in first.errors  # it has stuck at 15
    assert not bench.run(120, 30).node_findings


def errors_of(bench):
    return bench.sample(30).nics[0].readings.errors


def test_a_counter_that_wraps_is_added_up(fabric):
    bench = fabric(count=1)
    counts = bench.node.nics[0].counts
    for _ in range(9):
        counts["no_buffer"] += 1_500_000_000
        assert errors_of(bench)["no_buffer"] == counts["no_buffer"]


def test_a_counter_that_has_stuck_gives_nothing_until_it_is_cleared(fabric):
    bench = fabric(nics.CONNECTX7, 1)
    counts = bench.node.nics[0].counts
    counts["overruns"] = 14
    assert errors_of(bench)["buffer_overrun"] == 14
    counts["overruns"] = 40
    assert "buffer_overrun" not in errors_of(bench)
    counts["overruns"] = 0
    errors_of(bench)
    cleared = errors_of(bench)["buffer_overrun"]
    counts["overruns"] = 2
    assert errors_of(bench)["buffer_overrun"] == cleared + 2


@pytest.mark.parametrize("restarts", [False, True])
def test_totals_outlast_a_reload_a_new_name_and_a_restart(fabric, restarts):
    bench = fabric(count=1, has_store=True)
    [nic] = bench.node.nics
    nic.counts["no_buffer"] = 4_000_000_000  # so that its fall looks like a wrap
    sent = bench.run(15).nics[0].readings.transmit_bytes
    nic.name, nic.counts = "rocep6s0", type(nic.counts)(no_buffer=5)
    bench.node.replug_nic(nic)
    bench.run(10)
    if restarts:
        bench.restart_exporter()
    [after] = bench.run(10).nics
    assert after.name == "rocep6s0"
    assert after.readings.errors["no_buffer"] == 4_000_000_005
    assert after.readings.transmit_bytes == pytest.approx(sent + nic.counts["sent"], abs=8)


def test_broadcoms_card_on_linux_6_5(fabric):
    """The names are those of its bnxt_re/hw_counters.c. Its `rate` stops at 100 Gb/s."""
    names = {
        "seq_err_naks_rcvd": "sequence_nak", "oos_drop_count": "out_of_sequence",
        "to_retransmits": "ack_timeout", "rx_out_of_buffer": "no_buffer",
        "max_retry_exceeded": "retries_exhausted", "rx_roce_errors": "receive",
    }  # fmt: skip
    files = {f"hw_counters/{name}": 100 + index for index, name in enumerate(names)}
    bench = fabric(replace(nics.THOR2, counters=lambda _: files), 1)
    bench.node.nics[0].most_rate = 100
    readings = bench.sample().nics[0].readings
    assert [readings.errors[kind] for kind in names.values()] == [*files.values()]
    assert readings.speed_bytes_per_second == 50e9


def test_a_port_that_is_down_has_no_speed(fabric):
    bench = fabric(count=1)
    bench.sample()
    bench.node.nics[0].set_link(up=False)
    [nic] = bench.sample().nics
    assert (nic.readings.link_up, nic.readings.speed_bytes_per_second) == (False, None)
    assert nic.info.netdev == "ens0np0"


def test_stale_and_failed_readings_are_withheld(fabric):
    bench = fabric(count=3)
    assert [nic.readings for nic in aged(bench.sample(), 16).nics] == [None] * 3
    bench.node.nics[0].answers = False
    bench.hung_nics = {"infiniband/mlx5_1": ""}
    scrape = Scrape.of(bench.run(20))
    assert scrape.by("nic", "nic_link_up") == {"mlx5_2": 1}
    assert len(scrape.all("nic_info")) == 3
    detail = bench.snapshot.exporter.features["nics"].detail
    assert detail == "mlx5_0: its state cannot be read; mlx5_1: it does not answer"


@pytest.fixture
def reads(monkeypatch):
    """The name of each counter's file, at each read."""
    names, read = [], ports.read_bytes
    monkeypatch.setattr(ports, "read_bytes", lambda p: names.append(Path(p).name) or read(p))
    return names


def test_slow_files_are_read_seldom(fabric, reads):
    fabric(nics.CONNECTX7, 1).run(120)
    assert [reads.count(name) for name in ("port_xmit_data", "symbol_error", "rate")] == [24, 4, 4]


def test_a_file_that_always_fails_is_given_up(fabric, reads):
    bench = fabric(nics.CONNECTX7, 1)
    bench.node.nics[0].is_restricted = True
    readings = bench.run(3600, 120).nics[0].readings
    assert reads.count("port_xmit_data") == reads.count("symbol_error") == 3
    assert readings.transmit_bytes is None
    assert "symbol" not in readings.errors and "no_buffer" in readings.errors


def test_a_file_that_fails_for_a_while_comes_back(fabric):
    bench = fabric(nics.CONNECTX7, 1)
    [nic] = bench.node.nics
    bench.sample()
    nic.is_restricted = True
    bench.run(1200, 120)
    nic.is_restricted = False
    assert bench.run(360, 120).nics[0].readings.transmit_bytes == nic.counts["sent"]


def test_the_setting_turns_nics_off(fabric):
    snapshot = fabric(nics=False).sample()
    assert not (snapshot.nics or snapshot.nics_pending or "nics" in snapshot.exporter.features)


def test_json_and_a_strangers_view_have_all_of_the_metrics(fabric):
    snapshot = fabric().run(10)
    decoded = msgspec.json.decode(msgspec.json.encode(public_view(snapshot)), type=Snapshot)
    assert Scrape.of(decoded).samples == Scrape.of(snapshot).samples


def test_otlp_pushes_what_a_nic_has_sent_since_the_last_push(fabric):
    bench, sent = fabric(count=1), []
    batcher = Batcher(bench.wall, delta=True)
    for _ in range(3):
        batch = batcher.batch(bench.sample(), bench.wall)
        batcher.delivered(batch)
        sent += [each.value for each in batch.entries if each.family.name == "amdgpu.nic.transmit"]
    assert sent == [0, 62.5e9, 62.5e9]
