"""Real programs for the tests, unpacked into an ignored cache without touching the system.

A component is a function that fills a folder, in a module of `tests/components/`.
`python -m tests.support.components` fetches them all; a test gets one with `require(name)`.
"""

import hashlib
import importlib
import inspect
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
CACHE = CHECKOUT / ".cache"
UV = Path(sys.executable).with_name("uv")
FETCHERS = {}


def component(fetch):
    FETCHERS[fetch.__name__] = fetch
    return fetch


def unavailable(reason):
    """Skip a test that this machine cannot run. CI can run them all, so there it fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(name):
    folder = CACHE / name
    if not (folder / ".fetched").exists():
        failure = CACHE / f"{name}.failed"
        unavailable(f"no {name}: {failure.read_text() if failure.exists() else 'run `make test`'}")
    return folder


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))}: {(done.stderr or done.stdout)[-800:]}")
    return done.stdout


def apt(suite, program, *arguments, cwd=None):
    """Run apt-get or apt-cache on another Debian suite, from the system's own mirror."""
    state = CACHE / "apt" / suite
    options = [
        f"-oDir::Etc::SourceList={state}/sources.list",
        "-oDir::Etc::SourceParts=/dev/null",
        f"-oDir::State::Lists={state}/lists",
        f"-oDir::State::status={state}/status",
        f"-oDir::Cache={state}/cache",
    ]
    if not (state / "updated").exists():
        mirrors = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
        mirror = re.search(r"^\S+/debian/$", mirrors, re.MULTILINE)
        if not mirror:
            raise RuntimeError("apt has no Debian mirror here")
        for folder in ("lists/partial", "cache/archives/partial"):
            (state / folder).mkdir(parents=True, exist_ok=True)
        (state / "status").touch()
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (state / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror[0]} {suite} main\n")
        run("apt-get", *options, "update", "--error-on=any")
        (state / "updated").touch()
    return run(program, *options, *arguments, cwd=cwd)


def unpack_debs(folder, suite, *packages):
    folder.mkdir(parents=True, exist_ok=True)
    apt(suite, "apt-get", "download", *packages, cwd=folder)
    for deb in folder.glob("*.deb"):
        run("dpkg", "-x", deb, folder)
        deb.unlink()


def pip_install(folder, *requirements):
    run(UV, "pip", "install", "--python", sys.executable, "--target", folder, *requirements)


def fetch_all(names):
    for module in pkgutil.iter_modules([str(CHECKOUT / "tests/components")]):
        importlib.import_module(f"tests.components.{module.name}")
    CACHE.mkdir(exist_ok=True)
    for stamp in CACHE.glob("apt/*/updated"):  # a moving suite drops its old packages
        stamp.unlink()
    for name in names or FETCHERS:
        folder = CACHE / name
        stamp = folder / ".fetched"
        recipe = hashlib.sha256(inspect.getsource(FETCHERS[name]).encode()).hexdigest()
        if stamp.exists() and stamp.read_text() == recipe:
            continue
        print(f"fetching {name}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            FETCHERS[name](folder)
            stamp.write_text(recipe)
        except (OSError, RuntimeError) as error:
            print(f"  not available: {error}")
            (CACHE / f"{name}.failed").write_text(str(error))


if __name__ == "__main__":
    # The fetchers register with the imported module, which is not this __main__.
    importlib.import_module("tests.support.components").fetch_all(sys.argv[1:])
