"""Runs a command in a network namespace that has only loopback, where the machine allows one."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


if __name__ == "__main__":
    command = sys.argv[1:]
    if command[0] == "--inside":
        with socket.socket() as control:
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        command = command[1:]
    elif subprocess.run([*UNSHARE, "true"], check=False).returncode == 0:
        command = [*UNSHARE, sys.executable, __file__, "--inside", *command]
    os.execvp(command[0], command)
