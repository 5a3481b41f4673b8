"""What the image and kubelet tests need besides CI's components. Run it to fetch them."""

import re
import sys
import tomllib

from tests.support.components import CHECKOUT, UV, apt, component, fetch_all, run, unpack_debs

SUITE = "forky"


@component
def containerd(folder):
    unpack_debs(folder, "trixie", "containerd")


@component
def image_sources(folder):
    """A minimal Debian whose apt and pip read /mirror, so that a build needs no network."""
    debs = folder / "mirror/debs"
    (debs / "partial").mkdir(parents=True)
    install = ["install", "--download-only", "--no-install-recommends", "--yes"]
    packages = ["?essential", "apt", "amd-smi", "ca-certificates", "python3-venv"]
    apt(SUITE, "apt-get", f"-oDir::Cache::Archives={debs}", *install, *packages)
    (debs / "Packages").write_text(run("dpkg-scanpackages", ".", cwd=debs))

    unpack_debs(folder, "trixie", "mmdebstrap")
    sources = "deb [trusted=yes] file:/mirror/debs ./"
    pip = r"[global]\nno-index = true\nfind-links = /mirror/wheels\n"
    run(
        *("unshare", "--mount", "--net", folder / "usr/bin/mmdebstrap", "--variant=apt"),
        f'--customize-hook=echo "{sources}" > "$1/etc/apt/sources.list"',
        f'--customize-hook=printf "{pip}" > "$1/etc/pip.conf"',
        "--skip=cleanup/apt/lists,output/dev",
        *("", folder / "base.tar", f"deb [trusted=yes] copy:{debs} ./"),
    )

    python = re.search(r"Version: (3\.\d+)", apt(SUITE, "apt-cache", "show", "python3"))[1]
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    run(
        *(UV, "tool", "run", "--python", sys.executable, "pip", "download"),
        *("--dest", folder / "mirror/wheels", "--python-version", python, "--only-binary", ":all:"),
        *project["build-system"]["requires"],
        *("--requirement", CHECKOUT / "locks/image.txt"),
    )


if __name__ == "__main__":
    fetch_all(["podman", "kubernetes", "containerd", "image_sources"])
