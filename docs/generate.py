"""Writes the reference pages and the chart's settings from the source. `make docs` runs it."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

from msgspec import inspect

from rocm_exporter._helpers.yaml_file import MAX_BYTES
from rocm_exporter.health.kernel_messages import EVENTS
from rocm_exporter.health.rules import ACTIONS, GPUS_MISSING, RULES
from rocm_exporter.metrics.catalogue import SECTIONS
from rocm_exporter.metrics.compat import xid
from rocm_exporter.metrics.compat.amd_peer import AMD
from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from rocm_exporter.metrics.compat.peer import Peer
from rocm_exporter.metrics.process import PROCESS_METRICS
from rocm_exporter.settings import DAY, SamplerSettings, ServeSettings
from rocm_exporter.settings_parser import Setting, declared

DOCS = Path(__file__).parent
CHART_SCHEMA = "../helm/rocm-exporter/values.schema.json"
SETTING_GROUPS = {
    "sampling": "Sampling",
    "health": "Health thresholds",
    "rest": "Serving",
    "remote": "Reading another exporter",
}


def page(source: str, *parts: str) -> str:
    note = f"<!-- Generated from {source} by `make docs`. -->"
    return "\n\n".join([note, *(textwrap.dedent(part).strip() for part in parts)]) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in lines)


def code(*words: object) -> str:
    return ", ".join(f"`{word}`" for word in words if word not in (None, ""))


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


def in_words(value: object, setting: Setting) -> str:
    """A default or a limit, spelt as the config file takes it."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, int | float):
        return str(value)
    if not is_duration(setting):
        return f"{value:g}"
    units = (("d", DAY), ("h", 3600), ("m", 60))
    whole = (f"{value / size:g}{unit}" for unit, size in units if value and value % size == 0)
    return next(whole, f"{value:g}s")


def is_duration(setting: Setting) -> bool:
    return setting.understand("1m") == 60


def declared_type(setting: Setting) -> inspect.Type:
    """With its limits. That a setting may be left out is no part of it."""
    kind = inspect.type_info(ServeSettings)
    for name in setting.path:
        assert isinstance(kind, inspect.StructType)
        kind = next(field.type for field in kind.fields if field.name == name)
    assert isinstance(kind, inspect.Metadata)
    return kind.type.types[0] if isinstance(kind.type, inspect.UnionType) else kind.type


def number_range(kind: inspect.IntType | inspect.FloatType, setting: Setting) -> str:
    least, above, most = (code(in_words(n, setting)) for n in (kind.ge, kind.gt, kind.le))
    if kind.ge is not None:
        return f", {least} or more" if kind.le is None else f", {least} to {most}"
    if kind.gt is not None:
        return f", above {above}" + ("" if kind.le is None else f" and up to {most}")
    return "" if kind.le is None else f", up to {most}"


def allowed_values(setting: Setting) -> str:
    match kind := declared_type(setting):
        case inspect.BoolType():
            return "`true` or `false`"
        case inspect.LiteralType():
            *others, last = get_args(setting.kind)  # in the order of their declaration
            return f"{code(*others)} or {code(last)}" if others else code(last)
        case inspect.IntType():
            return "whole number" + number_range(kind, setting)
        case inspect.FloatType():
            return ("duration" if is_duration(setting) else "number") + number_range(kind, setting)
        case inspect.VarTupleType():
            return f"list of up to {kind.max_length}"
        case inspect.StrType():
            return f"text that matches {code(kind.pattern)}" if kind.pattern else "text"
    raise TypeError(f"{setting.key}: say here how to describe {kind}")


def settings_table(settings: Iterable[Setting]) -> str:
    def row(setting: Setting) -> tuple[str, ...]:
        is_unset = setting.default in (None, ())
        default = "" if is_unset else code(in_words(setting.default, setting))
        name = code(setting.key, setting.flag)
        return name, allowed_values(setting), default, setting.description

    return table(("Key and flag", "Type and range", "Default", "Meaning"), map(row, settings))


