"""What a snapshot tells of missing figures, whether it was taken here or by another exporter."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rocm_exporter.doctor.advice import ADVICE, NOTE, OK, PROBLEM, Diagnosis, unknown_feature
from rocm_exporter.health.rules import advice
from rocm_exporter.model import Finding, Gpu, Readings, Snapshot
from rocm_exporter.views.figures import is_resting

_NAME_SOURCES = {"docker", "kubelet_logs", "kubelet_socket"}
# Old cards' and APUs' tables, which have little more than the text files.
_ONLY_TEXT_FILES = {"1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "2.3", "2.4"}


def diagnose(snapshot: Snapshot) -> Iterator[Diagnosis]:
    if snapshot.stale:
        fix = "Wait for the first sample. If none comes, read the exporter's log."
        yield Diagnosis(PROBLEM, "sampling", "there is no recent sample", "every reading", fix)
    if snapshot.reduced:
        yield Diagnosis(NOTE, "access", snapshot.reduced.note)
    yield from _features(snapshot)
    for finding in snapshot.node_findings:
        if finding.nic:
            yield _from_finding("NICs", "", finding, "")
        else:
            yield _from_finding("node", "", finding, "the GPUs that are gone")
    has_library = bool(snapshot.exporter.library_version)
    each = [(g.address, found) for g in snapshot.gpus for found in _gpu(g, has_library=has_library)]
    yield from for_gpus(each, len(snapshot.gpus))


def for_gpus(each: Iterable[tuple[str, Diagnosis]], gpu_count: int) -> Iterator[Diagnosis]:
    """Says once what holds for several GPUs, and names them."""
    alike = defaultdict(list)
    for address, diagnosis in each:
        alike[diagnosis].append(address)
    for diagnosis, addresses in alike.items():
        which = ", ".join(addresses)
        if len(addresses) == gpu_count > 1:
            which = f"all {len(addresses)}"
        elif diagnosis.level == OK and len(addresses) > 2:
            which = f"{len(addresses)} of {gpu_count}"
        yield diagnosis._replace(text=f"{which}: {diagnosis.text}")


def _features(snapshot: Snapshot) -> Iterator[Diagnosis]:
    features = snapshot.exporter.features
    drivers = {gpu.info.driver_version for gpu in snapshot.gpus if gpu.info.driver_version}
    versions = {
        "driver": " ".join(sorted(drivers)),
        "amdsmi": f"{snapshot.exporter.library_version}, and its wrapper matches",
    }
    for name, feature in features.items():
        advice = ADVICE.get(name) or unknown_feature(name)
        if feature.up:
            detail = feature.detail and f"({feature.detail})"
            words = filter(None, (advice.working, versions.get(name), detail))
            yield Diagnosis(OK, advice.subject, " ".join(words))
        else:
            text = feature.detail or "it does not work"  # a sidecar is not told why
            yield Diagnosis(PROBLEM, advice.subject, text, advice.missing, advice.fix)
    if snapshot.sequence and "kernel_log" not in features:
        advice = ADVICE["kernel_log"]
        yield Diagnosis(NOTE, advice.subject, "it is turned off", advice.missing, advice.fix)
    if snapshot.gpus and not _NAME_SOURCES & features.keys():
        text = "no Docker, Podman or kubelet is in use, so a container would have only its id"
        yield Diagnosis(NOTE, "names", text)


def _gpu(gpu: Gpu, *, has_library: bool) -> Iterator[Diagnosis]:
    if not gpu.up or not gpu.readings:
        if findings := gpu.health.findings:
            yield _from_finding("GPU", gpu.address, findings[0], "its sensors")
        else:
            fix = "Run `doctor` again. If this stays, look in `dmesg` for the driver's errors."
            yield Diagnosis(PROBLEM, "GPU", "it has not answered lately", "its sensors", fix)
        return
    if gpu.asleep or is_resting(gpu):
        text = "asleep, and left so" if gpu.asleep else "idle, and left unread so that it can sleep"
        yield Diagnosis(NOTE, "GPU", text, "its sensors, until it has work")
        return
    yield _source(gpu, has_library)
    yield from (Diagnosis(NOTE, "GPU", text) for text in _gaps(gpu, gpu.readings))
    if gpu.health.findings:
        reasons = ", ".join(finding.reason for finding in gpu.health.findings)
        text = f"{gpu.health.state} ({reasons}); `rocm-exporter status` says what to do"
        yield Diagnosis(NOTE, "GPU", text)


def _gaps(gpu: Gpu, readings: Readings) -> Iterator[str]:
    """Figures that a GPU which answers does not have."""
    sensors = readings.sensors
    found = {"utilization": sensors.utilization_ratio, "temperature": sensors.temperature_celsius}
    if gpu.info.board in (None, gpu.address):
        found["power"] = sensors.power_watts
    elif sensors.power_watts is None:
        yield "the package's other die reports the power and energy of both"
    if lacking := [name for name, value in found.items() if value in (None, {})]:
        yield f"the firmware reports no {' or '.join(lacking)}"
    if readings.memory.size_bytes is None:
        yield "the driver gives no VRAM figures, as on an APU; those per container still work"
    if not readings.counters.ecc_errors:
        yield "no ECC counts: the card has no ECC, or it is turned off"
    if any(partition.utilization_ratio is None for partition in readings.partitions):
        yield "its table has no utilization for partitions; a newer driver or firmware may"


def _source(gpu: Gpu, has_library: bool) -> Diagnosis:
    table = f"table {gpu.table_version}" if gpu.table_version else "no table"
    if gpu.source == "amdsmi":
        return Diagnosis(OK, "GPU", f"{table}, read through libamd_smi")
    if gpu.table_decoded:
        text = f"{table}, read by the exporter's decoder"
        if has_library:  # else that has been reported
            return Diagnosis(NOTE, "GPU", f"{text}, since {gpu.source_note}")
        return Diagnosis(OK, "GPU", text)
    text = f"{table}; read through the driver's text files, since {gpu.source_note}"
    if not gpu.table_version or gpu.table_version in _ONLY_TEXT_FILES:
        return Diagnosis(NOTE, "GPU", text)
    fix = (
        "Install a ROCm as new as the driver, or a newer exporter. If that does not help, run "
        "`doctor --capture FILE`, and send the file in a bug report."
    )
    missing = "throttling, XGMI, the partitions' load and the energy counter"
    return Diagnosis(PROBLEM, "GPU", text, missing, fix)


def _from_finding(subject: str, address: str, finding: Finding, missing: str) -> Diagnosis:
    fix = advice(finding.action, address) or finding.action
    return Diagnosis(PROBLEM, subject, f"{finding.reason}: {finding.evidence}", missing, fix)
