"""How /metrics/dcgm differs from NVIDIA's dcgm-exporter."""

from rocm_exporter.metrics.compat import xid
from rocm_exporter.metrics.compat.dcgm import dcgm_metrics
from rocm_exporter.metrics.compat.peer import Caveat, ForeignValues, Gap, LabelGap, Peer

RESERVED_MEMORY = "DCGM_FI_DEV_FB_RESERVED"
OUR_DEVICES = "card.*"  # the label `device`, which on NVIDIA nodes is like nvidia0
PARTITION = "GPU_I_ID"
WORKLOAD = frozenset(("pod", "namespace", "container", "hpc_job"))
_DEV, _PROF = "DCGM_FI_DEV_", "DCGM_FI_PROF_"


def _dev(*names: str) -> tuple[str, ...]:
    return tuple(_DEV + name for name in names)


_CAVEATS = (
    Caveat(_dev("GPU_TEMP"),
           "On MI300 and later it is the hotspot, as there is no edge sensor. That runs hotter, "
           "so review any threshold."),
    Caveat(_dev("FB_USED*"), "It includes the driver's own few hundred MiB."),
    Caveat(_dev("POWER_USAGE", "*POWER*_LIMIT"),
           "It is the whole package's, and an MI250X has it on its first die only. Review any "
           "threshold in watts."),
    Caveat(_dev("TOTAL_ENERGY_CONSUMPTION"),
           "It starts again from 0 at a reboot, so use `increase()` rather than `delta()`."),
    Caveat(_dev("POWER_VIOLATION"), "A busy Instinct often runs at its power limit."),
    Caveat(_dev("THERMAL_VIOLATION"),
           "It leaves out the heat of memory and regulators, which "
           "`amdgpu_throttled_seconds_total` has."),
    Caveat(_dev("ECC_*", "RETIRED_PENDING"), "A card with no ECC has no series."),
    Caveat(_dev("ECC_DBE_VOL_TOTAL"),
           "Corrupt data that nothing has used yet is a deferred error, and is not counted."),
    Caveat((f"{_PROF}*",), "It is the firmware's figure, not a profiler's."),
    Caveat((xid.NAME,),
           "AMD GPUs have no XIDs, so this is the one nearest to the fault. It returns to 0 when "
           "the fault clears, which `changes()` also counts."),
)  # fmt: skip
_GAPS = (
    Gap((f"{_PROF}PCIE_*", *_dev("PCIE_?X_THROUGHPUT")),
        "PCIe traffic is read for both directions together.",
        "`amdgpu_pcie_traffic_bytes_per_second`"),
    Gap((f"{_PROF}NVLINK_*", *_dev("*NVLINK_*", "NVSWITCH_*"), "DCGM_EXP_P2P_STATUS"),
        "AMD GPUs are linked by XGMI, which has other counters.",
        "`amdgpu_xgmi_link_up`, `amdgpu_xgmi_read_bytes_total` and "
        "`amdgpu_xgmi_written_bytes_total`"),
    Gap((f"{_PROF}*",),
        "Profiler counters need work to be submitted to the GPU, and we submit none.",
        f"`{_PROF}GR_ENGINE_ACTIVE`"),
    Gap(_dev("ENC_UTIL", "DEC_UTIL"), "One engine both encodes and decodes.",
        "`amdgpu_video_utilization_ratio`"),
    Gap((RESERVED_MEMORY,), "The driver's own memory counts as used.", f"`{_DEV}FB_USED`"),
    Gap(_dev("ECC_*_AGG_*"), "The driver's ECC counts do not outlast a reboot.",
        '`amdgpu_health_finding{reason="recurring"}`'),
    Gap(_dev("ECC_*"), "An AMD GPU has other blocks.", "`amdgpu_ecc_errors_total`"),
    Gap(_dev("*_REMAPPED_ROWS", "ROW_REMAP_*", "RETIRED_?BE"),
        "AMD GPUs retire pages instead of rows, and do not say for which kind of error.",
        '`amdgpu_bad_pages` and `amdgpu_health_finding{reason="bad_page_limit"}`'),
    Gap((*_dev("*_VIOLATION", "CLOCK*_REASONS"), "DCGM_EXP_CLOCK_EVENTS_*"),
        "AMD's firmware has other causes of throttling.", "`amdgpu_throttled_seconds_total`"),
    Gap(("DCGM_EXP_XID_ERRORS_*",), "XIDs are NVIDIA's.", "`amdgpu_events_total`"),
    Gap(("DCGM_EXP_GPU_HEALTH_STATUS",), "DCGM's health checks are not ours.",
        "`amdgpu_health_state`"),
    Gap(_dev("SLOWDOWN_TEMP", "SHUTDOWN_TEMP", "*_MAX_OP_TEMP"),
        "An AMD GPU has limits for each sensor.", "`amdgpu_temperature_limit_celsius`"),
    Gap(_dev("POWER_*"), "An AMD GPU has one figure of power, and one limit.",
        f"`{_DEV}POWER_USAGE` and `{_DEV}POWER_MGMT_LIMIT`"),
    Gap(_dev("PCIE_*LINK_*"), "We serve a link's speed instead of its generation.",
        "`amdgpu_pcie_link_transfers_per_second` and `amdgpu_pcie_link_max_lanes`"),
    Gap(_dev("*_CLOCK", "PSTATE"), "An AMD GPU has other clocks.", "`amdgpu_clock_hertz`"),
    Gap(_dev("FAN_SPEED"), "We serve a fan's duty cycle and its rpm.", "`amdgpu_fan_duty_ratio`"),
    Gap(_dev("COUNT"), "We serve it once for the node.", "`amdgpu_exporter_gpus`"),
    Gap(_dev("VGPU_*"), "AMD GPUs need no licence.", "nothing; the query can stay NVIDIA's"),
)  # fmt: skip
_LABEL_GAPS = (
    LabelGap(("GPU_I_PROFILE",), "A partition has only `GPU_I_ID`.", is_detail=True),
    LabelGap(("err_code", "err_msg"), "The XID is the value, so compare that, as in `== 79`.",
             is_detail=True, tells_the_value=True),
    LabelGap(("vgpu", "dra_*"), "It is for NVIDIA's ways of sharing a GPU.", is_detail=True),
    LabelGap(("GPU_I_ID",), "A fault is the whole board's.", is_detail=True),
    LabelGap(("pod", "namespace", "container", "hpc_job"),
             "A fault's series names no workload, so that it carries on when the workload ends.",
             is_detail=True),
    LabelGap(("pod_uid",), "Join with `amdgpu_container_info` for it."),
    LabelGap(("DCGM_FI_*",), "`amdgpu_info` has a GPU's serial and versions."),
)  # fmt: skip
_FOREIGN_VALUES = (
    ForeignValues(("modelName",), r"nvidia|tesla|geforce|quadro|rtx|\b(g?[bh]|[alptv])\d",
                  "Its values are like `AMD Instinct MI300X`. Add yours, with its own thresholds.",
                  ours=r"amd|\.[*+](instinct|radeon|mi\d)"),
    ForeignValues(("device",), r"nvidia", "Its values are like `card0`. Select by `gpu`.",
                  ours=r"card"),
    ForeignValues(("UUID",), r"(GPU|MIG)-", "An AMD GPU's UUID has no `GPU-` in front."),
    ForeignValues(("DCGM_FI_DRIVER_VERSION",), r"^\W*\d{3}", "Its values are like `6.16.6`."),
    ForeignValues(("pod", "container", "namespace"), r"dcgm|gpu-operator|^exporter$",
                  "It names the workload, never the exporter's own pod."),
)  # fmt: skip
_STAND_INS = {
    f"{_DEV}XID_ERRORS": xid.NAME,
    # The names of dcgm-exporter 1.x.
    "dcgm_xid_errors": xid.NAME,
    "dcgm_gpu_utilization": f"{_DEV}GPU_UTIL",
    "dcgm_mem_copy_utilization": f"{_DEV}MEM_COPY_UTIL",
    "dcgm_fb_used": f"{_DEV}FB_USED",
    "dcgm_fb_free": f"{_DEV}FB_FREE",
    "dcgm_power_usage": f"{_DEV}POWER_USAGE",
    "dcgm_total_energy_consumption": f"{_DEV}TOTAL_ENERGY_CONSUMPTION",
    "dcgm_gpu_temp": f"{_DEV}GPU_TEMP",
    "dcgm_memory_temp": f"{_DEV}MEMORY_TEMP",
    "dcgm_sm_clock": f"{_DEV}SM_CLOCK",
    "dcgm_memory_clock": f"{_DEV}MEM_CLOCK",
    "dcgm_pcie_replay_counter": f"{_DEV}PCIE_REPLAY_COUNTER",
    "dcgm_power_violation": f"{_DEV}POWER_VIOLATION",
    "dcgm_thermal_violation": f"{_DEV}THERMAL_VIOLATION",
    "dcgm_ecc_sbe_volatile_total": f"{_DEV}ECC_SBE_VOL_TOTAL",
    "dcgm_ecc_dbe_volatile_total": f"{_DEV}ECC_DBE_VOL_TOTAL",
    "dcgm_retired_pages_pending": f"{_DEV}RETIRED_PENDING",
    "dcgm_fi_prof_gr_engine_active": f"{_PROF}GR_ENGINE_ACTIVE",
    "dcgm_fi_prof_dram_active": f"{_PROF}DRAM_ACTIVE",
}
_RENAMED_LABELS = {
    # Prometheus gives these names where the target's own labels win, without `honor_labels`.
    "exported_pod": "pod",
    "exported_namespace": "namespace",
    "exported_container": "container",
    # The names of dcgm-exporter 1.x.
    "uuid": "UUID",
    "pod_name": "pod",
    "pod_namespace": "namespace",
    "container_name": "container",
}

DCGM = Peer(
    title="dcgm-exporter",
    route="/metrics/dcgm",
    metrics={metric.name: metric for metric in dcgm_metrics()},
    caveats=_CAVEATS,
    gaps=_GAPS,
    label_gaps=_LABEL_GAPS,
    foreign_values=_FOREIGN_VALUES,
    stand_ins=_STAND_INS,
    renamed_labels=_RENAMED_LABELS,
    by_partition=frozenset(
        (
            *_dev("GPU_UTIL", "FB_USED", "FB_FREE", "FB_TOTAL", "FB_USED_PERCENT"),
            f"{_PROF}GR_ENGINE_ACTIVE",
        )
    ),
    telling_labels=frozenset(("modelName", "GPU_I_ID", "GPU_I_PROFILE", "DCGM_FI_DRIVER_VERSION")),
)
