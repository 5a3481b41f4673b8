"""Fetches the driver's source from Debian's linux-source packages."""

import tarfile
import tempfile
from pathlib import Path

from kernel_audit.log_calls import CORE_FILES, DRIVER
from tests.support.components import CACHE, unpack_debs

# Of each kernel that is checked.
SUITES = {"6.1": "bookworm", "6.12": "trixie", "7.2": "forky", "7.3": "experimental"}


def fetch(version: str) -> Path:
    package = f"linux-source-{version}"
    tree: Path = CACHE / "kernels" / package
    if tree.exists():
        return tree
    tree.parent.mkdir(parents=True, exist_ok=True)
    wanted = tuple(f"{package}/{path}" for path in (DRIVER, *CORE_FILES))
    with tempfile.TemporaryDirectory(dir=tree.parent) as name:
        scratch = Path(name)
        unpack_debs(scratch, SUITES[version], package)
        with tarfile.open(scratch / f"usr/src/{package}.tar.xz", "r|xz") as archive:
            for member in archive:
                if member.name.startswith(wanted) and "/asic_reg/" not in member.name:
                    archive.extract(member, scratch, filter="data")
        (scratch / package).rename(tree)
    return tree
