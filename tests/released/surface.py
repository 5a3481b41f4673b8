"""Lists what users may rely on. At a release, run it to write that release's list."""

import inspect
import json
import re

import click
import msgspec.inspect
import yaml

import rocm_exporter
from rocm_exporter.cli.main import commands
from rocm_exporter.health.rules import BY_REASON
from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.metrics.compat.amd import amd_metrics
from rocm_exporter.metrics.compat.dcgm import dcgm_metrics
from rocm_exporter.reports.keys import KEYS
from rocm_exporter.settings import SamplerSettings, ServeSettings
from rocm_exporter_backendai.settings import PluginSettings
from tests.support.components import CHECKOUT


def surface():
    """Each thing, with the parts that it must keep."""
    snapshot = msgspec.inspect.type_info(rocm_exporter.Snapshot)
    methods = [
        name
        for name, _ in inspect.getmembers(rocm_exporter.Sampler)
        if re.match("[^_]|__a[ei]", name)
    ]
    things = {
        "library": rocm_exporter.__all__,
        "Sampler's members": methods,
        "Sampler's arguments": keys(msgspec.inspect.type_info(SamplerSettings)),
        "config keys": keys(msgspec.inspect.type_info(ServeSettings)),
        "plugin's keys": keys(msgspec.inspect.type_info(PluginSettings)),
        "snapshot's fields": keys(snapshot),
        "findings' reasons": list(BY_REASON),
        "chart's values": values(read("helm/rocm-exporter/values.yaml")),
        "dashboards": [read(path)["uid"] for path in CHECKOUT.glob("dashboards/grafana/*.json")],
        **dict(flags("rocm-exporter", commands)),
    }
    things["rocm-exporter usage"] += [f"--by {key}" for key in KEYS]
    for kind, file in (("alert", "alerts"), ("record", "recording")):
        groups = read(f"dashboards/prometheus/{file}.yaml")["groups"]
        things[f"{kind} rules"] = [r[kind] for g in groups for r in g["rules"] if kind in r]
    for metric in (*CATALOGUE, *amd_metrics(""), *dcgm_metrics()):
        things[f"{metric.kind} {metric.prometheus_name}"] = metric.selector.labels
    things["OpenTelemetry names"] = [metric.otel_name for metric in CATALOGUE]
    return {name: sorted(set(parts)) for name, parts in things.items()}


def read(path):
    return yaml.load((CHECKOUT / path).read_text(), yaml.CSafeLoader)


def keys(kind):
    if isinstance(kind, msgspec.inspect.StructType):
        return [
            key
            for field in kind.fields
            for key in (field.name, *(f"{field.name}.{inner}" for inner in keys(field.type)))
        ]
    inner = [
        getattr(kind, name) for name in ("type", "item_type", "value_type") if hasattr(kind, name)
    ]
    return [key for each in (*inner, *getattr(kind, "types", ())) for key in keys(each)]


def values(tree):
    if not isinstance(tree, dict):
        return []
    return [key for name in tree for key in (name, *(f"{name}.{k}" for k in values(tree[name])))]


def flags(name, command):
    names = [spelling for each in command.params for spelling in each.opts]
    choices = [
        f"{each.opts[0]} {choice}"
        for each in command.params
        if isinstance(each.type, click.Choice)
        for choice in each.type.choices
    ]
    yield name, names + choices
    if isinstance(command, click.Group):
        for inner in command.list_commands(None):
            yield from flags(f"{name} {inner}", command.get_command(None, inner))


if __name__ == "__main__":
    # One line for each thing.
    print(re.sub(r"\n {2,}|\n (?=\])", " ", json.dumps(surface(), indent=1)))
