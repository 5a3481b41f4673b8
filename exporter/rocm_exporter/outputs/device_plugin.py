"""GPU health for AMD's Kubernetes device plugin, which asks AMD's exporter for it over gRPC."""

import asyncio
import importlib.util
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from rocm_exporter._helpers.error_counts import OUTPUT
from rocm_exporter._helpers.protobuf_messages import message_classes
from rocm_exporter.model import HEALTHY, UNHEALTHY, Feature, Snapshot
from rocm_exporter.settings import AUTO, SettingsError
from rocm_exporter.sources.source import Source, status_of
from rocm_exporter.sources.status import Link, StatusBoard
from rocm_exporter.views.schedulable import (
    STORED_REASONS,
    Service,
    lacks_history,
    service_of,
    units_of,
)

log = logging.getLogger(__name__)

USUAL_PATH = "/var/lib/amd-metrics-exporter/amdgpu_device_metrics_exporter_grpc.socket"
CHECK_SECONDS = 1.0  # whether the socket is still ours, or has become free
QUIET_SECONDS = 600  # after which the plugin is taken to have stopped asking
SERVICE = "metricssvc.MetricsService"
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
    """The output that answers the device plugin's List call, whenever no other program does.

    AMD's exporter deletes whatever is at the path when it starts (listenOnSocket), and so takes
    over. With `auto`, nobody has said that a plugin is there, so its silence is no fault at first.
    """

    def __init__(self, setting: str) -> None:
        self._is_expected = setting != AUTO
        self._file = Path(setting if self._is_expected else USUAL_PATH).absolute()

    @asynccontextmanager
    async def serving(self, source: Source) -> AsyncIterator[None]:
        if not importlib.util.find_spec("grpc"):
            raise SettingsError("device_plugin_socket needs rocm-exporter's `grpc` extra")
        calls = _Calls(status_of(source), is_expected=self._is_expected)
        listener = _Listener(self._file, _service(source, calls, _KeptOut(self._file.parent)))
        try:
            if (trouble := await self._check(listener, calls)) and self._is_expected:
                raise SettingsError(f"device_plugin_socket: {trouble}")
            task = asyncio.create_task(self._keep_checking(listener, calls))
            try:
                yield
            finally:
                task.cancel()
                await asyncio.wait([task])
        finally:
            await listener.close()

    async def _keep_checking(self, listener: "_Listener", calls: "_Calls") -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await self._check(listener, calls)

    async def _check(self, listener: "_Listener", calls: "_Calls") -> str:
        """Takes the path if it is free. Returns what prevents that, other than a rival."""
        try:
            if listener.has_path():
                return ""
            await listener.close()
            if _is_served(self._file):
                calls.yielded()
            else:
                await listener.open()
                log.info("serving GPU health to the device plugin on %s", self._file)
                calls.awaited()
        except (OSError, RuntimeError) as error:
            trouble = f"{self._file}: {getattr(error, 'strerror', None) or error}"
            calls.failed(trouble)
            return trouble
        return ""


class _Listener:
    """gRPC deletes its socket's path as it stops, which by then may be that of AMD's exporter.

    So it binds a name of its own, and the real path is a hard link to that.
    """

    def __init__(self, file: Path, service: Any) -> None:
        self._file, self._service = file, service
        self._server: Any = None
        self._identity: os.stat_result | None = None

    def has_path(self) -> bool:
        with suppress(FileNotFoundError):
            return self._identity is not None and os.path.samestat(
                self._identity, self._file.lstat()
            )
        return False

    async def open(self) -> None:
        import grpc

        private = self._file.with_name(f".{secrets.token_hex(4)}")
        private.parent.mkdir(parents=True, exist_ok=True)
        with socket.socket(socket.AF_UNIX) as trial:  # gRPC does not say why it cannot bind
            trial.bind(str(private))
        private.unlink()
        self._server = grpc.aio.server(handlers=[self._service])
        self._server.add_insecure_port(f"unix:{private}")
        await self._server.start()
        try:
            private.chmod(0o600)  # the answer names pods, and the plugin runs as root
            self._identity = private.lstat()
            self._file.hardlink_to(private)
        finally:
            private.unlink()

    async def close(self) -> None:
        with suppress(OSError):
            if self.has_path():
                self._file.unlink()
        if self._server:
            await self._server.stop(None)
        self._server = self._identity = None


