"""Simulated RDMA NICs: what each one counts, and the files that its driver makes of that.

The drivers are those of Linux 7.2, in drivers/infiniband, and HPE's shs-cxi-driver.
"""

import errno
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rocm_exporter.simulator import pci
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.tree import FileContent, FileContents, ReadFailure, Tree

LINK_SHARE = 0.3  # of its speed, that a NIC carries while its GPU is fully busy
_RATES = {400: "4X NDR", 200: "2X NDR", 100: "1X NDR", 40: "4X QDR", 25: "1X EDR"}


@dataclass(frozen=True, kw_only=True)
class NicCard:
    prefix: str  # of its names
    driver: str | None  # of its PCI function; None if it is software
    ids: tuple[int, int] = (0, 0)
    firmware: str = ""
    board_id: str = ""
    link_layer: str = "Ethernet"
    gigabits: int = 400
    counters: Callable[["SimulatedNic"], FileContents]


def _first_counts() -> Counter[str]:
    """Each has a value of its own, so that a swap shows."""
    events = """link_downs link_integrity overruns recoveries symbol_errors receive_errors discards
        crc_errors icrc_errors fec_failures retries_exhausted naks out_of_sequence timeouts
        no_buffer ecn_marks cnps_sent cnps_handled wait_ticks"""
    return Counter({name: number for number, name in enumerate(events.split(), 1)})


@dataclass(kw_only=True, eq=False)
class SimulatedNic:
    """One NIC's true state. After a change of its name or its place, call `node.replug_nic`."""

    card: NicCard
    name: str
    netdev: str
    folder: str  # of its PCI function
    gpu: SimulatedGpu | None = None  # whose load its traffic follows
    physical_function: str | None = None  # its folder, if this is a virtual function on the host
    on_bus: bool = True
    is_bound: bool = True  # False if its PCI driver has failed to start
    is_listed: bool = True  # False if the host has no RDMA device of it
    netdev_in_pod: str | None = None  # the name that it has there, while the host lacks it
    bond: str | None = None  # of which its netdev is a part
    is_up: bool = True
    gigabits: int | None = None  # None for the card's best
    load: float | None = None  # the part of its speed that it carries; None to follow its GPU
    counts: Counter[str] = field(default_factory=_first_counts)  # with "sent" and "received" bytes
    per_second: dict[str, float] = field(default_factory=dict)  # counts that rise by themselves
    is_restricted: bool = False  # its firmware refuses `counters/`
    most_rate: int = 400  # Linux before 6.6 shows at most 100 Gb/s, but for mlx5
    answers: bool = True  # False while its firmware fails each command
    _fractions: dict[str, float] = field(default_factory=dict)

    @property
    def address(self) -> str:
        return self.folder.rpartition("/")[2]

    @property
    def class_path(self) -> str:
        return f"{'cxi' if self.card.link_layer == 'Slingshot' else 'infiniband'}/{self.name}"

    @property
    def state_file(self) -> str:
        if self.card.link_layer == "Slingshot":
            return f"{self.folder}/properties/link"
        return f"{self.folder}/{self.class_path}/ports/1/state"

    def set_link(self, *, up: bool) -> None:
        self.counts["link_downs"] += self.is_up and not up
        self.is_up = up

    def advance(self, seconds: float) -> None:
        load = self.load
        if load is None:
            load = LINK_SHARE * self.gpu.effort if self.gpu else 0.0
        sent = load * (self.gigabits or self.card.gigabits) * 1e9 / 8 if self.is_up else 0.0
        for name, rate in ({"sent": sent, "received": 0.9 * sent} | self.per_second).items():
            whole, self._fractions[name] = divmod(self._fractions.get(name, 0) + rate * seconds, 1)
            self.counts[name] += int(whole)


def _in_folder(folder: str, files: FileContents) -> dict[str, FileContent]:
    return {f"{folder}/{name}": content for name, content in files.items()}


