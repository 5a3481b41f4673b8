"""Replaces serials and names with numbered ones, and keeps which of them were equal."""

import re
import uuid
from collections import defaultdict

from rocm_exporter.health.kernel_messages import classify

# What tells one runtime's cgroups from another's. Any other word may be somebody's name.
_KEPT_IN_CGROUPS = re.compile(
    r"""[0-9a-f]{64} | pod[0-9a-f_-]{32,36} | s[0-9A-Z]{13} | \d+ | slice | scope | service | init
    | system | user | session | app | machine | docker | kubepods | burstable | besteffort | k3s
    | cri | crio | containerd | nerdctl | libpod | conmon | parent | container | slurm | slurmstepd
    | uid | job | step | task | batch | extern | lxc | payload | nomad | share | reserve
    | pbs | pbspro | jobs | jobid | [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}""",
    re.VERBOSE,
)
_CGROUP_WORD = re.compile(r"pod[0-9a-f_-]{32,36}|[0-9a-f]{8}-[0-9a-f-]{27}|[^\W_]+")
# udev may name a netdev after its MAC, as enx0c42a1000001, and a NIC after its GUID.
_ADDRESS_IN_NAME = re.compile(r"(?<=[a-z]x)[0-9a-f]{12,}")
_STAT_FIELDS = 21  # after the name, to just past the start time; the rest are addresses


class Anonymizer:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[object, int]] = defaultdict(dict)

    def name(self, kind: str, real: str) -> str:
        return real and f"{kind}-{self._number(kind, real)}"

    def uuid(self, real: str) -> str:
        return real and str(uuid.UUID(int=self._number("uuid", real)))

    def path(self, real: str) -> str:
        plain = real.encode("ascii", "backslashreplace").decode()  # as the format requires
        return _ADDRESS_IN_NAME.sub(lambda m: f"{self._number('address', m[0]):04x}", plain)

    def file(self, path: str, text: str) -> str:
        name = path.rpartition("/")[2]
        if name == "serial_number":
            return self.name("serial", text.strip("\0 \n")) + "\n"
        if name == "unique_id":
            return re.sub(r"[0-9a-fA-F]+", lambda m: f"{self._id(int(m[0], 16)):016x}", text)
        if name == "xgmi_hive_id":
            return re.sub(r"\d+", lambda m: str(self._id(int(m[0]))), text)
        if name == "properties":
            ids = r"(?m)^(hive_id|unique_id) (\d+)"
            return re.sub(ids, lambda m: f"{m[1]} {self._id(int(m[2]))}", text)
        if name == "stat":
            pid, fields = path.split("/")[1], text.rpartition(") ")[2].split()
            return f"{pid} (process-{pid}) {' '.join(fields[:_STAT_FIELDS])}\n"
        if name == "cgroup":
            return re.sub(r"/.*", lambda m: _CGROUP_WORD.sub(self._cgroup_word, m[0]), text)
        if "/ndevs/" in path:
            return self.path(text)
        if "/fdinfo/" in path:
            return "".join(re.findall(r"(?m)^(?:drm|amd)-(?!client-name).*\n", text))
        return text

    def _cgroup_word(self, word: re.Match[str]) -> str:
        kept = _KEPT_IN_CGROUPS.fullmatch(word[0])
        return word[0] if kept else f"word{self._number('word', word[0])}"

    def _id(self, real: int) -> int:
        return real and self._number("id", real)  # 0 means that there is none

    def _number(self, kind: str, real: object) -> int:
        numbers = self._numbers[kind]
        return numbers.setdefault(real, len(numbers) + 1)


def log_line(line: str) -> str | None:
    """None unless it is one of amdgpu's lines about faults. Those end with any process's name."""
    message = classify(line)
    if not message:
        return None
    start, *named = re.split(r"([Pp]rocess|comm) ", line, maxsplit=1)
    if not named or message.pid is None:
        return start
    process = f"process-{message.pid} pid {message.pid}"
    return f"{start}{named[0]} {process} thread {process}"
