"""Real callers: processes with a user and a network namespace, on a bridge that a test makes.

Run as a program, this is one of them. It makes each request that it reads from its input.
"""

import ctypes
import encodings.idna  # noqa: F401 - another user may not be able to read Python's files
import http.client
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from typing import NamedTuple

GATEWAYS = {4: "10.9.0.1", 6: "fd09::1"}
CLONE_NEWUSER, PR_SET_DUMPABLE = 0x10000000, 4


class Answer(NamedTuple):
    status: int
    text: str


class CallerProcess:
    def __init__(self, enter, hosts, uid=0, *flags):
        self.hosts, self.uid = hosts, uid  # where it finds the node, by IP version
        command = [*enter, sys.executable, "-IS", __file__, str(uid), *flags]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert self.process.stdout.readline() == "ready\n"
        self.enter = ["nsenter", f"--net=/proc/{self.process.pid}/ns/net"]

    def get(self, port, route, version=4, headers=None, method="GET", host=None):
        request = [host or self.hosts[version], port, method, route, headers or {}]
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return Answer(*json.loads(self.process.stdout.readline()))

    def ip(self, *commands):
        batch = "\n".join(commands)
        subprocess.run([*self.enter, "ip", "-batch", "-"], input=batch, text=True, check=True)

    def command(self, *words):
        """As this caller, with the one right to use the checkout wherever that is."""
        user = [f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"]
        rights = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
        return [*self.enter, "setpriv", *user, *rights, *words]

    def close(self):
        if self.process.returncode is None:
            self.process.communicate()


class Network(ExitStack):
    """A node's network namespace, with a bridge to one more for each neighbour."""

    def __init__(self):
        super().__init__()
        self._loopback = {4: "127.0.0.1", 6: "::1"}
        self.root = self._start(["unshare", "--net"], self._loopback)
        self.root.ip("link set lo up", "link add name br0 type bridge", *_addressed("br0", 1))

    def local(self, uid, *flags):
        return self._start(self.root.enter, self._loopback, uid, *flags)

    def on_host_network(self):
        return self._start(self.root.enter, GATEWAYS)

    def neighbour(self, number, *, is_plugged=True):
        """It is root, and its addresses end in that number."""
        caller = self._start(["unshare", "--net"], GATEWAYS)
        caller.port = f"v{caller.process.pid}"
        self.root.ip(
            f"link add name {caller.port} type veth peer name eth0 netns {caller.process.pid}",
            f"link set {caller.port} {'master br0' * is_plugged} up",
        )
        caller.ip("link set lo up", *_addressed("eth0", number))
        return caller

    def _start(self, *arguments):
        caller = CallerProcess(*arguments)
        self.callback(caller.close)
        return caller


def _addressed(device, number):
    return [
        f"address add 10.9.0.{number}/24 dev {device}",
        f"address add fd09::{number}/64 dev {device} nodad",
        # The same for the same address, so that no neighbour's cache goes out of date.
        f"link set {device} address 02:00:00:00:00:{number:02x} up",
    ]


def _become(uid, flags):
    os.setgid(uid)
    os.setuid(uid)
    if "--as-root-of-own-namespace" in flags:
        libc = ctypes.CDLL(None)
        assert libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) == libc.unshare(CLONE_NEWUSER) == 0
        with open("/proc/self/uid_map", "wb") as file:
            file.write(b"0 %d 1" % uid)
        assert os.geteuid() == 0


if __name__ == "__main__":
    _become(int(sys.argv[1]), sys.argv[2:])
    print("ready", flush=True)
    for line in sys.stdin:
        host, port, method, route, headers = json.loads(line)
        connection = http.client.HTTPConnection(host, port, timeout=30)
        connection.request(method, route, headers=headers)
        response = connection.getresponse()
        print(json.dumps([response.status, response.read().decode()]), flush=True)
        connection.close()