def _mlx5_counters(nic: SimulatedNic) -> FileContents:
    """mlx5/mad.c and mlx5/counters.c"""
    counts, is_infiniband = nic.counts, nic.card.link_layer == "InfiniBand"
    sticking = {
        "link_downed": ("link_downs", 8),
        "link_error_recovery": ("recoveries", 8),
        "symbol_error": ("symbol_errors", 16),
        "port_rcv_errors": ("receive_errors", 16),
        "port_xmit_discards": ("discards", 16),
        "local_link_integrity_errors": ("link_integrity", 4),
        "excessive_buffer_overrun_errors": ("overruns", 4),
        "port_xmit_wait": ("wait_ticks", 32),
    }
    standard: dict[str, FileContent] = {
        file: min(counts[name], 2**bits - 1) if is_infiniband else 0
        for file, (name, bits) in sticking.items()
    }
    standard |= {"port_xmit_data": counts["sent"] >> 2, "port_rcv_data": counts["received"] >> 2}
    if nic.is_restricted:
        standard = dict.fromkeys(standard, ReadFailure(errno.EINVAL))
    wrapping = {
        "req_transport_retries_exceeded": "retries_exhausted",
        "packet_seq_err": "naks",
        "out_of_sequence": "out_of_sequence",
        "local_ack_timeout_err": "timeouts",
        "out_of_buffer": "no_buffer",
    }
    own = {file: counts[name] % 2**32 for file, name in wrapping.items()}
    own |= {"lifespan": 12, "rx_icrc_encapsulated": counts["icrc_errors"]}
    if not is_infiniband:
        own |= {
            "np_ecn_marked_roce_packets": counts["ecn_marks"],
            "np_cnp_sent": counts["cnps_sent"],
            "rp_cnp_handled": counts["cnps_handled"],
        }
    return _in_folder("counters", standard) | _in_folder("hw_counters", own)


def _own_counters(nic: SimulatedNic, **names: str) -> dict[str, FileContent]:
    return _in_folder("hw_counters", {file: nic.counts[name] for file, name in names.items()})


def _bnxt_counters(nic: SimulatedNic) -> FileContents:
    """bnxt_re/hw_counters.c, which cuts the counts in `counters/` short, or leaves them at 0."""
    standard = {
        "port_xmit_data": nic.counts["sent"] // 4 % 2**32,
        "port_rcv_data": nic.counts["received"] // 4 % 2**32,
        "port_rcv_errors": nic.counts["receive_errors"] % 2**16,
        "port_xmit_discards": nic.counts["discards"] % 2**16,
        "link_downed": 0,
        "symbol_error": 0,
    }
    return _in_folder("counters", standard) | _own_counters(
        nic,
        tx_bytes="sent",
        rx_bytes="received",
        rx_roce_errors="receive_errors",
        tx_roce_discards="discards",
        max_retry_exceeded="retries_exhausted",
        packet_seq_err="naks",
        out_of_sequence="out_of_sequence",
        local_ack_timeout_err="timeouts",
        out_of_buffer="no_buffer",
        np_ecn_marked_roce_packets="ecn_marks",
        np_cnp_pkts="cnps_sent",
        rp_cnp_handled="cnps_handled",
    )


def _ionic_counters(nic: SimulatedNic) -> FileContents:
    """Its firmware supplies the names. It has no `counters/`."""
    traffic = {}
    for way, name in (("tx", "sent"), ("rx", "received")):
        multicast = nic.counts[name] // 1000
        traffic[f"{way}_rdma_mcast_bytes"] = multicast
        traffic[f"{way}_rdma_ucast_bytes"] = nic.counts[name] - multicast
    return _in_folder("hw_counters", traffic) | _own_counters(
        nic,
        req_tx_retry_excd_err="retries_exhausted",
        req_rx_pkt_seq_err="naks",
        resp_rx_outouf_seq="out_of_sequence",
        resp_rx_outof_buf="no_buffer",
        rx_rdma_ecn_pkts="ecn_marks",
        tx_rdma_cnp_pkts="cnps_sent",
        rx_rdma_cnp_pkts="cnps_handled",
    )


