"""Settings from the command line, the environment and the config file, in that order of rank."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click
import msgspec

from rocm_exporter.sampling.derived import DerivedSource
from rocm_exporter.sampling.sampler import Sampler
from rocm_exporter.sampling.source import Source
from rocm_exporter.sampling.tenant import Tenant
from rocm_exporter.settings import (
    NEVER_EMPTY,
    SamplerSettings,
    ServeSettings,
    SettingsError,
    declared,
    validate,
)

Command = TypeVar("Command", bound=Callable[..., Any])
_SETTINGS = {setting.key: setting for setting in declared(ServeSettings)}


def setting_flags(*keys: str) -> Callable[[Command], Command]:
    """Give a command --config and the flags of these settings, or with no keys of all."""

    def decorate(command: Command) -> Command:
        for setting in reversed([_SETTINGS[key] for key in keys or _SETTINGS]):
            if setting.flag:
                default = "" if setting.default is None else f" [default: {setting.default}]"
                words = setting.description.replace("`", "") + default
                option = click.option(
                    setting.flag, setting.key, metavar=setting.metavar, help=words
                )
                command = option(command)
        config = click.option("--config", metavar="FILE", help="A YAML file of settings.")
        return config(command)

    return decorate


def load_settings(
    flags: Mapping[str, str | None], defaults: Mapping[str, object] | None = None
) -> ServeSettings:
    """`defaults` are a command's own, and rank below the file."""
    values: dict[str, Any] = dict(defaults or {})
    if path := flags.get("config") or os.environ.get("ROCM_EXPORTER_CONFIG"):
        from rocm_exporter.yaml_file import read_yaml

        from_file = read_yaml(path)
        _check(path, from_file)
        values |= from_file
    # Other ROCM_EXPORTER_ variables are no error: Kubernetes sets some for a Service of that name.
    for setting in _SETTINGS.values():
        flag = flags.get(setting.key)
        text = os.environ.get(setting.variable) if flag is None else flag
        if text is None or (not text and flag is None and setting.key not in NEVER_EMPTY):
            continue
        is_list = isinstance(setting.default, tuple)
        value = [item.strip() for item in text.split(",") if item.strip()] if is_list else text
        *section, name = setting.path
        origin = setting.variable if flag is None else str(setting.flag)
        _check(origin, {section[0]: {name: value}} if section else {name: value})
        target = values.setdefault(section[0], {}) if section else values
        target[name] = value
    return validate(values, ServeSettings)


def open_source(settings: ServeSettings) -> Source:
    """The exporter at `url` if there is one, else this node's GPUs; of one tenant, if named."""
    tenant, node = Tenant.of(settings), _node_source(settings)
    return DerivedSource(node, tenant.view) if tenant else node


def _node_source(settings: ServeSettings) -> Source:
    if settings.url:
        from rocm_exporter.sampling.remote import RemoteSampler

        return RemoteSampler(settings.url, settings.remote, settings.interval)
    values = msgspec.to_builtins(settings)
    return Sampler(**{name: values[name] for name in SamplerSettings.__struct_fields__})


def _check(origin: str, values: Mapping[str, object]) -> None:
    try:
        validate(values, ServeSettings)
    except SettingsError as error:
        raise SettingsError(f"{origin}: {error}") from None
