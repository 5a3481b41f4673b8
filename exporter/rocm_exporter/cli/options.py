"""Settings from the command line, the environment and the config file, in that order of rank."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from rocm_exporter.settings import (
    AUTO,
    NEVER_EMPTY,
    OFF,
    SamplerSettings,
    ServeSettings,
    SettingsError,
)
from rocm_exporter.settings_parser import declared, dotted, validate

if TYPE_CHECKING:  # the sources bring asyncio and aiohttp, which Slurm's hooks have no time for
    from rocm_exporter.sources.sampler import Sampler
    from rocm_exporter.sources.source import Source

CommandFunction = TypeVar("CommandFunction", bound=Callable[..., Any])
_SETTINGS = {setting.key: setting for setting in declared(ServeSettings)}
_LOCAL_KEYS = ("state_dir", "sysfs", "procfs", "kmsg", "source")
# As `--url "$NODE"` with the variable unset, an empty one of these would mean another place.
_PLACE_KEYS = ("url", "state_dir", "sysfs", "procfs", "kmsg")


def setting_flags(
    *keys: str, defaults: Mapping[str, object] | None = None
) -> Callable[[CommandFunction], CommandFunction]:
    """Give a command --config and the flags of these settings, or with no keys of all."""

    def decorate(command: CommandFunction) -> CommandFunction:
        for setting in reversed([_SETTINGS[key] for key in keys or _SETTINGS]):
            if setting.flag and setting.kind is bool:
                words = setting.description.replace("`", "")
                option = click.option(
                    setting.flag, setting.key, flag_value="true", default=None, help=words
                )
                command = option(command)
            elif setting.flag:
                value = (defaults or {}).get(setting.key, setting.default)
                default = "" if value is None else f" [default: {value}]"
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
    values = dotted(defaults or {}, ServeSettings)
    if path := _config_path(flags.get("config")):
        values |= _read_config(path)
    # Other ROCM_EXPORTER_ variables are no error: Kubernetes sets some for a Service of that name.
    for key, setting in _SETTINGS.items():
        flag = flags.get(key)
        if key in _PLACE_KEYS and flag is not None and not flag.strip():
            raise SettingsError(f"{setting.flag}: must not be empty")
        text = os.environ.get(setting.variable) if flag is None else flag
        if text is None or (not text and flag is None and key not in NEVER_EMPTY):
            continue
        with _blaming(setting.variable if flag is None else str(setting.flag)):
            validate({key: text}, ServeSettings)
        values[key] = text
    settings = validate(values, ServeSettings)
    if settings.url and "url" in flags:
        _refuse_local_flags(flags, settings)
    return settings


def open_source(settings: ServeSettings, *, keeps_state: bool = False) -> "Source":
    """The exporter at `url` if there is one, else this node's GPUs; of one tenant, if named."""
    from rocm_exporter.sources.sampler import ReadOnlySampler, Sampler
    from rocm_exporter.sources.tenant import TenantFilter
    from rocm_exporter.sources.tenant_source import TenantSource

    tenant = TenantFilter.of(settings)
    if tenant and settings.state_dir == AUTO:  # the usual folder is the node's exporter's
        settings = msgspec.structs.replace(settings, state_dir=OFF)
    # /metrics cannot say that it lacks a part of the node, as `status` can.
    namespace = (settings.namespace or "") if tenant or keeps_state else None
    node = _node_source(settings, Sampler if keeps_state else ReadOnlySampler, namespace)
    return TenantSource(node, tenant) if tenant else node


def _node_source(
    settings: ServeSettings, sampler: "type[Sampler]", namespace: str | None
) -> "Source":
    if settings.url:
        from rocm_exporter.sources.remote import RemoteSampler

        return RemoteSampler(settings.url, settings.remote, settings.interval, namespace)
    values = msgspec.to_builtins(settings)
    made = sampler(**{name: values[name] for name in SamplerSettings.__struct_fields__})
    if settings.fleet_url:  # also for a command, which may run before a new image's exporter
        from rocm_exporter.sources.sampler import expect_fleet

        expect_fleet(made)
    return made


def _refuse_local_flags(flags: Mapping[str, str | None], settings: ServeSettings) -> None:
    """The answer would be of the node at `url`, whichever node these flags describe."""
    for key in _LOCAL_KEYS:
        if flags.get(key) and getattr(settings, key) not in (AUTO, OFF):
            url = "--url" if flags["url"] else "the setting `url`, which `--url off` overrides"
            raise SettingsError(f"{_SETTINGS[key].flag} is for this node, and cannot go with {url}")


def _config_path(flag: str | None) -> str | None:
    # The file that was meant may hold the passwords or the tenant filter.
    if flag is not None and not flag.strip():
        raise SettingsError("--config: must not be empty; to go without, leave it out")
    return flag or os.environ.get("ROCM_EXPORTER_CONFIG")


def _read_config(path: str) -> dict[str, object]:
    """A key with no value keeps its default, unless that would show more than was meant."""
    from rocm_exporter.settings_file import read_yaml

    document = read_yaml(path)
    values: dict[str, object] = {}
    with _blaming(path):
        for key, value in dotted(document, ServeSettings).items():
            if value is not None or key not in _SETTINGS:  # an unknown key is refused below
                values[key] = value
            elif key in NEVER_EMPTY:
                values[key] = ""
        validate(values, ServeSettings)
    return values


@contextlib.contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"{origin}: {error}") from None
