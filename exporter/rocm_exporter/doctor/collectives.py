"""What slows collective calls between nodes, after AMD's guide to cluster networking."""

import glob
from collections.abc import Iterator, Mapping

import msgspec

from rocm_exporter._helpers.probe import run_probe
from rocm_exporter.doctor.advice import NOTE, OK, PROBLEM, Diagnosis
from rocm_exporter.doctor.node import for_gpus
from rocm_exporter.doctor.pci_survey import PathSurvey, SurveyPaths
from rocm_exporter.hardware.files import read_text
from rocm_exporter.hardware.sysfs import PcieLink
from rocm_exporter.health.nics import USED_BYTES
from rocm_exporter.model import Gpu, Nic, NicReadings, Snapshot
from rocm_exporter.network.pairing import PHB, PIX, PXB, SYS
from rocm_exporter.network.ports import ETHERNET
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.views.figures import is_resting

FABRIC_SPEED = 100e9 / 8  # a slower Ethernet port that has carried no RDMA is a management NIC
_WAYS = {PIX: "one switch", PXB: "switches", PHB: "a CPU", SYS: "two CPUs"}
_UNCHECKED = "ACS, the IOMMU and the links to its NICs are not checked"
_IN_A_GUEST = Diagnosis(NOTE, "PCIe", f"{_UNCHECKED}: a guest cannot see the host's")
_LINK_FIX = "Reseat the card, and check that its slot has all its lanes and its PCIe generation."


def diagnose_collectives(
    snapshot: Snapshot, settings: SamplerSettings, *, is_remote: bool = False
) -> Iterator[Diagnosis]:
    nics = [nic for nic in snapshot.nics if _is_for_collectives(nic)]
    if not nics or not snapshot.gpus:
        return
    count = len(snapshot.gpus)
    yield from for_gpus([(g.address, _pairing(g, snapshot)) for g in snapshot.gpus if g.up], count)
    if is_remote:
        yield Diagnosis(NOTE, "PCIe", "to check ACS, the IOMMU and the links, leave out --url")
        return
    yield _numa_balancing(settings.procfs)
    if " hypervisor" in _cpu_flags(settings.procfs):
        yield from for_gpus([(gpu.address, _IN_A_GUEST) for gpu in snapshot.gpus], count)
    else:
        yield from for_gpus(_paths(snapshot, nics, settings), count)


def _is_for_collectives(nic: Nic) -> bool:
    info, readings = nic.info, nic.readings or NicReadings()
    if not info.address or info.virtual_function or not (readings.link_up or nic.gpus):
        return False
    return (
        info.link_layer != ETHERNET
        or (readings.speed_bytes_per_second or 0) >= FABRIC_SPEED
        or (readings.transmit_bytes or 0) >= USED_BYTES
    )


def _pairing(gpu: Gpu, snapshot: Snapshot) -> Diagnosis:
    if kind := next(filter(None, (nic.gpus.get(gpu.address) for nic in snapshot.nics)), None):
        way = _WAYS.get(kind, "the bus")
        return Diagnosis(OK, "pairing", f"its nearest NICs are reached through {way} ({kind})")
    text = "its nearest NICs are unknown, as in a guest whose PCI tree is flat"
    return Diagnosis(NOTE, "pairing", text, "`amdgpu_gpu_nic_info`")


def _cpu_flags(procfs: str) -> str:
    """The first CPU's. The whole file is long, and slow to make."""
    try:
        with open(f"{procfs}/cpuinfo", errors="replace") as lines:
            return next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        return ""


def _numa_balancing(procfs: str) -> Diagnosis:
    mode = read_text(f"{procfs}/sys/kernel/numa_balancing")
    if not mode:
        return Diagnosis(NOTE, "NUMA", "balancing is not checked: the kernel shows no such setting")
    if mode == "0":
        return Diagnosis(OK, "NUMA", "balancing is off")
    text = "balancing is on, and stalls the GPUs whenever it moves their pages"
    fix = "Run `sysctl kernel.numa_balancing=0`, and put that in /etc/sysctl.d."
    return Diagnosis(PROBLEM, "NUMA", text, fix=fix)


