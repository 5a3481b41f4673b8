"""Names, labels and devices of running containers, from the Docker API. Podman serves it too."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec

from rocm_exporter._helpers.http_answer import read_answer
from rocm_exporter.containers.lookup import Found, Holding, Lookup, LookupFailedError
from rocm_exporter.model import Container

INSPECT_SECONDS = 2
WEDGED_SECONDS = 60  # before a container whose inspection hung is asked about again
MAX_TEXT_LENGTH = 512  # of a name or a label's value; the rest is cut off

T = TypeVar("T")


class _Answer(msgspec.Struct, rename="pascal"):
    """The part of an answer that we use. The API gives null for an empty list or map."""


class _Listed(_Answer):
    id: str


class _Config(_Answer):
    image: str | None = None
    labels: dict[str, str] | None = None


class _Device(_Answer):
    path_on_host: str = ""


class _HostConfig(_Answer):
    devices: list[_Device] | None = None


class _Inspected(_Answer):
    name: str = ""
    config: _Config | None = None
    host_config: _HostConfig | None = None


class _Described(NamedTuple):
    names: Container
    devices: tuple[str, ...]  # paths on the host


class Docker(Lookup):
    """Finds names and holdings. Each container is inspected once."""

    FEATURE = "docker"
    USUAL_PATHS = ("/run/docker.sock", "/var/run/docker.sock", "/run/podman/podman.sock")

    def __init__(self, setting: str, label_keys: Sequence[str]) -> None:
        super().__init__(setting)
        self._label_keys = label_keys
        self._inspected: dict[str, _Described] = {}  # outlasts a poll that times out midway
        self._wedged: dict[str, float] = {}

    async def _fetch(self, paths: Sequence[str]) -> Found:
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
        return Found(
            names={each.names.id: each.names for each in known},
            holdings=[Holding(device, each.names) for each in known for device in each.devices],
        )

    async def _inspect_running(self, path: str) -> set[str]:
        async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(path)) as session:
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
        devices = (inspected.host_config or _HostConfig()).devices or []
        return _Described(names, tuple(device.path_on_host for device in devices))


async def _get(session: aiohttp.ClientSession, route: str, kind: type[T]) -> T:
    async with session.get(f"http://docker{route}", allow_redirects=False) as response:
        body = await read_answer(response)
    # Not msgspec's decoder, which would refuse the whole answer for one broken character.
    return msgspec.convert(json.loads(body.decode(errors="replace")), kind)


def _text(value: str) -> str:
    return value[:MAX_TEXT_LENGTH].encode(errors="replace").decode()  # no lone surrogates