class _Calls:
    """Owns the feature. By default the plugin never asks, and sick GPUs then stay in service."""

    def __init__(self, status: StatusBoard, *, is_expected: bool) -> None:
        self._status, self._is_expected = status, is_expected
        self._silence: asyncio.TimerHandle | None = None

    def awaited(self) -> None:
        self._report_if_expected("no call has come from the device plugin")

    def yielded(self) -> None:
        self._report_if_expected("another program, such as AMD's exporter, serves the socket")

    def failed(self, trouble: str) -> None:
        self._report(Feature(False, trouble))

    def note(self) -> None:
        self._report(Feature(True))
        silent = Feature(False, f"no call has come from the device plugin for {QUIET_SECONDS:g} s")
        self._silence = asyncio.get_running_loop().call_later(QUIET_SECONDS, self._report, silent)

    def _report_if_expected(self, detail: str) -> None:
        self._report(Feature(False, detail) if self._is_expected else None)

    def _report(self, feature: Feature | None) -> None:
        if self._silence:
            self._silence.cancel()
        if feature:
            self._status.links[Link.DEVICE_PLUGIN] = feature
        else:
            self._status.links.pop(Link.DEVICE_PLUGIN, None)


class _KeptOut:
    """The GPUs that the store keeps out, for a later run that cannot read the store.

    The plugin remembers nothing. So each has an empty file beside the socket, whose folder works
    whenever the plugin can ask at all.
    """

    PREFIX = "rocm-exporter-withdrawn-"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._addresses: set[str] = set()
        with suppress(OSError):
            files = folder.glob(f"{self.PREFIX}*")
            self._addresses = {file.name.removeprefix(self.PREFIX) for file in files}

    def after(self, snapshot: Snapshot) -> set[str]:
        before, service = self._addresses, service_of(snapshot)
        self._addresses = {
            address
            for address, own in service.items()
            if any(finding.reason in STORED_REASONS for finding in own.findings)
            or (address in before and (lacks_history(snapshot) or own.status is Service.UNKNOWN))
        } | (before - service.keys())
        for address in before ^ self._addresses:  # off the loop, since the disk may hang
            asyncio.get_running_loop().run_in_executor(None, self._save, address)
        return self._addresses

    def _save(self, address: str) -> None:
        file = self._folder / f"{self.PREFIX}{address}"
        with suppress(OSError):
            if address in self._addresses:
                file.touch()
            else:
                file.unlink()


def _is_served(file: Path) -> bool:
    """It removes a socket that a crash has left."""
    with socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)
        try:
            client.connect(str(file))
        except FileNotFoundError:
            return False
        except BlockingIOError:  # its queue is full
            return True
        except ConnectionRefusedError:
            if not file.is_socket():
                raise OSError("it exists, and is not a socket") from None
            file.unlink()
            return False
    return True


def _service(source: Source, calls: _Calls, kept_out: _KeptOut) -> Any:
    import grpc

    response = message_classes(_MESSAGES)["Response"]
    withdrawn: set[str] = set()  # the addresses that were last answered as unhealthy

    async def list_states(_request: bytes, context: Any) -> Any:
        nonlocal withdrawn
        calls.note()
        # An empty answer would put a sick GPU back to work each time that we restart.
        while not source.snapshot.node_read:  # noqa: ASYNC110 - a sidecar may wait for long
            await asyncio.sleep(0.05)
        with status_of(source).errors.containing(OUTPUT, "the answer to the device plugin"):
            snapshot = source.snapshot
            words = _health_words(snapshot, withdrawn)
            words |= dict.fromkeys(kept_out.after(snapshot), UNHEALTHY)
            withdrawn = {address for address, word in words.items() if word == UNHEALTHY}
            return response(states=_states(snapshot, words))
        return await context.abort(grpc.StatusCode.INTERNAL, "see the exporter's log")

    handler: Any = grpc.unary_unary_rpc_method_handler(
        list_states, response_serializer=response.SerializeToString
    )
    return grpc.method_handlers_generic_handler(SERVICE, {"List": handler})


def _health_words(snapshot: Snapshot, withdrawn: Collection[str]) -> dict[str, str]:
    """By address. An unknown GPU stays withdrawn if it was, and is otherwise left out.

    The plugin's releases withdraw a device for any word but "healthy", and its later commits only
    for "unhealthy". All of them judge a device that is not listed by their own check.
    """
    words = {}
    for address, own in service_of(snapshot).items():
        if own.status is Service.IN:
            words[address] = HEALTHY
        elif own.status is Service.OUT or address in withdrawn:
            words[address] = UNHEALTHY
    return words


def _states(snapshot: Snapshot, words: Mapping[str, str]) -> list[dict[str, object]]:
    states: list[dict[str, object]] = []
    for unit in units_of(snapshot):
        gpu, holder = unit.gpu, unit.holder
        if gpu.address not in words:
            continue
        platform_device = unit.partition and unit.partition.platform_device
        pod = holder.pod and f"{holder.namespace}/{holder.pod}"
        states.append(
            {
                "id": str(unit.number),
                "uuid": gpu.info.uuid,
                "health": words[gpu.address],
                "workloads": [name for name in (pod, holder.job_id) if name],
                "device": platform_device
                if unit.partition and unit.partition.index
                else gpu.address,
            }
        )
    return states
