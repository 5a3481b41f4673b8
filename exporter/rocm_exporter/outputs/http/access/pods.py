"""Finds the pod of this node that a connection comes from, with no right to any API.

A process's cgroup names its pod's UID, the kubelet's log links give that pod's namespace, and
/proc/PID/net shows the pod's addresses and sockets to anyone.
"""

import asyncio
import contextlib
import ipaddress
import os
import re
import struct
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakValueDictionary

from rocm_exporter.hardware.files import list_names, read_text
from rocm_exporter.hardware.procfs import read_cgroups, read_stat
from rocm_exporter.outputs.http.access.sockets import ESTABLISHED, Address, Ends
from rocm_exporter.tenants.cgroups import tenant_of
from rocm_exporter.tenants.kubelet_logs import list_links

# Any stranger can cause a listing, so each is followed by a pause of many times its CPU time.
PAUSE_FACTOR, LONGEST_PAUSE_SECONDS = 20, 2.0
TIMEOUT_SECONDS = 4.0  # a sidecar waits for five
MAX_TABLE_BYTES = 8 << 20  # about 50,000 sockets


class PodProcess(NamedTuple):
    """A pod's first process. Its network namespace is the one that the runtime made."""

    start_ticks: int
    pid: int
    network: int
    namespace: str


class PodFinder:
    """Owns the last listing of the node's pods, and the one thread that reads procfs."""

    def __init__(self, procfs: str, logs: str) -> None:
        self._procfs, self._logs = procfs, logs
        self._pods: Mapping[Address, Sequence[PodProcess]] = {}
        self._listed_at = 0.0  # when the last listing began
        self._pause_until = 0.0
        self._listing = asyncio.Lock()
        self._lanes: WeakValueDictionary[Address, asyncio.Lock] = WeakValueDictionary()
        self._thread = ThreadPoolExecutor(1, "pods")

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def namespace_of(self, ends: Ends) -> str | None:
        """None if in doubt."""
        asked_at = time.monotonic()
        with contextlib.suppress(TimeoutError):
            # Each address has one lookup under way at most, so a flood delays only its sender.
            lane = self._lanes.setdefault(ends.peer.address, asyncio.Lock())
            async with asyncio.timeout(TIMEOUT_SECONDS), lane:
                if namespace := await self._among_listed(ends):
                    return namespace
                await self._list(since=asked_at)  # the pod may be new, or its address another's
                return await self._among_listed(ends)
        return None

    async def _among_listed(self, ends: Ends) -> str | None:
        def find() -> list[PodProcess]:
            at_address = self._pods.get(ends.peer.address, ())
            return [pod for pod in at_address if _has_socket(self._procfs, pod, ends)]

        found = await asyncio.wrap_future(self._thread.submit(find))
        return found[0].namespace if len(found) == 1 else None

    async def _list(self, since: float) -> None:
        async with self._listing:
            if self._listed_at >= since:
                return
            await asyncio.sleep(self._pause_until - time.monotonic())
            self._listed_at = time.monotonic()
            # It keeps its own result, in case the caller that began it has left.
            await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._list_now)))

    def _list_now(self) -> None:
        pods, before = defaultdict(list), time.thread_time()
        for pod in _pods(self._procfs, self._logs):
            for address in _addresses(self._procfs, pod.pid):
                pods[address].append(pod)
        self._pods = dict(pods)
        pause = PAUSE_FACTOR * (time.thread_time() - before)
        self._pause_until = time.monotonic() + min(pause, LONGEST_PAUSE_SECONDS)


def _pods(procfs: str, logs: str) -> list[PodProcess]:
    """Those that have a network of their own."""
    try:
        namespaces = {link.pod_uid: link.namespace for link in list_links(logs) if link.pod_uid}
    except OSError:
        return []
    first: dict[str, PodProcess] = {}
    for pid in map(int, filter(str.isdigit, list_names(procfs))):
        cgroups = read_cgroups(procfs, pid)
        tenant = tenant_of(cgroups)
        if tenant.pod_uid not in namespaces or not tenant.is_container:
            continue
        if any("/user.slice/" in path for path in cgroups):  # users name their own cgroups
            continue
        if (stat := read_stat(procfs, pid)) and (network := _network(procfs, pid)):
            process = PodProcess(stat.start_ticks, pid, network, namespaces[tenant.pod_uid])
            first[tenant.pod_uid] = min(process, first.get(tenant.pod_uid, process))
    hosts = _network(procfs, 1)
    return [pod for pod in first.values() if hosts and pod.network != hosts]


def _network(procfs: str, pid: int) -> int | None:
    """Each network namespace has its own inode here. Reading ns/net would need CAP_SYS_PTRACE."""
    try:
        return os.stat(f"{procfs}/{pid}/net/dev").st_ino
    except OSError:
        return None


def _addresses(procfs: str, pid: int) -> Iterator[Address]:
    routes = read_text(f"{procfs}/{pid}/net/fib_trie") or ""
    yield from map(ipaddress.ip_address, set(re.findall(r"-- (\S+)\n +/32 host LOCAL", routes)))
    interfaces = read_text(f"{procfs}/{pid}/net/if_inet6") or ""
    for digits in set(re.findall(r"^[0-9a-f]{32}", interfaces, re.MULTILINE)):
        yield ipaddress.IPv6Address(int(digits, 16))


def _has_socket(procfs: str, pod: PodProcess, ends: Ends) -> bool:
    """An address alone is no proof: a pod may forward for others, or have given it up.

    The socket's remote address is not compared, since it may be a Service's.
    """
    address = ends.peer.address
    tables = {"tcp6": address.packed}
    if address.version == 4:
        tables = {"tcp": address.packed, "tcp6": bytes(10) + b"\xff\xff" + address.packed}
    for table, packed in tables.items():
        local = "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed))
        row = rf" {local}:{ends.peer.port:04X} \w+:{ends.own.port:04X} {ESTABLISHED:02X} "
        with contextlib.suppress(OSError), open(f"{procfs}/{pod.pid}/net/{table}", "rb") as file:
            if re.search(row.encode(), file.read(MAX_TABLE_BYTES)):
                stat = read_stat(procfs, pod.pid)  # its PID may be another's by now
                return stat is not None and stat.start_ticks == pod.start_ticks
    return False