def _paths(
    snapshot: Snapshot, nics: list[Nic], settings: SamplerSettings
) -> Iterator[tuple[str, Diagnosis]]:
    awake = {g.address for g in snapshot.gpus if g.up and not g.asleep and not is_resting(g)}
    pairs = {(gpu, nic.info.address or "") for nic in nics for gpu in nic.gpus if gpu in awake}
    order = SurveyPaths(settings.sysfs, sorted(pairs))
    records = run_probe(order, settings.deadline).records if pairs else []
    found = dict(msgspec.json.decode(r, type=tuple[tuple[str, str], PathSurvey]) for r in records)
    has_guests = bool(glob.glob("bus/pci/drivers/*vfio*/*:*", root_dir=settings.sysfs))
    for gpu in snapshot.gpus:
        own = [nic for nic in nics if gpu.address in nic.gpus]
        keys = [(gpu.address, nic.info.address or "") for nic in own]
        if not own:
            continue
        if gpu.address not in awake:
            diagnoses = [Diagnosis(NOTE, "PCIe", f"{_UNCHECKED}: it is asleep or does not answer")]
        elif not found.keys() >= set(keys):
            diagnoses = [Diagnosis(NOTE, "PCIe", f"{_UNCHECKED}: a read of them did not end")]
        elif any(found[key].is_virtual for key in keys):
            diagnoses = [_IN_A_GUEST]
        else:
            surveys = [(nic, found[key]) for nic, key in zip(own, keys, strict=True)]
            diagnoses = list(_judged(gpu, surveys, has_guests))
        yield from ((gpu.address, each) for each in diagnoses)


def _judged(
    gpu: Gpu, surveys: list[tuple[Nic, PathSurvey]], has_guests: bool
) -> Iterator[Diagnosis]:
    if redirects := {port: r for _, each in surveys for port, r in each.redirects.items()}:
        yield _acs(redirects, has_guests)
    yield _iommu({mode for _, each in surveys for mode in each.iommu_modes})
    narrow = {f.evidence: PROBLEM for f in gpu.health.findings if f.reason == "pcie_width"}
    narrow |= sorted(found for nic, each in surveys for found in _bottlenecks(nic, each))
    if narrow:
        level = PROBLEM if PROBLEM in narrow.values() else NOTE
        yield Diagnosis(level, "PCIe links", "; ".join(narrow), fix=_LINK_FIX)
    elif any(None in each.slowed_links for _, each in surveys):
        yield Diagnosis(
            NOTE, "PCIe links", "not checked: one on the way to its NICs gives no width"
        )
    else:
        yield Diagnosis(OK, "PCIe links", "none on the way to its NICs is narrow")


def _acs(redirects: Mapping[str, bool | None], has_guests: bool) -> Diagnosis:
    if ports := sorted(port for port, is_on in redirects.items() if is_on):
        text = "it sends the NICs' traffic round through the CPU"
        if has_guests:
            return Diagnosis(NOTE, "ACS", f"{text}, but keeps this host's guests apart")
        commands = ", ".join(f"`setpci -s {port} ECAP_ACS+6.w=0`" for port in ports)
        fix = (
            f"Turn ACS off in the BIOS, or after each boot run {commands}. "
            "Keep it if you pass devices to guests."
        )
        return Diagnosis(PROBLEM, "ACS", text, fix=fix)
    if None in redirects.values():
        fix = "Run `doctor` on the host as root, with CAP_SYS_ADMIN."
        text = "not checked: the switches' configuration cannot be read"
        return Diagnosis(NOTE, "ACS", text, fix=fix)
    return Diagnosis(OK, "ACS", "it lets the NICs reach the GPU directly")


def _iommu(modes: set[str | None]) -> Diagnosis:
    if any(mode and mode.startswith("DMA") for mode in modes):
        fix = "Add `iommu=pt` to the kernel's command line, and reboot."
        return Diagnosis(PROBLEM, "IOMMU", "it translates the addresses of each transfer", fix=fix)
    if modes <= {"identity", ""}:
        return Diagnosis(OK, "IOMMU", "it passes transfers through" if any(modes) else "it is off")
    return Diagnosis(NOTE, "IOMMU", "not checked: its mode is unknown")


def _bottlenecks(nic: Nic, survey: PathSurvey) -> Iterator[tuple[str, str]]:
    """Each with its level. A link below its best does no harm while it is faster than the port."""
    speed = nic.readings.speed_bytes_per_second if nic.readings else None
    for link in filter(None, survey.slowed_links):
        lanes, transfers = link.current
        if not speed or (lanes or 0) * (transfers or 0) / 8 < speed:
            now, best = _words(link.current), _words(link.best)
            words = f"on the way to {nic.name}, {link.device} has {now}, and could have {best}"
            yield words, PROBLEM if speed else NOTE


def _words(link: PcieLink) -> str:
    return f"{link[0]} lanes at {(link[1] or 0) / 1e9:g} GT/s"
