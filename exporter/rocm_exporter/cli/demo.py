"""`rocm-exporter demo`."""

import asyncio
import contextlib
import errno
import logging
import tempfile
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import click
from click.core import ParameterSource
from msgspec.structs import replace

from rocm_exporter.capture.format import CaptureError, load
from rocm_exporter.capture.replay import Replay
from rocm_exporter.cli.demo_run import run_training
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.serve import run_exporter, run_until_signalled
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.simulator.faults import FAULTS, NotOnThisGpuError
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.nic_faults import NIC_FAULTS
from rocm_exporter.simulator.nics import CONNECTX7_ROCE
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import PROFILES
from rocm_exporter.simulator.scene import Scene
from rocm_exporter.simulator.tenants import serve_docker_api

log = logging.getLogger(__name__)

DEFAULTS = {
    "listen": "127.0.0.1:9477",
    "interval": 2.0,
    "health": {"sustain_seconds": 5.0, "nic_bring_up_seconds": 0.0},
}
FLEET_LISTEN = "127.0.0.1:9479"
FAULT_NAMES = [*FAULTS, *NIC_FAULTS]
NIC_CARDS = {"mi300x": CONNECTX7_ROCE}  # by profile
LATE_FAULT_SECONDS = 3.0  # most faults show as a change, so they wait for the first samples
EARLY_FAULTS = ("gpus_missing", "unbound", "pages_pending", "pages_retired")
RESET_SECONDS = 10.0
_FOLDER_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)


@click.command()
@click.option("--profile", type=click.Choice(list(PROFILES)), default="mi300x", show_default=True)
@click.option(
    "--fault",
    "faults",
    type=click.Choice(FAULT_NAMES),
    metavar="NAME",
    multiple=True,
    help="Give a GPU or its NIC a fault; each further one goes to the next GPU. "
    f"One of: {', '.join(FAULT_NAMES)}.",
)
@click.option(
    "--replay",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Serve the node that `doctor --capture` saved, instead of a profile.",
)
@click.option(
    "--run", "runs", is_flag=True, help="Serve nothing, and try `run` on a simulated job of 30 s."
)
@click.option("--report", metavar="FILE.html", help="With --run, also write the report to a file.")
@click.option(
    "--nodes",
    type=click.IntRange(4, 32),
    metavar="N",
    help=f"Serve the fleet service instead, on {FLEET_LISTEN}, with three weeks of N nodes.",
)
@setting_flags(
    "listen",
    "interval",
    "otlp_endpoint",
    "otlp_names",
    "token_file",
    "web_config_file",
    "log_format",
    defaults=DEFAULTS,
)
def demo(
    profile: str,
    faults: Sequence[str],
    replay: Path | None,
    runs: bool,
    report: str | None,
    nodes: int | None,
    **flags: str | None,
) -> None:
    """Serve a simulated node. It needs no GPU and no root."""
    chose_profile = click.get_current_context().get_parameter_source("profile")
    if replay and (faults or chose_profile is not ParameterSource.DEFAULT):
        raise click.UsageError("--replay cannot go with --profile or --fault")
    if report is not None and not runs:
        raise click.UsageError("--report needs --run")
    if nodes:
        has_profile = chose_profile is not ParameterSource.DEFAULT
        of_a_node = (flags[name] for name in ("interval", "otlp_endpoint", "otlp_names"))
        if has_profile or faults or replay or runs or any(of_a_node):
            raise click.UsageError("--nodes cannot go with the options of a single node")
        _run_fleet(nodes, load_settings(flags, {"listen": FLEET_LISTEN}))
        return
    if runs:
        if replay or faults or any(flags.values()):
            raise click.UsageError("--run goes only with --profile and --report")
        with _node_folder() as root:
            node = SimulatedNode(root, PROFILES[profile](), nic_card=NIC_CARDS.get(profile))
            raise click.exceptions.Exit(run_training(node, report))
    settings = replace(load_settings(flags, DEFAULTS), url=None)

    async def run() -> None:
        with _node_folder() as root:
            if replay:
                await _replay(replay, root, settings)
            else:
                node = SimulatedNode(root, PROFILES[profile](), nic_card=NIC_CARDS.get(profile))
                await _simulate(node, faults, settings)

    run_until_signalled(run(), settings)