def configuration() -> str:
    introduction = f"""
        # Configuration

        The exporter runs with no configuration. You can give a setting in three ways, and the first
        of them wins:

        1. As a flag, if the tables below show one.
        2. As an environment variable. For example, `health.retired_pages` is
           `ROCM_EXPORTER_HEALTH_RETIRED_PAGES`. Separate the items of a list with commas.
        3. As a key in the YAML file that `--config` or `ROCM_EXPORTER_CONFIG` names.

        ```yaml
        version: 1
        interval: 5
        expect_gpus: 8
        container_labels: [com.example.team]
        health:
          retired_pages: 256
        ```

        Keep `interval` well below Prometheus's scrape interval. Restart the exporter to apply a
        change.

        The exporter refuses an unknown or repeated key, a wrong value, or a file larger than
        {MAX_BYTES >> 20} MiB. It prints one line that says why, and exits with status 2.

        A key or variable with no value keeps its default. The exceptions are `web_config_file`,
        `namespace`, `pod` and `container`. A blank one of those is refused, because it would turn
        off the passwords or show other tenants.

        ## How to write values

        | Value | How to write it |
        | --- | --- |
        | A key of `health` or `remote` | Nested, or on one line as `health.retired_pages: 256`. |
        | A duration | In seconds, as `5` or `.5`, or as `500ms`, `5s`, `1m30s`, `2h`, `1d`, `1w`. |
        | `off` | Also `false`, `no`, `none` or `disabled`, in any case. `on` gives the default. |
        | A socket | As a path, with or without `unix://`. |
        | `listen` | `:9477` and `[::]:9477` both serve IPv4 and IPv6. In YAML, quote the second. |
        """
    groups: dict[str, list[Setting]] = {title: [] for title in SETTING_GROUPS.values()}
    for setting in declared(ServeSettings):
        is_sampling = setting.key in SamplerSettings.__struct_fields__
        group = setting.path[0] if len(setting.path) > 1 else "sampling" if is_sampling else "rest"
        groups[SETTING_GROUPS[group]].append(setting)
    sections = [f"## {title}\n\n{settings_table(settings)}" for title, settings in groups.items()]
    return page("settings.py", introduction, *sections)


def runbook() -> str:
    introduction = """
        # Runbook

        Find the `reason` of your alert or finding below. [Answer a page](on-call.md) shows how to
        see the evidence for it, and who was affected.

        Names such as `event_seconds` are [health thresholds](configuration.md#health-thresholds)
        that you can set. [Health](health.md) explains how a GPU gets its state.

        ## Actions
        """
    actions = table(
        ("Action", "What to do"), [(code(name), words) for name, words in ACTIONS.items()]
    )
    findings = [
        f"### {rule.reason}\n\n{rule.meaning}\n\n"
        f"- State: **{rule.state}**\n- Action: `{rule.action}`. {ACTIONS[rule.action]}\n"
        f"- It clears {rule.clears}."
        for rule in (*RULES, GPUS_MISSING)
    ]
    return page("health/rules.py", introduction, actions, "## Findings", *findings)


