"""`rocm-exporter demo`."""

import asyncio
import contextlib
import logging
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.serve import run_exporter, run_until_signalled
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.simulator.faults import FAULTS, NotOnThisGpuError
from rocm_exporter.simulator.node import Node
from rocm_exporter.simulator.profiles import PROFILES
from rocm_exporter.simulator.scene import Scene
from rocm_exporter.simulator.tenants import serve_docker_api

log = logging.getLogger(__name__)

DEFAULTS = {"listen": "127.0.0.1:9477", "interval": 2.0, "health": {"sustain_seconds": 5.0}}
LATE_FAULT_SECONDS = 3.0  # most faults show as a change, so they wait for the first samples
EARLY_FAULTS = ("gpus_missing", "unbound", "pages_pending", "pages_retired")
RESET_SECONDS = 10.0


@click.command()
@click.option("--profile", type=click.Choice(list(PROFILES)), default="mi300x", show_default=True)
@click.option(
    "--fault",
    "faults",
    type=click.Choice(list(FAULTS)),
    metavar="NAME",
    multiple=True,
    help=f"Give a GPU a fault; each further one goes to the next GPU. One of: {', '.join(FAULTS)}.",
)
@setting_flags("listen", "interval")
def demo(profile: str, faults: Sequence[str], **flags: str | None) -> None:
    """Serve a simulated node. It needs no GPU and no root."""
    settings = load_settings(flags, DEFAULTS)
    with tempfile.TemporaryDirectory(prefix="rocm-exporter-") as root:
        node = Node(Path(root), PROFILES[profile]())
        settings = replace(
            settings,
            **node.settings | {"docker_socket": f"{root}/docker.sock"},
            rocm_path=node.stand_in_rocm,
            expect_gpus=len(node.gpus),
            url=None,
        )
        run_until_signalled(_run(node, faults, settings), settings)


async def _run(node: Node, faults: Sequence[str], settings: ServeSettings) -> None:
    scene = Scene(node)
    scene.advance()
    node.step(30)  # warm
    engine = await serve_docker_api(node)
    jobs = [_inject(node, index, name, settings.interval) for index, name in enumerate(faults)]
    jobs += [_animate(node, scene, min(0.5, settings.interval / 4)), run_exporter(settings)]
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(tasks)
        await engine.cleanup()


async def _animate(node: Node, scene: Scene, step_seconds: float) -> None:
    last = time.monotonic()
    while True:
        await asyncio.sleep(step_seconds)
        now = time.monotonic()
        scene.advance()
        node.step(now - last)
        last = now


async def _inject(node: Node, index: int, name: str, interval: float) -> None:
    gpu = node.gpus[index % len(node.gpus)]
    if name not in EARLY_FAULTS:
        await asyncio.sleep(LATE_FAULT_SECONDS + interval)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FAULTS[name](node, gpu))
        except (NotOnThisGpuError, LookupError) as error:
            raise SettingsError(f"--fault {name}: not on {gpu.address}: {error}") from None
        log.info("injected %s into %s", name, gpu.address)
        await (asyncio.sleep(RESET_SECONDS) if name == "reset" else asyncio.Event().wait())
