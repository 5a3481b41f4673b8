"""What runs on the demo's node: tenants that come, go and share GPUs."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.workloads import Demand, Workload, bursts, steady, wave

BACKEND_AI_LABELS = {
    "ai.backend.kernel-id": "7c1f0a52-6d3e-4b8a-9e11-52a0c4d7f301",
    "ai.backend.session-id": "1b9e6c44-0f27-4d55-8a3c-e8d2b7a61c90",
    "ai.backend.owner-user-id": "f38dea23-50fa-42a0-b5ae-338f5f4693f4",
    "ai.backend.owner-project-id": "2de2b969-1d04-48a6-af16-0bc8adb3c831",
}


@dataclass
class ScriptedTenant:
    """A tenant's processes. They run for the first `runs_for` seconds of each `period`."""

    start: Callable[[], list[Workload]]
    runs_for: float = 1.0
    period: float = 1.0
    running: list[Workload] = field(default_factory=list)


class Scene:
    def __init__(self, node: SimulatedNode) -> None:
        self._node = node
        self._acts = _cluster(node) if node.gpus[0].card.is_instinct else _desktop(node)

    def advance(self) -> None:
        node = self._node
        for act in self._acts:
            due = node.seconds % act.period < act.runs_for
            if due and not act.running:
                act.running = [node.start(work) for work in act.start() if work.gpu.is_usable]
            elif not due:
                while act.running:
                    node.stop(act.running.pop().pid)


def _cluster(node: SimulatedNode) -> list[ScriptedTenant]:
    def unit(eighth: int) -> tuple[SimulatedGpu, int]:
        gpu = node.gpus[eighth * len(node.gpus) // 8]
        return gpu, eighth % gpu.partitions

    def on(eighth: int, cgroup: str, name: str, demand: Demand, memory: float) -> Workload:
        gpu, partition = unit(eighth)
        vram_bytes = int(gpu.card.memory_bytes / gpu.partitions * memory * len(node.gpus) / 8)
        return Workload(
            gpu=gpu,
            partition=partition,
            cgroup=cgroup,
            name=name,
            demand=demand,
            vram_bytes=vram_bytes >> 20 << 20,
        )

    trainer = tenants.pod(node, "research", "llm-train-0", "trainer")
    chat = tenants.pod(node, "serving", "chat-7d9f6b5c4-x2k8q", "vllm")
    embed = tenants.pod(node, "serving", "embed-5c7b8d9f4-m4t7z", "embedder")
    session = tenants.docker(
        node, "kernel.pytorch.7c1f0a52", labels=BACKEND_AI_LABELS, holds=[unit(5)]
    )
    notebook = tenants.docker(node, "forgotten-notebook", holds=[unit(6)])
    job = tenants.slurm_job(48213)
    return [
        ScriptedTenant(
            lambda: [on(i, trainer, "torchrun", wave(0.9, 0.1, 45, i / 20), 0.8) for i in range(4)]
        ),
        ScriptedTenant(lambda: [on(4, chat, "vllm", wave(0.4, 0.25, 70), 0.55)]),
        ScriptedTenant(
            lambda: [on(4, embed, "tei", bursts(0.3, 20, seed=1, duty=0.7), 0.1)], 100, 130
        ),
        ScriptedTenant(
            lambda: [on(5, session, "python3", bursts(0.75, 30, seed=2, duty=0.7), 0.3)]
        ),
        ScriptedTenant(lambda: [on(6, notebook, "ipykernel", steady(0), 0.2)]),
        ScriptedTenant(lambda: [on(7, job, "lmp", steady(0.98), 0.35)], 60, 90),
    ]


def _desktop(node: SimulatedNode) -> list[ScriptedTenant]:
    radeon, integrated = node.gpus
    ollama = tenants.docker(node, "ollama", image="ollama/ollama:rocm", holds=[(radeon, 0)])
    media = tenants.docker(node, "jellyfin", image="jellyfin/jellyfin", holds=[(integrated, 0)])
    shell = Workload(
        gpu=integrated,
        kind="gfx",
        name="gnome-shell",
        demand=wave(0.1, 0.05, 20),
        vram_bytes=400 << 20,
    )

    def model() -> list[Workload]:
        demand = bursts(0.9, 15, seed=3, duty=0.7)
        return [
            Workload(gpu=radeon, cgroup=ollama, name="ollama", demand=demand, vram_bytes=15 << 30)
        ]

    def video() -> list[Workload]:
        return [
            Workload(
                gpu=integrated,
                kind="dec",
                cgroup=media,
                name="ffmpeg",
                demand=steady(0.3),
                vram_bytes=300 << 20,
            )
        ]

    return [
        ScriptedTenant(lambda: [shell]),
        ScriptedTenant(model, 90, 120),
        ScriptedTenant(video, 70, 100),
    ]
