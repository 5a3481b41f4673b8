"""GPU health for AMD's Kubernetes device plugin, which asks AMD's exporter for it over gRPC."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from rocm_exporter._helpers.error_counts import OUTPUT
from rocm_exporter._helpers.protobuf_messages import message_classes
from rocm_exporter.model import HEALTHY, UNHEALTHY, UNKNOWN, Feature, Snapshot
from rocm_exporter.settings import SettingsError
from rocm_exporter.sources.source import Source, status_of
from rocm_exporter.sources.status import Link, StatusBoard
from rocm_exporter.views.schedulable import Service, service_of, units_of

log = logging.getLogger(__name__)

QUIET_SECONDS = 600  # after which the plugin is taken to have stopped asking
SERVICE = "metricssvc.MetricsService"
# The plugin withdraws a device for the word "unhealthy", and for no other.
HEALTH_WORDS = {Service.IN: HEALTHY, Service.OUT: UNHEALTHY, Service.UNKNOWN: UNKNOWN}
_MESSAGES = {
    "Response": {1: "repeated State states"},
    "State": {
        1: "string id",
        2: "string uuid",
        3: "string health",
        4: "repeated string workloads",
        5: "string device",
    },
}


class HealthSocket:
    """The output that answers the device plugin's List call on a Unix socket."""

    def __init__(self, path: str) -> None:
        self._path = path

    @asynccontextmanager
    async def serving(self, source: Source) -> AsyncIterator[None]:
        try:
            import grpc
        except ModuleNotFoundError:
            raise SettingsError("device_plugin_socket needs rocm-exporter's `grpc` extra") from None
        response = message_classes(_MESSAGES)["Response"]
        calls = _Calls(status_of(source))

        async def list_states(_request: bytes, context: Any) -> Any:
            calls.note()
            # An empty answer would put a sick GPU back to work each time that we restart.
            while not source.snapshot.node_read:  # noqa: ASYNC110 - a sidecar may wait for long
                await asyncio.sleep(0.05)
            with status_of(source).errors.containing(OUTPUT, "the answer to the device plugin"):
                return response(states=_states(source.snapshot))
            return await context.abort(grpc.StatusCode.INTERNAL, "see the exporter's log")

        handler: Any = grpc.unary_unary_rpc_method_handler(
            list_states, response_serializer=response.SerializeToString
        )
        file = Path(self._path).absolute()
        try:
            _make_way(file)
        except OSError as error:
            reason = error.strerror or error
            raise SettingsError(f"device_plugin_socket: {self._path}: {reason}") from None
        service = grpc.method_handlers_generic_handler(SERVICE, {"List": handler})
        server = grpc.aio.server(handlers=[service])
        server.add_insecure_port(f"unix:{file}")
        await server.start()
        try:
            file.chmod(0o600)  # the answer names pods, and the plugin runs as root
            log.info("serving GPU health to the device plugin on %s", self._path)
            yield
        finally:
            await server.stop(None)


class _Calls:
    """Owns the feature. By default the plugin never asks, and sick GPUs then stay in service."""

    def __init__(self, status: StatusBoard) -> None:
        self._status = status
        self._silence: asyncio.TimerHandle | None = None
        self._report(Feature(False, "no call has come from the device plugin"))

    def note(self) -> None:
        self._report(Feature(True))
        if self._silence:
            self._silence.cancel()
        silent = Feature(False, f"no call has come from the device plugin for {QUIET_SECONDS:g} s")
        self._silence = asyncio.get_running_loop().call_later(QUIET_SECONDS, self._report, silent)

    def _report(self, feature: Feature) -> None:
        self._status.links[Link.DEVICE_PLUGIN] = feature


def _make_way(file: Path) -> None:
    """gRPC would take over a socket that is in use, and does not say why it cannot bind one."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_socket():
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(1)
            if client.connect_ex(str(file)) == 0:
                raise OSError("another program serves it; stop AMD's exporter first")
        file.unlink()
    elif file.exists():
        raise OSError("it exists, and is not a socket")
    with socket.socket(socket.AF_UNIX) as trial:
        trial.bind(str(file))
    file.unlink()


def _states(snapshot: Snapshot) -> list[dict[str, object]]:
    states: list[dict[str, object]] = []
    service = service_of(snapshot)
    for unit in units_of(snapshot):
        gpu, holder = unit.gpu, unit.holder
        platform_device = unit.partition and unit.partition.platform_device
        pod = holder.pod and f"{holder.namespace}/{holder.pod}"
        states.append(
            {
                "id": str(unit.number),
                "uuid": gpu.info.uuid,
                "health": HEALTH_WORDS[service[gpu.address].status],
                "workloads": [name for name in (pod, holder.job_id) if name],
                "device": platform_device
                if unit.partition and unit.partition.index
                else gpu.address,
            }
        )
    return states
