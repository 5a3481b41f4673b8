"""Pod, namespace and container names, from the kubelet's links to log files. None is opened."""

import asyncio
import contextlib
import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from rocm_exporter._helpers.stamps import Stamp, settled_stamp
from rocm_exporter.model import Container
from rocm_exporter.tenants.lookup import Lookup, LookupResult

ID_LENGTH = 64
SURE_ID_LENGTH = 8  # with less of an id, a link may be that of another container of the pod
RELISTING_SECONDS = 2  # by then, a listing that was asked for has a new container's own link

_NAME = "([!-.0-^`-~]+)"  # Kubernetes allows no underscore, and nothing outside ASCII
_LINK = re.compile(rf"{_NAME}_{_NAME}_{_NAME}-([0-9a-f]{{{ID_LENGTH}}})\.log")
_TARGET = re.compile(rf"/{_NAME}_{_NAME}_([0-9a-f-]{{32,36}})/{_NAME}/\d+\.log\Z")


class KubeletLogs(Lookup):
    """Finds names. A container that has restarted comes after its earlier runs.

    The kubelet cuts a link's name at 255 bytes, and with it some or all of the container's id.
    The link's target still has the names, and the pod's UID.
    """

    FEATURE = "kubelet_logs"
    USUAL_PATHS = ("/var/log/containers",)

    def __init__(self, setting: str) -> None:
        super().__init__(setting)
        self._listing: asyncio.Future[list[Container]] | None = None
        self._stamp: Stamp | None = None  # of the folder, when that listing began
        self._links: Sequence[Container] = ()  # each with as much of its id as the link has
        self._whole_ids: dict[tuple[str, str, str], str] = {}  # of cut links, from cgroups

    def names_of(self, container_id: str, pod_uid: str, waited: float) -> Container | None:
        """Only the pod's, where there is no container or it cannot be told which it is."""
        if names := self.found.names.get(container_id):
            return names
        of_pod = [link for link in self._links if pod_uid and link.pod_uid == pod_uid]
        if not container_id:
            return replace(of_pod[0], name="") if of_pod else None
        possible = [link for link in of_pod if container_id.startswith(link.id)]
        best = max(possible, key=lambda link: len(link.id), default=None)
        if not best or (len(best.id) < SURE_ID_LENGTH and waited < RELISTING_SECONDS):
            return None
        if any(link.id == best.id and link.name != best.name for link in possible):
            return replace(best, name="")
        self._whole_ids[_key(best)] = container_id  # so that its allocations join its series
        self.found = self._by_id()
        return best

    async def _fetch(self, paths: Sequence[str]) -> LookupResult:
        stamp = settled_stamp(os.stat(paths[0]))
        if stamp and stamp == self._stamp and self.feature and self.feature.up:
            return self.found
        # A stuck disk holds one thread, not one more for each poll.
        if not self._listing or self._listing.done():
            self._stamp = stamp
            self._listing = asyncio.get_running_loop().run_in_executor(None, list_links, paths[0])
        self._links = await asyncio.shield(self._listing)
        listed = set(map(_key, self._links))
        self._whole_ids = {key: own for key, own in self._whole_ids.items() if key in listed}
        return self._by_id()

    def _by_id(self) -> LookupResult:
        ids = [(self._whole_ids.get(_key(link), link.id), link) for link in self._links]
        return LookupResult(
            {own: replace(link, id=own) for own, link in ids if len(own) == ID_LENGTH}
        )


def _key(link: Container) -> tuple[str, str, str]:
    return link.pod_uid, link.name, link.id


def list_links(folder: str) -> list[Container]:
    """The oldest first. It blocks."""
    found = []
    for name in sorted(os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):
            path = f"{folder}/{name}"
            if names := _names(name, os.readlink(path) if os.path.islink(path) else ""):
                found.append((os.lstat(path).st_mtime, names))
    return [names for _, names in sorted(found, key=lambda each: each[0])]


def _names(link: str, target: str) -> Container | None:
    log = _TARGET.search(target)
    if whole := _LINK.fullmatch(link):
        pod, namespace, name, own_id = whole.groups()
    elif log and len(link) == 255:
        namespace, pod, _, name = log.groups()
        own_id = link.removesuffix(".log")[len(f"{pod}_{namespace}_{name}-") :]
    else:
        return None
    uid = log[3] if log else ""
    return Container(id=own_id, name=name, pod=pod, namespace=namespace, pod_uid=uid)
