"""The plugin's settings: the sampler's, and a few of its own."""

import logging
from collections.abc import Mapping
from typing import Any, Literal

from rocm_exporter.embedding import (
    RemoteSettings,
    SamplerSettings,
    SettingsError,
    Source,
    local_source,
    remote_source,
    validate,
)

log = logging.getLogger(__name__)


class PluginSettings(SamplerSettings, frozen=True, kw_only=True):
    device_mask: str = ""
    exporter_url: str = ""
    remote: RemoteSettings = RemoteSettings()
    seccomp: Literal["default", "unconfined"] = "default"


def read_settings(
    plugin_config: Mapping[str, Any], local_config: Mapping[str, Any]
) -> PluginSettings:
    """A wrong setting is logged and left out: a typing error must not cost a node its slots."""
    values: dict[str, Any] = {"kubelet_logs": "off", "kubelet_socket": "off"}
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
            return remote_source(settings.exporter_url, settings.remote, settings.interval)
        except SettingsError as error:
            log.error("exporter_url is ignored, and the ROCm plugin samples by itself: %s", error)
    return local_source(settings)