def peer_metrics() -> str:
    introduction = """
        # The other exporters' metrics

        This page lists what `/metrics/amd` and `/metrics/dcgm` serve, and what they lack.
        [`rocm-exporter migrate`](migration.md) checks your own queries against the same tables.

        On both routes:

        - A reading that is missing or older than three intervals is left out, and never 0.
        - A GPU's workload labels name the Slurm job or pod that was given it, or else the one that
          has work on it. A shared GPU has one series, with only the labels that its tenants have in
          common, so that sums stay right. `job_user` and `job_partition` need
          [Slurm's hooks](slurm.md).
        - The host name is `$NODE_NAME` if that is set, and else the machine's.
        - A partition has its board's UUID. A GPU with no unique id, such as some virtual
          functions, has none.
        - Energy starts again from 0 at a reboot, and with no [store](history.md#the-store) at a
          restart too. An MI250X has its power and energy on its first die only.
        - A label with no value is left out. A simulated node adds `simulated="true"`.
        """
    amd = """
        As in AMD's exporter, each partition has a `gpu_id` of its own, and a board's readings are
        on its partition 0. `card_model` is the part number. `deployment_mode` is `vm_vf` for a
        virtual function, and else `baremetal`. Add `cluster_name` when you scrape.
        """
    dcgm = """
        A partition is like a MIG instance: it has `GPU_I_ID`, and its own load and memory. The
        board's other readings appear once, without that label. The host name is in both `Hostname`
        and `hostname`, because dcgm-exporter has renamed that label. The ECC, retired page and XID
        series have no workload labels.
        """
    xids = f"""
        ### The nearest XID

        XIDs are NVIDIA's codes for faults, so `DCGM_FI_DEV_XID_ERRORS` is not served. `migrate`
        adds `{xid.NAME}` to your queries instead. Its value is the first XID below that
        applies to the GPU. A [finding](runbook.md) counts while it lasts, and an event in the
        kernel log for {xid.EVENT_SECONDS // 60} minutes.
        """
    rows = [(str(x.code), x.meaning, code(*x.reasons), code(*x.events)) for x in xid.XIDS]
    return page(
        "metrics/compat",
        introduction,
        *_peer_parts(AMD, amd),
        *_peer_parts(DCGM, dcgm),
        xids,
        table(("XID", "On an NVIDIA GPU", "Our findings", "Our events"), rows),
    )


def _peer_parts(peer: Peer, introduction: str) -> list[str]:
    blocks = re.compile(r"gpu_ecc_(?!.*_total)")  # three names for each of 19 blocks
    served = [
        (code(name), " ".join([metric.help, *peer.caveats_of(name)]))
        for name, metric in peer.metrics.items()
        if not blocks.match(name)
    ]
    if by_block := [name for name in peer.metrics if blocks.match(name)]:
        names = dict.fromkeys(name.split("_", 3)[3] for name in by_block)
        served.append((code("gpu_ecc_*_BLOCK"), f"The same for one block: {code(*names)}."))
    lacking = [(code(*gap.names), gap.why, gap.nearest) for gap in peer.gaps]
    other_labels = [(code(*each.labels), each.why) for each in peer.label_gaps]
    other_labels += [(code(*each.labels), each.why) for each in peer.foreign_values]
    return [
        f"## `{peer.route}`, for {peer.title}",
        introduction,
        f"Labels: {code(*sorted(peer.labels, key=str.swapcase))}.",
        table(("Served", "Meaning"), served),
        table(("Not served", "Why", "Nearest"), lacking),
        table(("Label", "How it differs"), other_labels),
    ]


def chart_schema() -> str:
    """Only its `definitions` are generated. They check names, since a value has many spellings."""

    def only(keys: Iterable[str], **groups: object) -> dict[str, object]:
        properties = {key: {"$ref": "#/definitions/value"} for key in keys} | groups
        return {"type": ["object", "null"], "additionalProperties": False, "properties": properties}

    settings = list(declared(ServeSettings))
    groups = {
        group: only(s.path[1] for s in settings if s.path[0] == group)
        for group in dict.fromkeys(s.path[0] for s in settings if len(s.path) > 1)
    }
    definitions = {
        "value": {"type": ["string", "number", "boolean", "array", "null"]},
        "config": {"$comment": "Generated from settings.py by `make docs`."}
        | only((s.key for s in settings), **groups),
    }
    text = re.sub(r'\{\s+("\$ref".*)\s+}', r"{\1}", json.dumps(definitions, indent=2))
    by_hand = (DOCS / CHART_SCHEMA).read_text().partition('"definitions":')[0]
    return f'{by_hand}"definitions": {textwrap.indent(text, "  ").lstrip()}\n}}\n'


PAGES = {
    "metrics.md": metrics,
    "configuration.md": configuration,
    "runbook.md": runbook,
    "peer-metrics.md": peer_metrics,
    CHART_SCHEMA: chart_schema,
}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write())