def _run_fleet(count: int, settings: ServeSettings) -> None:
    from rocm_exporter.cli.demo_fleet import serve_fleet  # a node's demo needs none of it

    async def run() -> None:
        with _node_folder() as root:
            await serve_fleet(count, root, settings)

    run_until_signalled(run(), settings)


@contextlib.contextmanager
def _node_folder() -> Iterator[Path]:
    try:
        parent = tempfile.gettempdir()
    except FileNotFoundError as error:  # it could write to none
        raise click.ClickException(
            f"{error.strerror}: each is full or read-only; set TMPDIR to another folder"
        ) from None
    try:
        with tempfile.TemporaryDirectory(prefix="rocm-exporter-") as root:
            yield Path(root)
    except OSError as error:
        if error.errno not in _FOLDER_ERRORS:
            raise
        raise click.ClickException(
            f"cannot keep the simulated node in {parent}: {error.strerror or error}; "
            "set TMPDIR to another folder"
        ) from None


async def _simulate(node: SimulatedNode, faults: Sequence[str], settings: ServeSettings) -> None:
    settings = replace(settings, **node.settings, source="sysfs", expect_gpus=len(node.gpus))
    node.tree.hangs_on_pipes = True
    scene = Scene(node)
    scene.advance()
    node.step(30)  # warm
    # With more faults than GPUs, the same one may come to a GPU twice.
    placed = dict.fromkeys((index % len(node.gpus), name) for index, name in enumerate(faults))
    jobs = [_inject(node, index, name, settings.interval) for index, name in placed]
    await _serve(node, settings, *jobs, _animate(node, scene, _step_seconds(settings)))


async def _replay(path: Path, root: Path, settings: ServeSettings) -> None:
    try:
        replay = Replay(load(path), root)
    except CaptureError as error:
        raise SettingsError(f"--replay {path}: {error}") from None

    async def animate() -> None:
        while True:
            await asyncio.sleep(_step_seconds(settings))
            replay.advance()

    await _serve(replay.host, replace(settings, **replay.settings), animate())


async def _serve(
    node: SimulatedNode, settings: ServeSettings, *jobs: Coroutine[None, None, None]
) -> None:
    """Run the exporter beside the jobs and the node's Docker API, until one of them fails."""
    tasks = [asyncio.create_task(job) for job in (*jobs, _export(node, settings))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)  # the first failure says it all


async def _export(node: SimulatedNode, settings: ServeSettings) -> None:
    engine = await serve_docker_api(node)
    try:
        docker_socket, state_dir = str(node.root / "docker.sock"), str(node.root / "state")
        await run_exporter(
            replace(settings, docker_socket=docker_socket, state_dir=state_dir),
            lambda: log.info("for `history`, `ack` and `usage`, give --state-dir %s", state_dir),
            is_demo=True,
        )
    finally:
        await engine.cleanup()


def _step_seconds(settings: ServeSettings) -> float:
    return min(0.5, settings.interval / 4)


async def _animate(node: SimulatedNode, scene: Scene, step_seconds: float) -> None:
    last = time.monotonic()
    while True:
        await asyncio.sleep(step_seconds)
        now = time.monotonic()
        scene.advance()
        node.step(now - last)
        last = now


async def _inject(node: SimulatedNode, index: int, name: str, interval: float) -> None:
    gpu = node.gpus[index]
    if name not in EARLY_FAULTS:
        await asyncio.sleep(LATE_FAULT_SECONDS + interval)
    if not gpu.on_bus or not gpu.driver:
        raise SettingsError(f"--fault {name}: not on {gpu.address}: another fault has removed it")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_fault(node, gpu, name))
        except NotOnThisGpuError as error:
            raise SettingsError(f"--fault {name}: not on {gpu.address}: {error}") from None
        log.info("injected %s into %s", name, gpu.address)
        await (asyncio.sleep(RESET_SECONDS) if name == "reset" else asyncio.Event().wait())


def _fault(node: SimulatedNode, gpu: SimulatedGpu, name: str) -> AbstractContextManager[None]:
    if name in FAULTS:
        return FAULTS[name](node, gpu)
    if not (nic := next((nic for nic in node.nics if nic.gpu is gpu), None)):
        raise NotOnThisGpuError("this profile has no NICs")
    return NIC_FAULTS[name](node, nic)
