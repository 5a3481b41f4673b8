"""The NICs' findings: what raises them, what must not, and who acts on them."""

import io
import random
from dataclasses import replace

import msgspec
import pytest
from rich.console import Console

from rocm_exporter.cli.check import exit_status, judge
from rocm_exporter.cli.status_lines import render
from rocm_exporter.history.report import HistoryError
from rocm_exporter.model import Allocation
from rocm_exporter.outputs.node_condition.verdict import verdict_on
from rocm_exporter.simulator import cards, nics
from rocm_exporter.simulator.nic_faults import NIC_FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.slurm.reason import describe, is_ours
from rocm_exporter.sources.tenant import TenantFilter
from rocm_exporter.views.history import ticket
from rocm_exporter.views.node import overview
from tests.support.remembered import ack, findings, history, rebuild, silence
from tests.support.scrape import Scrape

STEP = 30
CARDS = (nics.CONNECTX7, nics.CONNECTX7_ROCE, nics.THOR2, nics.POLLARA, nics.CASSINI)
MANAGEMENT = replace(nics.CONNECTX7_ROCE, ids=(0x15B3, 0x101F), gigabits=25)


@pytest.fixture
def settled(fabric):
    def make(*arguments, **settings):
        bench = fabric(*arguments, interval=STEP, **settings)
        bench.run(2 * STEP)
        return bench

    return make


def found(snapshot):
    return {(finding.nic, finding.reason) for finding in snapshot.node_findings}


