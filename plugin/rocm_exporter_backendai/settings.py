"""The plugin's settings: the sampler's, and a few of its own."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from rocm_exporter.sampling.remote import RemoteSampler
from rocm_exporter.sampling.sampler import Sampler
from rocm_exporter.sampling.source import Source
from rocm_exporter.settings import (
    OFF,
    RemoteSettings,
    SamplerSettings,
    SettingsError,
    about,
    validate,
)

log = logging.getLogger(__name__)


class PluginSettings(SamplerSettings, frozen=True, kw_only=True):
    device_mask: Annotated[str, about("GPUs that get no slot, separated by commas.")] = ""
    exporter_url: Annotated[str, about("Read the exporter there, instead of the GPUs.")] = ""
    remote: RemoteSettings = RemoteSettings()
    seccomp: Annotated[
        Literal["default", "unconfined"], about("The seccomp profile of GPU sessions.")
    ] = "default"


def read_settings(
    plugin_config: Mapping[str, Any], local_config: Mapping[str, Any]
) -> PluginSettings:
    """A wrong setting is logged and left out: a typing error must not cost a node its slots."""
    values: dict[str, Any] = {"kubelet_logs": OFF, "kubelet_socket": OFF}
    for key, value in plugin_config.items():
        try:
            validate({key: value}, PluginSettings)
            values[key] = value
        except SettingsError as error:
            log.error("ROCm plugin setting ignored: %s", error)
    in_toml = local_config.get("device_mask", "")  # where backend.ai-accelerator-rocm reads it
    masks = [values.get("device_mask", ""), *(in_toml if isinstance(in_toml, list) else [in_toml])]
    return validate(values | {"device_mask": ",".join(map(str, masks))}, PluginSettings)


def make_source(settings: PluginSettings) -> Source:
    if settings.exporter_url:
        try:
            return RemoteSampler(settings.exporter_url, settings.remote, settings.interval)
        except SettingsError as error:
            log.error("exporter_url is ignored, and the ROCm plugin samples by itself: %s", error)
    values = msgspec.to_builtins(settings)
    return Sampler(**{name: values[name] for name in SamplerSettings.__struct_fields__})