def _rxe_counters(nic: SimulatedNic) -> FileContents:
    """rxe/rxe_hw_counters.c"""
    return _own_counters(
        nic,
        sent_bytes="sent",
        rcvd_bytes="received",
        retry_exceeded_err="retries_exhausted",
        rcvd_seq_err="naks",
        out_of_seq_request="out_of_sequence",
        link_downed="link_downs",
    )


def _slingshot_counters(nic: SimulatedNic) -> FileContents:
    """cass_telem.c"""
    names = {
        "hni_sts_tx_ok_octets": "sent",
        "hni_sts_rx_ok_octets": "received",
        "hni_pcs_uncorrected_cw": "fec_failures",
        "pct_sct_timeouts": "timeouts",
    }
    stamped = {file: f"{nic.counts[name]}@1800000000.000000042" for file, name in names.items()}
    return _in_folder("telemetry", stamped)


CONNECTX7 = NicCard(
    prefix="mlx5_", driver="mlx5_core", ids=(0x15B3, 0x1021), firmware="28.41.1000",
    board_id="MT_0000000838", link_layer="InfiniBand", counters=_mlx5_counters,
)  # fmt: skip
CONNECTX7_ROCE = NicCard(
    prefix="mlx5_", driver="mlx5_core", ids=(0x15B3, 0x1021), firmware="28.41.1000",
    board_id="MT_0000000838", counters=_mlx5_counters,
)  # fmt: skip
THOR2 = NicCard(
    prefix="bnxt_re", driver="bnxt_en", ids=(0x14E4, 0x1760), firmware="231.2.63.0",
    counters=_bnxt_counters,
)  # fmt: skip
POLLARA = NicCard(
    prefix="ionic_", driver="ionic", ids=(0x1DD8, 0x1002), firmware="1.117.1",
    counters=_ionic_counters,
)  # fmt: skip
CASSINI = NicCard(
    prefix="cxi", driver="cxi_ss1", ids=(0x17DB, 0x0501), link_layer="Slingshot", gigabits=200,
    counters=_slingshot_counters,
)  # fmt: skip
SOFT_ROCE = NicCard(prefix="rxe", driver=None, gigabits=25, counters=_rxe_counters)


def beside(gpus: Sequence[SimulatedGpu], card: NicCard) -> list[SimulatedNic]:
    """One for each GPU. A card shares a PCIe switch with its NIC, and an APU or a guest cannot."""
    nics = []
    for index, gpu in enumerate(gpus):
        gpu.shares_switch = gpu.card.switch is not None
        bus = int(gpu.address[5:7], 16)
        folder = pci.device_folder(f"0000:{bus + 2:02x}:00.0", has_switch=False)
        if gpu.shares_switch:
            port = f"{pci.above(gpu.folder, 4)}/0000:{bus - 3:02x}:02.0"
            folder = f"{port}/0000:{bus + 1:02x}:00.0"
        name, netdev = f"{card.prefix}{index}", f"ens{index}np0"
        nics.append(SimulatedNic(card=card, name=name, netdev=netdev, folder=folder, gpu=gpu))
    return nics


def in_slot(card: NicCard, index: int, **state: Any) -> SimulatedNic:
    """One that is beside no GPU. Up to 32 have a place of their own."""
    folder = f"sys/devices/pci0001:00/0001:00:{index:02x}.0/0001:{index + 1:02x}:00.0"
    if not card.driver:
        folder = f"sys/devices/virtual/{card.prefix}{index}"
    name, netdev = f"{card.prefix}{index}", f"ens{index}np0"
    return replace(SimulatedNic(card=card, name=name, netdev=netdev, folder=folder), **state)