def found_in(bench, seconds):
    """All that any sample has."""
    return set().union(*(found(bench.sample()) for _ in range(seconds // STEP)))


def flap(bench, nic, times):
    for _ in range(times):
        for is_up in (False, True):
            nic.set_link(up=is_up)
            bench.sample()


@pytest.mark.parametrize("card", CARDS, ids=lambda card: f"{card.prefix}{card.link_layer}")
@pytest.mark.parametrize("reason", NIC_FAULTS)
def test_each_fault_shows_alone_and_clears(settled, card, reason):
    bench = settled(card, 3)
    nic = bench.node.nics[1]
    with NIC_FAULTS[reason](bench.node, nic):
        assert found_in(bench, 120) == {(nic.name, reason)}
    [finding] = bench.snapshot.node_findings
    assert (finding.state, finding.action, finding.port) == ("degraded", "check_link", 1)
    assert finding.evidence.startswith(f"{nic.name} port 1 ")
    assert bench.snapshot.gpus[0].health.state == "healthy"
    assert not found(bench.run(4500, 500))


def test_flaps_are_seen_where_their_counter_has_stuck(fabric):
    bench = fabric(nics.CONNECTX7, 1, interval=STEP)
    bench.node.nics[0].counts["link_downs"] = 300
    assert not found_in(bench, 60)
    flap(bench, bench.node.nics[0], 3)
    assert found(bench.snapshot) == {("mlx5_0", "nic_flapping")}


def test_errors_that_fill_their_counter_at_once_are_a_fault(settled):
    bench = settled(nics.CONNECTX7, 1)
    bench.node.nics[0].counts["symbol_errors"] = 10**6
    assert found(bench.sample()) == {("mlx5_0", "nic_errors")}


def test_a_port_that_has_been_slow_from_the_start_is_found(fabric):
    bench = fabric(interval=STEP)
    bench.node.nics[2].gigabits = 200
    [finding] = bench.run(120).node_findings
    assert finding.evidence == "mlx5_2 port 1 runs at 200 Gb/s, and others like it at 400 Gb/s"


def test_a_nic_that_leaves_the_bus_is_down(settled):
    bench = settled()
    bench.node.nics[0].on_bus = False
    bench.node.replug_nic(bench.node.nics[0])
    [finding] = bench.run(120).node_findings
    assert finding.evidence == "mlx5_0 port 1 was up, and 0001:01:00.0 has left the PCI bus"


def test_an_unused_port_raises_nothing(fabric):
    bench = fabric(nics.CONNECTX7, interval=STEP)
    bench.node.nics[0].set_link(up=False)
    assert not found_in(bench, 900)


@pytest.mark.parametrize("card", [MANAGEMENT, nics.CONNECTX7_ROCE], ids=["own", "same model"])
def test_a_management_nic_raises_nothing(settled, card):
    bench, nic = settled(), nics.in_slot(card, 9, gigabits=25, per_second={"crc_errors": 50})
    bench.node.replug_nic(nic)
    assert not found_in(bench, 300)
    flap(bench, nic, 4)
    nic.set_link(up=False)
    assert not found_in(bench, 300)


def test_a_pair_of_slower_ports_for_storage_raises_nothing(fabric):
    bench = fabric(count=6, interval=STEP)
    for nic in bench.node.nics[:2]:
        nic.gigabits = 200
    assert not found_in(bench, 300)


@pytest.mark.parametrize(("storage", "down"), [(1, None), (1, 4), (2, 0)])
def test_a_slower_port_beside_a_whole_set_raises_nothing(fabric, storage, down):
    bench = fabric(nics.CONNECTX7, 4 + storage, interval=STEP)
    for nic in bench.node.nics[:storage]:
        nic.gigabits = 200
    assert not found_in(bench, 90)
    if down is not None:
        bench.node.nics[down].set_link(up=False)
        assert found_in(bench, 120) == {(f"mlx5_{down}", "nic_down")}


def test_a_management_card_with_four_ports_raises_nothing(settled):
    bench, ports = settled(count=1), [nics.in_slot(MANAGEMENT, 9 + each) for each in range(4)]
    for nic in ports:
        bench.node.replug_nic(nic)
    bench.run(180)
    ports[0].set_link(up=False)
    assert not found_in(bench, 120)


def test_a_netdev_that_pods_take_and_leave_down_raises_only_a_real_fault(settled):
    """As a guest's functions are handed out. The RDMA device stays with the host."""
    bench = settled(count=2)
    nic, other = bench.node.nics
    other.counts["crc_errors"] = 99

    def move(name):
        nic.set_link(up=False)
        nic.netdev_in_pod = name
        nic.set_link(up=bool(name))
        bench.node.tree.remove(f"{nic.folder}/net")

    for name in ("net1", None, other.netdev, None, "net1", None, "net1"):
        move(name)
        assert not found_in(bench, 210)
        assert bench.snapshot.nics[0].readings.errors.get("crc") != 99
    nic.set_link(up=False)
    bench.run(120)
    move(None)
    assert found(bench.run(300)) == {(nic.name, "nic_down")}
    move("net1")
    assert not found(bench.run(120))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("lacks", ["is_bound", "is_listed"])
def test_a_nic_whose_driver_fails_to_start_is_down(settled, lacks, count):
    bench = settled(count=count, has_store=True)
    nic = bench.node.nics[0]
    bench.run(90)
    setattr(nic, lacks, False)
    bench.reboot()
    assert not found(bench.run(540, 90))
    [finding] = bench.run(180, 90).node_findings
    assert finding.evidence == f"mlx5_0 port 1 was up, and no driver has started {nic.address}"
    setattr(nic, lacks, True)
    bench.node.replug_nic(nic)
    assert not found(bench.run(120))


def test_a_port_that_a_bond_takes_over_raises_nothing(settled):
    bench = settled(count=2)
    nic = bench.node.nics[1]
    nic.is_listed, nic.bond = False, "bond0"
    bench.node.replug_nic(nic)
    assert not found_in(bench, 300)


def test_a_reboot_mends_no_port_where_the_gpus_have_no_serial(lockstep, tmp_path):
    settings = {"state_dir": str(tmp_path / "state"), "interval": STEP, "rocm": None}
    bench = lockstep(boards(cards.MI300X_VF, 1), nic_card=nics.CONNECTX7, **settings)
    bench.run(90)
    bench.node.nics[0].set_link(up=False)
    bench.run(120)
    bench.reboot()
    assert found(bench.run(90)) == {("mlx5_0", "nic_down")}


def test_old_counts_and_a_dead_peer_raise_nothing(fabric):
    bench = fabric(nics.CONNECTX7, interval=STEP)
    nic = bench.node.nics[0]
    nic.counts.update(link_downs=200, symbol_errors=60_000, overruns=99, link_integrity=9)
    nic.per_second = {"timeouts": 100, "retries_exhausted": 5, "naks": 100, "wait_ticks": 1e5}
    assert not found_in(bench, 300)


def test_a_reseated_cable_raises_nothing(settled):
    bench = settled(nics.CONNECTX7)
    bench.node.nics[0].counts.update(link_downs=1, symbol_errors=5000, link_integrity=1)
    assert not found_in(bench, 120)


def test_counts_from_while_the_exporter_was_off_raise_nothing(settled):
    bench = settled(has_store=True)
    bench.node.nics[0].counts.update(link_downs=5)
    bench.node.nics[1].counts.update(crc_errors=500)
    bench.node.step(86400)
    bench.restart_exporter()
    assert not found_in(bench, 120)


def test_bring_up_after_a_boot_raises_nothing(settled):
    bench = settled(has_store=True)
    late, restless, slow, _ = bench.node.nics
    late.set_link(up=False)
    slow.gigabits, restless.per_second = 100, {"crc_errors": 50}
    bench.reboot()
    flap(bench, restless, 6)
    assert not found_in(bench, 150)
    late.set_link(up=True)
    slow.gigabits, restless.per_second = None, {}
    assert not found_in(bench, 300)
    assert not findings(bench)


def test_new_names_and_new_addresses_raise_nothing(settled):
    bench = settled(has_store=True)
    first, second, third, _ = bench.node.nics
    first.name = "rocep1s0"
    bench.node.replug_nic(first)
    assert not found_in(bench, 120)
    first.name, second.name = second.name, "mlx5_0"
    third.on_bus = False
    bench.node.replug_nic(third)
    bench.node.nics.append(nics.in_slot(third.card, 20, name=third.name, load=0.25))
    bench.reboot()
    assert not found_in(bench, 900)


def test_a_failed_read_raises_nothing_and_clears_nothing(settled):
    bench = settled()
    sick, well, *_ = bench.node.nics
    sick.set_link(up=False)
    bench.run(120)
    sick.answers = well.answers = False
    bench.hung_nics = {"infiniband/mlx5_2": ""}
    assert found_in(bench, 900) == found(bench.snapshot) == {("mlx5_0", "nic_down")}


def test_a_function_that_is_handed_to_a_pod_raises_nothing(settled):
    bench = settled()
    physical = bench.node.nics[0]
    virtual = nics.in_slot(physical.card, 9, physical_function=physical.folder, load=0.1)
    bench.node.replug_nic(virtual)
    assert Scrape.of(bench.run(300)).value("nic_transmit_bytes_total", nic="mlx5_9") > 0
    flap(bench, virtual, 4)
    virtual.on_bus, physical.is_listed, physical.netdev_in_pod = False, False, "net1"
    for nic in (virtual, physical):
        bench.node.replug_nic(nic)
    assert not found_in(bench, 900)


def test_a_store_on_another_machine_misses_no_nic(settled):
    bench = settled(has_store=True)
    bench.run(90)
    for nic in bench.node.nics:
        nic.on_bus = False
    rebuild(bench, gpu0={"serial": "692400000999"})
    assert not found_in(bench, 900)


def test_a_finding_is_one_entry_through_a_restart_a_reboot_and_a_new_name(settled):
    bench = settled(has_store=True)
    nic = bench.node.nics[1]
    with NIC_FAULTS["nic_down"](bench.node, nic):
        [first] = bench.run(120).node_findings
        bench.restart_exporter()
        assert bench.sample().node_findings == (first,)
        nic.name = "rocep2s0"
        bench.reboot()
        for _ in range(25):
            [later] = bench.sample().node_findings
            assert (later.nic, later.since) == ("rocep2s0", first.since)
    assert not found(bench.run(120))
    [entry] = findings(bench)
    assert (entry.nic.name, entry.nic.address, entry.board) == ("rocep2s0", nic.address, None)
    assert entry.start == first.since < entry.end
    assert "rocep2s0      degraded: nic_down" in "\n".join(ticket(history(bench, "rocep2s0")))
    assert not history(bench, "mlx5_0").entries


def test_flapping_outlasts_a_restart(settled):
    bench = settled(has_store=True)
    flap(bench, bench.node.nics[0], 2)
    bench.restart_exporter()
    flap(bench, bench.node.nics[0], 1)
    bench.restart_exporter()
    assert found(bench.run(120)) == {("mlx5_0", "nic_flapping")}
    assert len(findings(bench)) == 1


def test_a_nic_that_a_reboot_loses_is_not_confused_with_the_heir_to_its_name(settled):
    bench = settled(count=2, has_store=True)
    lost, heir = bench.node.nics
    late = nics.in_slot(MANAGEMENT, 9)  # whose driver loads after the exporter: it is no new card
    bench.node.replug_nic(late)
    bench.run(90)
    lost.on_bus, heir.name, late.is_listed = False, lost.name, False
    bench.reboot()
    bench.sample()
    late.is_listed = True
    bench.node.replug_nic(late)
    assert found_in(bench, 720) == {(lost.address, "nic_down")}
    assert [entry.name for entry in silence(bench, lost.address)] == ["nic_down"]


def test_ack_takes_one_nic_until_its_fault_comes_again(settled):
    bench = settled(has_store=True)
    first, second, *_ = bench.node.nics
    for nic in (first, second):
        nic.set_link(up=False)
    assert len(Scrape.of(bench.run(120)).all("node_health_finding", reason="nic_down")) == 1
    with pytest.raises(HistoryError, match="mlx5_2 has no finding"):
        silence(bench, "mlx5_2")
    silence(bench, "mlx5_0", "nic_down")
    assert Scrape.of(bench.sample()).by("nic", "nic_health_finding") == {"mlx5_1": 1}
    ack(bench, "mlx5_1:1")
    scrape = Scrape.of(bench.sample())
    assert found(bench.snapshot) == {("mlx5_0", "nic_down")}
    assert not scrape.all("nic_health_finding") and not scrape.all("node_health_finding")
    assert scrape.value("health_acknowledged", reason="nic_down") == 1
    assert exit_status(judge(bench.snapshot, None), None) == 0
    first.set_link(up=True)
    bench.run(120)
    first.set_link(up=False)
    assert Scrape.of(bench.run(120)).by("nic", "nic_health_finding") == {"mlx5_0": 1}


@pytest.mark.parametrize(("listed", "status"), [((), 1), (("nic_down",), 2)])
def test_schedulers_act_only_where_the_site_says_so(settled, listed, status):
    bench = settled(health={"unhealthy": listed})
    bench.node.nics[3].set_link(up=False)
    report, verdict = judge(bench.run(120), None), verdict_on(bench.snapshot)
    assert exit_status(report, None) == status
    assert report.summary == "1 healthy; mlx5_3 nic_down (simulated)"
    assert (exit_status(report, "unhealthy"), verdict.status) == (len(listed), str(bool(listed)))
    if listed:
        assert verdict.message == "Simulated. NIC mlx5_3: nic_down; action: check_link."
        reason = describe(report.gpus, report.node_findings, simulated=False)
        assert reason == "mlx5_3 nic_down; action: check_link (rocm-exporter)" and is_ours(reason)


def test_status_lists_the_ports_and_their_findings(settled):
    bench = settled(count=2)
    bench.node.nics[1].set_link(up=False)
    lines = render(Console(file=io.StringIO(), width=100), overview(bench.run(120)))
    said = [" ".join(line.plain.split()) for line in lines]
    assert "mlx5_0 up healthy 400 Gb/s 100 Gb/s 90 Gb/s Ethernet, ens0np0" in said
    assert "mlx5_1 down degraded - 0 Gb/s 0 Gb/s Ethernet, ens1np0" in said
    assert "NIC mlx5_1: nic_down, degraded" in said


def test_a_tenant_sees_only_the_links_of_its_own_gpus_nics(settled):
    bench = settled(count=2)
    bench.node.nics[1].set_link(up=False)
    whole, gpu = bench.run(120), bench.gpu.address
    near = msgspec.structs.replace(whole.nics[0], gpus={gpu: "PXB", "0000:99:00.0": "PXB"})
    far = msgspec.structs.replace(whole.nics[1], gpus={"0000:99:00.0": "PXB"})
    held = Allocation(gpu=gpu, pod="train", namespace="lab")
    whole = msgspec.structs.replace(whole, nics=(near, far), allocations=(held,))
    view = TenantFilter("lab", None, None).view(whole)
    served = {s.name for s in Scrape.of(view).samples if s.labels.get("nic") == "mlx5_0"}
    assert {name for name in served if not name.endswith("_info")} == {
        "amdgpu_nic_link_up",
        "amdgpu_nic_speed_bytes_per_second",
    }
    encoded = msgspec.json.encode(view)
    assert b"mlx5_1" not in encoded and b"0000:99" not in encoded
    assert view.nics[0].readings.transmit_bytes_per_second is None
    assert not TenantFilter("other", None, None).view(whole).nics


@pytest.mark.parametrize("seed", range(6))
def test_random_events_raise_only_the_real_fault_and_lower_no_total(settled, seed):
    chance = random.Random(seed)
    bench = settled(chance.choice(CARDS[:4]), 3, has_store=True)
    node, (culprit, *others) = bench.node, bench.node.nics
    unused, management = nics.in_slot(culprit.card, 8, is_up=False), nics.in_slot(MANAGEMENT, 9)
    virtual = nics.in_slot(culprit.card, 10, physical_function=culprit.folder, load=0.1)
    for nic in (unused, management, virtual):
        node.replug_nic(nic)
    bench.run(90)
    totals = {}

    def replug(nic, **changes):
        vars(nic).update(changes)
        node.replug_nic(nic)

    def reload_driver(nic):
        nic.counts.clear()
        replug(nic)
        nic.counts.update(link_downs=4, crc_errors=900, symbol_errors=900)

    def reboot(nic):
        totals.clear()
        bench.reboot()
        nic.counts.update(link_downs=6)

    events = [
        lambda nic: replug(nic, name=f"rdma{chance.randrange(10**6)}"),
        lambda nic: replug(nic, is_listed=False, netdev_in_pod="net1"),
        lambda nic: replug(nic, is_listed=True, netdev_in_pod=None),
        lambda nic: setattr(nic, "answers", not nic.answers),
        lambda nic: nic.counts.update(no_buffer=chance.randrange(2**30), timeouts=999),
        lambda _: replug(virtual, on_bus=not virtual.on_bus),
        lambda _: management.set_link(up=not management.is_up),
        lambda _: management.counts.update(crc_errors=5000),
        lambda _: bench.restart_exporter(),
        lambda _: bench.restart_worker(),
        reload_driver,
        reboot,
    ]
    broke_at = chance.randrange(20, 50)
    for step in range(80):
        chance.choices(events, [3] * 11 + [1])[0](chance.choice(others))
        if step == broke_at:
            culprit.set_link(up=False)
        was_found, snapshot = found(bench.snapshot), bench.sample()
        real = {(culprit.name, "nic_down")} if step > broke_at else set()
        assert was_found <= found(snapshot) <= real
        for nic in snapshot.nics:
            if nic.readings and not nic.info.virtual_function:
                counts = {"sent": nic.readings.transmit_bytes, **nic.readings.errors}
                for kind, count in counts.items():
                    assert count >= totals.get((nic.info.address, kind), 0)
                    totals[nic.info.address, kind] = count
    assert found(bench.run(720, 90)) == real
    assert [(entry.name, entry.end) for entry in findings(bench)] == [("nic_down", None)]
