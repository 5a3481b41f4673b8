"""Which of a driver's files gives each of our counts.

The files are told by their names, and not by the driver, since those change with the kernel and
with the firmware. Each source is in Linux's drivers/infiniband, unless it says otherwise.
"""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

TRANSMIT, RECEIVE = "transmit_bytes", "receive_bytes"
LINK_DOWN, CRC = "link_down", "crc"
CONGESTION = ("ecn_marked", "cnp_sent", "cnp_handled", "transmit_wait")  # all others are errors


class CounterSource(NamedTuple):
    files: tuple[str, ...]  # to be added up
    scale: int = 1
    sticks_at: int | None = None
    may_wrap: bool = False  # at 32 bits


CounterTable = Mapping[str, Sequence[CounterSource]]  # by kind; the first that exists is used


def _wide(*names: str) -> CounterSource:
    return CounterSource(tuple(f"hw_counters/{name}" for name in names))


def _any_of(*names: str) -> list[CounterSource]:
    """mlx5's have 32 bits (mlx5/counters.c). ionic's firmware chooses 32 or 64."""
    return [_wide(name)._replace(may_wrap=True) for name in names]


def _standard(name: str, bits: int, scale: int = 1) -> CounterSource:
    """InfiniBand's own counters stop at their maximum. The widths are core/sysfs.c's."""
    return CounterSource((f"counters/{name}",), scale, sticks_at=2**bits - 1)


# `counters/` comes last: bnxt_re cuts its bytes to 32 bits there. Most other devices have 64.
RDMA_TRAFFIC: CounterTable = {
    TRANSMIT: (
        _wide("tx_bytes"),
        _wide("tx_rdma_ucast_bytes", "tx_rdma_mcast_bytes"),
        _wide("sent_bytes"),
        _standard("port_xmit_data", 32, scale=4),
    ),
    RECEIVE: (
        _wide("rx_bytes"),
        _wide("rx_rdma_ucast_bytes", "rx_rdma_mcast_bytes"),
        _wide("rcvd_bytes"),
        _standard("port_rcv_data", 32, scale=4),
    ),
}
# In the order of mlx5, bnxt_re, bnxt_re under its older names, ionic, and rxe.
RDMA_TRANSPORT: CounterTable = {
    "retries_exhausted": _any_of(
        "req_transport_retries_exceeded", "max_retry_exceeded", "req_tx_retry_excd_err",
        "retry_exceeded_err",
    ),
    "sequence_nak": _any_of(
        "packet_seq_err", "seq_err_naks_rcvd", "req_rx_pkt_seq_err", "rcvd_seq_err"
    ),
    "out_of_sequence": _any_of(
        "out_of_sequence", "oos_drop_count", "resp_rx_outouf_seq", "out_of_seq_request"
    ),
    "ack_timeout": _any_of("local_ack_timeout_err", "to_retransmits"),
    "no_buffer": _any_of("out_of_buffer", "rx_out_of_buffer", "resp_rx_outof_buf"),
    "icrc": [_wide("rx_icrc_encapsulated")],
    "receive": [_wide("rx_roce_errors")],
    "transmit_discard": [_wide("tx_roce_discards")],
    "ecn_marked": _any_of("np_ecn_marked_roce_packets", "rx_rdma_ecn_pkts"),
    "cnp_sent": _any_of("np_cnp_sent", "np_cnp_pkts", "tx_rdma_cnp_pkts"),
    "cnp_handled": _any_of("rp_cnp_handled", "rx_rdma_cnp_pkts"),
}  # fmt: skip
# An Ethernet port has these files too, but bnxt_re leaves most at 0 and lets the others wrap.
INFINIBAND_LINK: CounterTable = {
    LINK_DOWN: [_standard("link_downed", 8)],
    "link_recovery": [_standard("link_error_recovery", 8)],
    "symbol": [_standard("symbol_error", 16)],
    "receive": [_standard("port_rcv_errors", 16)],
    "transmit_discard": [_standard("port_xmit_discards", 16)],
    "link_integrity": [_standard("local_link_integrity_errors", 4)],
    "buffer_overrun": [_standard("excessive_buffer_overrun_errors", 4)],
    "transmit_wait": [_standard("port_xmit_wait", 32)],
}
# Below the netdev. Unlike its `carrier` and `speed`, these do not take the RTNL lock.
ETHERNET_LINK: CounterTable = {
    LINK_DOWN: [CounterSource(("carrier_down_count",))],
    CRC: [CounterSource(("statistics/rx_crc_errors",))],
}
# From HPE's shs-cxi-driver, cass_telem.c.
SLINGSHOT_TRAFFIC: CounterTable = {
    TRANSMIT: [CounterSource(("telemetry/hni_sts_tx_ok_octets",))],
    RECEIVE: [CounterSource(("telemetry/hni_sts_rx_ok_octets",))],
}
SLINGSHOT_ERRORS: CounterTable = {
    "fec_uncorrected": [CounterSource(("telemetry/hni_pcs_uncorrected_cw",))],
    "ack_timeout": [CounterSource(("telemetry/pct_sct_timeouts",))],
}


def sources_in(folder: str, table: CounterTable) -> dict[str, CounterSource]:
    """Those that the folder has, by kind, with whole paths. No file is read."""
    found: dict[str, CounterSource] = {}
    for kind, sources in table.items():
        for source in sources:
            paths = tuple(f"{folder}/{name}" for name in source.files)
            if all(map(os.path.exists, paths)):
                found[kind] = source._replace(files=paths)
                break
    return found
