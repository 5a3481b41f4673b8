"""The plugin's settings: the sampler's, and a few of its own."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from rocm_exporter.embedding import RemoteSettings, SamplerSettings, SettingsError, about, validate
from rocm_exporter_backendai.log import log


class PluginSettings(SamplerSettings, frozen=True, kw_only=True):
    device_mask: Annotated[str, about("Boards that get no slot.")] = ""
    exporter_url: Annotated[str, about("Read the exporter there, while it answers.")] = ""
    remote: RemoteSettings = RemoteSettings()
    seccomp: Annotated[Literal["default", "unconfined"], about("For GPU sessions.")] = "default"
    slot_unit: Annotated[Literal["board", "partition"], about("What a slot is.")] = "board"
    withhold_unhealthy: Annotated[bool, about("Do not offer an unhealthy board.")] = True
    container_power: Annotated[bool, about("Report containers' `gpu_power_util`.")] = True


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
