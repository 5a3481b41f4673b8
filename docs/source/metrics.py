"""docs/metrics.md, from the catalogue."""

from docs.source.markdown import code, page, table
from rocm_exporter.health.kernel_messages import EVENTS
from rocm_exporter.metrics.catalogue import SECTIONS
from rocm_exporter.metrics.process import PROCESS_METRICS


def metrics() -> str:
    introduction = f"""
        # Metrics

        Every name below has the prefix `amdgpu_`. Values are in base units, such as bytes and
        seconds, and ratios run from 0 to 1. A name that ends in `_total` is a counter, which never
        falls while the exporter runs. The [glossary](glossary.md) explains the hardware's terms.

        - **A reading that is missing, or older than three intervals, is left out.** It is never
          reported as 0. `amdgpu_up` and the health series are still there.
        - Power and energy are those of the whole package. An MI250X reports them on its first die
          only.
        - Some firmware reports 100 % utilization on an idle GPU. If you alert on utilization, also
          check the GPU's power or its processes.
        - From the MI350 on, the first GPU of a hive reports the node's and the baseboard's power.
        - Throttling, XGMI, PCIe traffic and each partition's load are available only where the
          exporter [can read the GPU's metrics table](install.md#libamd_smi).

        To leave metrics out, list patterns in [`exclude_metrics`](configuration.md). A pattern must
        match a metric's whole name, with the prefix, or its OpenTelemetry name. The exporter logs a
        pattern that matches nothing.

        ## Labels

        A label with no value is left out, as `partition` is on a GPU that has no partitions.

        - `gpu` is the GPU's PCI address.
        - `cause` is `power`, `current`, `thermal`, `memory_thermal`, `vr_thermal` or `prochot`. For
          time below the clock limit, it is `power`, `thermal` or `low_utilization`.
        - `link` is the number of an XGMI port, or `all` if the firmware counts the ports together.
        - `event` is one of {code(*EVENTS)}.
        """
    sections = [
        part
        for title, rows in SECTIONS.items()
        for part in (
            f"## {title}",
            table(
                ("Name", "Labels", "Meaning", "OpenTelemetry"),
                [(code(m.name), code(*m.selector.labels), m.help, code(m.otel_name)) for m in rows],
            ),
        )
    ]
    process = (
        "## The process",
        "These have Prometheus's standard names, with no prefix. They are not pushed over OTLP.",
        table(("Name", "Meaning"), [(code(m.name), m.help) for m in PROCESS_METRICS]),
    )
    return page("metrics/catalogue.py", introduction, *sections, *process)
