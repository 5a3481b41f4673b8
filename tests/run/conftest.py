import pytest

from rocm_exporter.run.record import CommandRecord
from rocm_exporter.run.recorder import report_of
from rocm_exporter.run.recording import RunEnd, RunOrder
from rocm_exporter.simulator.workloads import Workload, add_process, steady

REAPER, SHELL = 900, 901


class LockstepRun:
    """A command on a lockstep node. `SHELL` is its first process."""

    def __init__(self, bench):
        self.bench, self.node, self.gpus = bench, bench.node, bench.node.gpus
        self.started_at, self.request = bench.now, {"command_ancestor": REAPER}
        self.record = CommandRecord(bench.now, bench.wall, bench.settings.interval)
        add_process(self.node.tree, REAPER, "run-reaper", "/")
        add_process(self.node.tree, SHELL, "sh", "/", parent=REAPER)

    def start(self, gpu, load=0.9, **options):
        options = {"parent": SHELL, "demand": steady(load)} | options
        return self.node.start(Workload(gpu=self.gpus[gpu], **options))

    def stranger(self, gpu, load=0.9, **options):
        """It has the same user and cgroup."""
        return self.start(gpu, load, parent=1, **options)

    def sample(self, count=1, **request):
        for _ in range(count):
            snapshot = self.bench.sample(**self.request, **request)
            self.record.add(snapshot, self.bench._pipeline.latest_hours, self.bench.now)

    def rows(self):
        """By the GPU's index."""
        addresses = [gpu.address for gpu in self.gpus]
        return {addresses.index(row.key): row for row in self.record.rows()}

    def report(self, status=0, command_line="python train.py"):
        order = RunOrder(
            command_line=command_line,
            ancestor=REAPER,
            started_at=self.started_at,
            settings={},
            wants_page=True,
        )
        return report_of(order, self.record, RunEnd(self.bench.now, status))


@pytest.fixture
def lockstep_run(lockstep):
    return lambda gpus, **options: LockstepRun(lockstep(gpus, rocm=None, **options))
