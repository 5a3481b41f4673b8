"""Writes use into a store directly, for tests of reports."""

import datetime

import msgspec

from rocm_exporter.history.records import BootRecord
from rocm_exporter.model import Container
from rocm_exporter.store.database import FILE_NAME, open_for_writing, transaction
from rocm_exporter.store.usage_writes import add_hours
from rocm_exporter.usage.hours import HOUR, HourlyUsage, UsageSums

GPUS = "0000:05:00.0", "0000:41:00.0"
MODELS = "AMD Instinct MI300X", "AMD Instinct MI355X"


def at(text):
    return datetime.datetime.fromisoformat(f"{text}+00:00").timestamp()


def job(number, start, user="ada", account="physics", cluster="lab", **more):
    return Container(
        id=f"job_{number}",
        slurm_job_id=str(number),
        slurm_user=user,
        slurm_account=account,
        slurm_cluster=cluster,
        slurm_start_time=start,
        **more,
    )


def pod(namespace, name):
    return Container(id=f"{namespace}-{name}", name="main", pod=name, namespace=namespace)


class StoredNode:
    def __init__(self, parent, name, boot=None):
        self.folder = parent / (boot or name)
        self.folder.mkdir(exist_ok=True)
        self.option = f"--state-dir={self.folder}"
        record = BootRecord(
            id=boot or name, hostname=name, saved_at=0, saved_time=0, saved_steady=0
        )
        self.execute("REPLACE INTO node VALUES ('boot', ?)", msgspec.json.encode(record).decode())

    def execute(self, statement, *values):
        self._write(lambda database: database.execute(statement, values))

    def holds(self, tenant, start, hours, gpu=0, **sums):
        usage = HourlyUsage(models=dict(zip(GPUS, MODELS, strict=True)))
        use = UsageSums(**{"held": hours * HOUR} | sums)
        usage.add(tenant, GPUS[gpu], start, start + hours * HOUR, use)
        self._write(lambda database: add_hours(database, usage))
        return self

    def _write(self, write):
        database = open_for_writing(self.folder / FILE_NAME)
        database.execute("PRAGMA synchronous = OFF")
        with transaction(database):
            write(database)
        database.close()