def add(tree: Tree, nic: SimulatedNic) -> None:
    card, folder = nic.card, nic.folder
    if not nic.on_bus:
        return
    if card.driver:
        shares_switch = nic.gpu and nic.gpu.shares_switch
        port_ids = pci.SHARED_SWITCH if shares_switch else (pci.AMD_CPU, 0x14EB)
        pci.plug_bridge(tree, pci.above(folder), port_ids, 16, 32)
        pci.plug(tree, folder, *card.ids, 0x020700 if card.link_layer == "InfiniBand" else 0x020000)
        tree.write(folder, {"numa_node": nic.gpu.numa_node if nic.gpu else 0})
        for kind in ("max", "current"):
            tree.write(folder, pci.link_files(kind, 16, 32))
        if not nic.is_bound:
            return
        pci.bind(tree, folder, card.driver)
        if nic.physical_function:
            tree.link(f"{folder}/physfn", nic.physical_function)
    update(tree, nic)
    if not nic.netdev_in_pod:
        tree.link(f"sys/class/net/{nic.netdev}", f"{folder}/net/{nic.netdev}")
        if nic.bond:
            tree.link(f"{folder}/net/{nic.netdev}/master", f"sys/devices/virtual/net/{nic.bond}")
    if nic.is_listed:
        if card.driver:
            tree.link(f"{folder}/{nic.class_path}/device", folder)
        tree.link(f"sys/class/{nic.class_path}", f"{folder}/{nic.class_path}")


def remove(tree: Tree, nic: SimulatedNic) -> None:
    """Under whatever names it was added."""
    own = (tree.root / nic.folder).resolve()
    for kind in ("infiniband", "cxi", "net"):
        for link in (tree.root / "sys/class" / kind).glob("*"):
            if link.resolve().is_relative_to(own):
                tree.remove(f"sys/class/{kind}/{link.name}")
    tree.remove(f"sys/bus/pci/drivers/{nic.card.driver}/{nic.address}")
    tree.remove(f"sys/bus/pci/devices/{nic.address}")
    tree.remove(nic.folder)


def update(tree: Tree, nic: SimulatedNic) -> None:
    """Write what moves."""
    if not nic.on_bus or not nic.is_bound:
        return
    card, gigabits = nic.card, nic.gigabits or nic.card.gigabits
    netdev = {
        "carrier_down_count": nic.counts["link_downs"],
        "statistics/rx_crc_errors": nic.counts["crc_errors"],
        "speed": gigabits * 1000 if nic.is_up else -1,
    }
    if not nic.netdev_in_pod:
        tree.write(f"{nic.folder}/net/{nic.netdev}", netdev)
    if not nic.is_listed:
        return
    if card.link_layer == "Slingshot":
        link = {"properties/link": int(nic.is_up), "properties/speed": gigabits * 1000}
        tree.write(nic.folder, _as_answered(nic, {**link, **card.counters(nic)}))
        return
    device = f"{nic.folder}/{nic.class_path}"
    tree.write(device, {"fw_ver": card.firmware, "board_id": card.board_id})
    shown = min(gigabits, nic.most_rate) if nic.is_up else 40  # mlx5's default
    asked = {
        "state": "4: ACTIVE" if nic.is_up else "1: DOWN",
        "phys_state": "5: LinkUp" if nic.is_up else "3: Disabled",
        "rate": f"{shown} Gb/sec ({_RATES[shown]})",
    }
    named = nic.netdev_in_pod or nic.netdev
    has_gid = card.link_layer == "Ethernet" and nic.is_up
    kept: FileContents = {
        "link_layer": card.link_layer,
        "gid_attrs/ndevs/0": named if has_gid else ReadFailure(errno.EINVAL),
    }
    tree.write(f"{device}/ports/1", {**kept, **_as_answered(nic, {**asked, **card.counters(nic)})})


def _as_answered(nic: SimulatedNic, files: FileContents) -> FileContents:
    return files if nic.answers else dict.fromkeys(files, ReadFailure(errno.EIO))
