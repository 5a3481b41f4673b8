"""Tenants on a lockstep node that keeps a store, and what it has billed them."""

from pathlib import Path

from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.store.usage_queries import read_usage

HOUR = 3600


def work(bench, cgroup, gpu=0, load=1.0, **more):
    gpu = bench.node.gpus[gpu]
    return bench.node.start(Workload(gpu=gpu, cgroup=cgroup, demand=steady(load), **more))


def pod_at_work(bench, name, gpu=0, load=1.0):
    cgroup = tenants.pod(bench.node, "lab", name, "main")
    bench.look_up()
    return work(bench, cgroup, gpu, load)


def usage(bench, **query):
    return read_usage(Path(bench.settings.state_dir), UsageQuery(**query), now=bench.wall)


def rows(bench, by="container", **query):
    return {row.key: row for row in usage(bench, by=by, **query).rows}


def held_seconds(bench, by="container", **query):
    found = rows(bench, by, **query).values()
    return {row.key: round(row.held_gpu_hours * HOUR, 3) for row in found if row.held_gpu_hours}
