"""docs/configuration.md, from the settings' declarations."""

from collections.abc import Iterable
from typing import get_args

from msgspec import inspect

from docs.source.markdown import code, page, table
from rocm_exporter.settings import DAY, SamplerSettings, ServeSettings
from rocm_exporter.settings_file import MAX_BYTES
from rocm_exporter.settings_parser import Setting, declared

SETTING_GROUPS = {
    "sampling": "Sampling",
    "health": "Health thresholds",
    "rest": "Serving",
    "remote": "Reading another exporter",
}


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
            return f"list of up to {kind.max_length}" if kind.max_length else "list"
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
        {MAX_BYTES >> 20} MiB, with exit status 2.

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
