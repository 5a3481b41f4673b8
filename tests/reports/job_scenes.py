"""One Slurm job on simulated nodes, from their files through their stores to the merged report."""

from pathlib import Path

import msgspec

from rocm_exporter.reports.merge import ReportPeriod, merge
from rocm_exporter.reports.prices import Prices
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.store.usage_queries import read_usage
from tests.support.holders import Hooks

STEP = 10
GIB = 2**30


class JobNode:
    """A node on which job 7 is to run. `evicted` has the part of the time for each process."""

    def __init__(self, bench, name):
        self.bench, self.name, self.gpus = bench, name, bench.node.gpus
        self.hooks, self.evicted = Hooks(bench), {}
        bench.run(STEP)

    def work(self, gpu, demand=1.0, job=7, **more):
        demand = demand if callable(demand) else steady(demand)
        own = Workload(gpu=self.gpus[gpu], cgroup=tenants.slurm_job(job), demand=demand, **more)
        return self.bench.node.start(own)

    def start(self, *loads, **more):
        """With a load for each GPU that it asks for. None starts no process there."""
        loads = loads or [1.0] * len(self.gpus)
        self.hooks.prolog(7, range(len(loads)))
        return [self.work(gpu, load, **more) for gpu, load in enumerate(loads) if load is not None]

    def evict(self, work, part):
        """Many short evictions, in which its work does not run."""
        demand, self.evicted[work] = work.demand, part
        work.demand = lambda now: demand(now) * (1 - part)

    def run(self, seconds):
        for _ in range(seconds // STEP):
            for work, part in self.evicted.items():
                work.evicted_milliseconds += round(part * STEP * 1000)
            self.bench.sample()
        return self

    def answer(self, query):
        found = read_usage(Path(self.bench.settings.state_dir), query, now=self.bench.wall)
        found.node = self.name
        return msgspec.json.decode(msgspec.json.encode(found), type=NodeUsage)


def report_of(*nodes, job="7", **more):
    query = UsageQuery(job=job, by="gpu", **more)
    answers = [node.answer(query) for node in nodes]
    return merge(answers, query, Prices(), ReportPeriod("", "", "", ""), {})


def explanation_of(*nodes, **query):
    [explanation] = report_of(*nodes, **query).explanations
    return explanation


def causes_of(explanation):
    return {cause.kind: (cause.owner, *cause.gpus, *cause.nics) for cause in explanation.causes}


def slow_down(gpu, mhz):
    gpu.slow_xccs = dict.fromkeys(range(gpu.card.xccs), mhz)
