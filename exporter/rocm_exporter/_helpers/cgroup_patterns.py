"""The operator's own cgroup patterns: folders, in which `*` stands for any characters.

They are not regular expressions, since users choose the paths that they meet, and a careless
one could stall the sampling.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

MAX_LENGTH = 512  # of a tenant's path, which becomes a label

_EXAMPLE = "as in /system.slice/train-*.service"
_MISTAKES = {
    r"\A(/?sys/fs/cgroup|\d+:[^/]*:/)": "write only the path that ends a line of /proc/PID/cgroup",
    # systemd writes some characters of a name as \x2d
    r"[\^$(){}\[\]|?+]|\\(?!x[0-9a-f]{2})": f"the only wildcard is *, {_EXAMPLE}",
    r"\*\*": "* stays within one folder; to match at any depth, leave out the first /",
    r"[\0-\x1f]|\A\s|\s\Z|\s/": "holds a control character or a stray space; use a list, or commas",
    r"\A/?\Z|//|(\A|/)\.\.?(/|\Z)": f"expected the names of folders, {_EXAMPLE}",
}


def mistake_in(pattern: str) -> str | None:
    return next((advice for sign, advice in _MISTAKES.items() if re.search(sign, pattern)), None)


def matching_cgroup(path: str, patterns: Sequence[str]) -> str | None:
    """The path, or its ancestor, that the first pattern to match describes."""
    folders = [folder for folder in path.split("/") if folder not in ("", "..")]
    for pattern in patterns:
        wanted = pattern.strip("/").split("/")
        starts = range(len(folders) - len(wanted) + 1)
        for start in starts[:1] if pattern.startswith("/") else starts[: MAX_LENGTH // 2]:
            end = start + len(wanted)
            if all(map(fnmatchcase, folders[start:end], wanted)):
                cgroup = "/" + "/".join(folders[:end])
                return cgroup if len(cgroup) <= MAX_LENGTH else None
    return None
