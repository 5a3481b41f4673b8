"""How /metrics/amd differs from AMD's device-metrics-exporter 1.5."""

from rocm_exporter.metrics.compat.amd import amd_metrics
from rocm_exporter.metrics.compat.peer import Caveat, ForeignValues, Gap, LabelGap, Peer

_CAVEATS = (
    Caveat(("gpu_health",),
           "It follows our health rules, which also cover resets, hangs, heat and lost GPUs. It is "
           "absent while the state is unknown."),
    Caveat(("gpu_edge_temperature",),
           "MI300 and later have no edge sensor. Use `gpu_junction_temperature` there."),
    Caveat(("gpu_hbm_temperature", "gpu_voltage", "gpu_*_voltage"),
           "Only cards that report this sensor have it, and an MI300 does not."),
    Caveat(("gpu_average_package_power", "gpu_mma_activity"), "Only cards before MI300 have it."),
    Caveat(("gpu_package_power", "gpu_vcn_busy_instantaneous", "gpu_violation_*", "pcie_bandwidth"),
           "Only MI300 and later have it."),
    Caveat(("gpu_*_power", "gpu_power_usage"),
           "Later partitions, and the second die of an MI250X, have no series instead of a 0."),
    Caveat(("gpu_energy_consumed",),
           "It starts again from 0 at a reboot, so use `increase()` rather than `delta()`."),
    Caveat(("gpu_gfx_busy_instantaneous",),
           "It is the mean of the XCCs. A partition has it only from metrics table 1.6 on."),
    Caveat(("gpu_vcn_busy_instantaneous",), "It is the mean of the board's video engines."),
    Caveat(("gpu_violation_gfx_clock_below_host_limit_*", "gpu_violation_low_utilization_*"),
           "It is that of the XCC which was held back longest."),
    Caveat(("gpu_violation_*_accumulated", "gpu_violation_current_accumulated_counter"),
           "It counts milliseconds from the exporter's start, not the firmware's ticks. The ratio "
           "of two such rates is the same."),
    Caveat(("gpu_clock",), "Each `clock_type` has one series. `system` is the mean of the XCCs."),
    Caveat(("gpu_ecc_*",), "It is absent for a block that the driver does not report."),
    Caveat(("pcie_max_speed",), "It is the most that both the card and its slot can do."),
)  # fmt: skip
_GAPS = (
    Gap(("gpu_prof_*",),
        "Profiler counters need work to be submitted to the GPU, and we submit none.",
        "`gpu_gfx_activity` and `gpu_umc_activity`"),
    Gap(("gpu_vcn_activity", "gpu_jpeg_activity", "gpu_jpeg_busy_instantaneous"),
        "Single video engines are not read.", "`amdgpu_video_utilization_ratio`"),
    Gap(("gpu_min_clock", "gpu_max_clock"), "The clocks' limits are not read.",
        "`amdgpu_below_clock_limit_seconds_total`"),
    Gap(("gpu_vram_max_bandwidth",), "The memory's top speed is not read.", "`gpu_umc_activity`"),
    Gap(("gpu_*_visible_vram",), "The part of VRAM that the CPU sees is not read.",
        "`gpu_used_vram` and `gpu_total_vram`"),
    Gap(("gpu_xgmi_nbr_*",), "These counters must be programmed, and we only read.",
        "`gpu_xgmi_link_rx` and `gpu_xgmi_link_tx`"),
    Gap(("pcie_rx", "pcie_tx", "pcie_bidirectional_bandwidth"),
        "PCIe traffic is read only as a rate, for both directions together.", "`pcie_bandwidth`"),
    Gap(("gpu_afid_errors",), "CPER error records are not read.", "`amdgpu_health_finding`"),
    Gap(("gpu_process_cu_occupancy",), "No series is of a single process.",
        "`amdgpu_container_utilization_ratio`"),
    Gap(("rdma_*_cnp_pkts", "rdma_rx_ecn_pkts"), "NICs have only our own names.",
        "`amdgpu_nic_congestion_total`"),
    Gap(("rdma_req_rx_pkt_seq_err", "rdma_req_tx_retry_excd_err", "rdma_resp_rx_outof_buf",
         "rdma_resp_rx_outouf_seq"), "NICs have only our own names.", "`amdgpu_nic_errors_total`"),
    Gap(("nic_*", "lif_*", "qp_*", "rdma_*", "eth_*", "ifoe_*"),
        "Of a NIC, only the link, RDMA bytes, and some errors and congestion are read.",
        "`amdgpu_nic_link_up` and its like, or AMD's exporter for the NICs alone"),
)  # fmt: skip
_LABEL_GAPS = (
    LabelGap(("xcc_index", "clock_index"), "One series stands for all of a GPU's engines.",
             is_detail=True),
    LabelGap(("card_vendor",), "Every card is AMD's.", is_detail=True),
    LabelGap(("kfd_process_id", "process_id"),
             "No series carries a PID. `rocm-exporter status` lists the processes."),
)  # fmt: skip
_FOREIGN_VALUES = (
    ForeignValues(("clock_type",), r"gpu_clock_type|fabric|dce|pcie",
                  "Its values are `system`, `memory`, `soc`, `video` and `data`.",
                  ours=r"(?<!_)(system|memory|soc|video|data)"),
    ForeignValues(("pod", "container", "namespace"), r"metrics-exporter|kube-amd-gpu",
                  "It names the workload, never the exporter's own pod."),
)  # fmt: skip

AMD = Peer(
    title="AMD's exporter",
    route="/metrics/amd",
    metrics={metric.name: metric for metric in amd_metrics("")},
    caveats=_CAVEATS,
    gaps=_GAPS,
    label_gaps=_LABEL_GAPS,
    foreign_values=_FOREIGN_VALUES,
    # Prometheus gives these names where the target's own labels win, without `honor_labels`.
    renamed_labels={f"exported_{name}": name for name in ("pod", "namespace", "container")},
    telling_labels=frozenset(
        ("gpu_id", "gpu_uuid", "gpu_partition_id", "card_model", "card_series", "card_vendor")
    ),
)
