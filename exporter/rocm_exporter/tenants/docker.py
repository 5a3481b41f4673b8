"""Names, labels and devices of running containers, from the Docker API. Podman serves it too."""

import asyncio
import json
import os
import re
import time
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec

from rocm_exporter._helpers.http_answer import read_answer
from rocm_exporter.model import Container
from rocm_exporter.tenants import amd_toolkit
from rocm_exporter.tenants.lookup import DeviceHolder, Lookup, LookupFailedError, LookupResult

INSPECT_SECONDS = 2
WEDGED_SECONDS = 60  # before a container whose inspection hung is asked about again
MAX_TEXT_LENGTH = 512  # of a name or a label's value; the rest is cut off

T = TypeVar("T")


class _DockerAnswer(msgspec.Struct, rename="pascal"):
    """The part of an answer that we use. The API gives null for an empty list or map."""


class _Listed(_DockerAnswer):
    id: str


class _Config(_DockerAnswer):
    image: str | None = None
    labels: dict[str, str] | None = None
    env: list[str] | None = None


class _DeviceMapping(_DockerAnswer):
    path_on_host: str = ""


class _DeviceRequest(_DockerAnswer):
    """What `--gpus` becomes, and `--device` with a CDI name."""

    driver: str | None = None
    count: int = 0  # -1 is all
    device_ids: list[str] | None = msgspec.field(default=None, name="DeviceIDs")
    capabilities: list[list[str] | None] | None = None  # all those of any one list


class _HostConfig(_DockerAnswer):
    devices: list[_DeviceMapping] | None = (
        None  # Podman has here what a CDI name or `--gpus` came to
    )
    device_requests: list[_DeviceRequest] | None = None
    runtime: str | None = None


class _Inspected(_DockerAnswer):
    name: str = ""
    config: _Config | None = None
    host_config: _HostConfig | None = None


class _Described(NamedTuple):
    names: Container
    devices: tuple[str, ...]  # paths on the host, and CDI names


class Docker(Lookup):
    """Finds names and holdings. Each container is inspected once."""

    FEATURE = "docker"
    USUAL_PATHS = ("/run/docker.sock", "/var/run/docker.sock", "/run/podman/podman.sock")

    def __init__(self, setting: str, label_keys: Sequence[str], sysfs: str = "/sys") -> None:
        super().__init__(setting)
        self._nvidia_module = f"{sysfs}/module/nvidia"
        self._label_keys = label_keys
        self._inspected: dict[str, _Described] = {}  # outlasts a poll that times out midway
        self._wedged: dict[str, float] = {}
        self._sessions: dict[str, aiohttp.ClientSession] = {}  # by path

    async def _fetch(self, paths: Sequence[str]) -> LookupResult:
        self._wedged = {key: end for key, end in self._wedged.items() if end > time.monotonic()}
        running: set[str] = set()
        failures = []
        for path in paths:
            try:
                running |= await self._inspect_running(path)
            except aiohttp.ClientError as error:
                failures.append(getattr(error, "strerror", None) or str(error) or repr(error))
            except (ValueError, RecursionError) as error:
                failures.append(f"bad answer: {error}")
        if len(failures) == len(paths):  # a socket left by another engine is no fault
            raise LookupFailedError("; ".join(failures))
        self._inspected = {key: known for key, known in self._inspected.items() if key in running}
        known = self._inspected.values()
        return LookupResult(
            names={each.names.id: each.names for each in known},
            holdings=[
                DeviceHolder(device, each.names) for each in known for device in each.devices
            ],
        )

    async def _disconnect(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def _inspect_running(self, path: str) -> set[str]:
        if path not in self._sessions:
            self._sessions[path] = _session(path)
        session = self._sessions[path]
        listed = await _get(session, "/containers/json", list[_Listed])
        running = {item.id for item in listed if re.fullmatch("[0-9a-f]{64}", item.id)}
        for key in sorted(running - self._inspected.keys() - self._wedged.keys()):
            # It may have gone since the listing, or be broken. That costs only its own names.
            try:
                async with asyncio.timeout(INSPECT_SECONDS):
                    inspected = await _get(session, f"/containers/{key}/json", _Inspected)
                self._inspected[key] = self._describe(key, inspected)
            except TimeoutError:
                self._wedged[key] = time.monotonic() + WEDGED_SECONDS
            except (ValueError, RecursionError):
                pass
        return running

    def _describe(self, container_id: str, inspected: _Inspected) -> _Described:
        config = inspected.config or _Config()
        labels = config.labels or {}

        def label(key: str) -> str:
            return _text(labels.get(key, ""))

        names = Container(
            id=container_id,
            name=_text(inspected.name.removeprefix("/")),
            image=_text(config.image or ""),
            backendai_kernel_id=label("ai.backend.kernel-id"),
            backendai_session_id=label("ai.backend.session-id"),
            backendai_user_id=label("ai.backend.owner-user-id"),
            backendai_project_id=label("ai.backend.owner-project-id"),
            labels={key: label(key) for key in self._label_keys if key in labels},
        )
        host = inspected.host_config or _HostConfig()
        has_nvidia = host.runtime == "nvidia" or os.path.exists(self._nvidia_module)
        return _Described(names, _devices(host, config.env or [], has_nvidia=has_nvidia))


def _devices(host: _HostConfig, env: Sequence[str], *, has_nvidia: bool) -> tuple[str, ...]:
    devices = [device.path_on_host for device in host.devices or ()]
    # Images set the variable too, and only AMD's runtime acts on it.
    selection = amd_toolkit.selection_in(env) if host.runtime in amd_toolkit.RUNTIMES else ""
    for request in host.device_requests or ():
        if request.driver == "cdi":
            devices += request.device_ids or ()
        elif _goes_to_amd(request, has_nvidia=has_nvidia):
            selection = _selection(request)  # Docker sets the variable anew
    return tuple(dict.fromkeys([*devices, *amd_toolkit.selected(selection)]))


def _goes_to_amd(request: _DeviceRequest, *, has_nvidia: bool) -> bool:
    """As handleDevice in Docker's daemon, which prefers NVIDIA's toolkit and does not say so."""
    if request.driver:
        return request.driver == "amd"
    possible = [{"amd"}, {"amd", "gpu"}] if has_nvidia else [{"amd"}, {"amd", "gpu"}, {"gpu"}]
    return any(set(wanted or ()) in possible for wanted in request.capabilities or ())


def _selection(request: _DeviceRequest) -> str:
    if request.device_ids:
        return ",".join(each.removeprefix(amd_toolkit.CDI_PREFIX) for each in request.device_ids)
    if request.count < 0:
        return "all"
    return f"0-{min(request.count, amd_toolkit.MAX_DEVICES) - 1}" if request.count else ""


def _session(path: str) -> aiohttp.ClientSession:
    """Less what each request would pay for: the poll has its own time limit, and no cookies."""
    return aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(path),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
    )


async def _get(session: aiohttp.ClientSession, route: str, kind: type[T]) -> T:
    async with session.get(f"http://docker{route}", allow_redirects=False) as response:
        body = await read_answer(response)
    # Not msgspec's decoder, which would refuse the whole answer for one broken character.
    return msgspec.convert(json.loads(body.decode(errors="surrogateescape")), kind)


def _text(value: str) -> str:
    return value[:MAX_TEXT_LENGTH].encode(errors="backslashreplace").decode()  # no lone surrogates
