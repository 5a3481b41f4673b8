"""Whatever befalls the nodes and the service, the bill is the simulator's, or its lack shows.

Each seed is one fleet's story. `make test-fleets` tells many more.
"""

import contextlib
import math
import os
import random
import shutil
from dataclasses import dataclass, field

import pytest

from rocm_exporter.fleet.sender.client import FleetClient, SendError
from rocm_exporter.pipeline.counters import longest_step
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.workloads import Workload
from rocm_exporter.store import backups
from tests.fleet.bills import billed
from tests.fleet.reports import held_seconds, report_of, sum_hours
from tests.support.billed import work
from tests.support.holders import Hooks

STEPD = "sys/fs/cgroup/system.slice/slurmstepd.scope"
SEEDS = range(int(os.environ.get("FLEETS", "1")))
INTERVAL, ROUNDS, MOST_NODES = 30, 45, 3
# A hold that only memory shows is known to within half an interval at each end. If it ends while
# the exporter is down, it is given half of the longest step.
DOUBT_SECONDS, DOUBT_AT_A_BREAK = INTERVAL / 2 + 1, longest_step(INTERVAL) / 2 + 1


@dataclass
class TrueUse:
    id: str  # as a report by container has it
    job: int | None
    process: Workload
    start: float
    end: float | None = None
    has_record: bool = False  # of Slurm's hooks, which makes it exact


@dataclass(eq=False)
class Machine:
    """What is true of one node."""

    bench: object
    hooks: Hooks | None  # None if it runs pods
    born: float
    uses: list = field(default_factory=list)
    blind: list = field(default_factory=list)  # periods of which no record need have survived
    # Of those, the ones that the service cannot know to have had records. They show as unknown.
    unrecorded: list = field(default_factory=list)
    unheard_until: float = 0.0  # what it lost before it first reached the service shows nowhere
    breaks: list = field(default_factory=list)  # when its exporter began anew
    sent_until: float = 0.0
    off_since: float | None = None
    backup: tuple | None = None  # a folder, and its time
    has_left: bool = False

    @property
    def running(self):
        return [use for use in self.uses if use.end is None]


class Story:
    def __init__(self, fleet, seed, postgres):
        self.fleet, self.chance, self.postgres = fleet, random.Random(seed), postgres
        self.machines, self.numbers = [], iter(range(1, 10_000))
        self.saved_database, self.is_serving, self.posted = None, True, []
        fleet.now += 3000  # so that the hour changes

    def tell(self):
        self.come()
        mishaps = [self.kill, self.reboot, self.wipe, self.restore, self.restore, self.clone]
        mishaps += [self.leave, self.back_up, self.back_up]
        troubles = [self.toggle_service, self.restore_database, self.replay, self.lose_receipt]
        for _ in range(ROUNDS):
            for machine in self.present:
                self.change_tenants(machine)
            self.fleet.run(INTERVAL * self.chance.randint(1, 4))
            for machine in self.present:
                if machine.bench.is_on and self.chance.random() < 0.7:
                    self.send(machine)
                if not machine.bench.is_on:
                    self.start(machine)
                elif self.chance.random() < 0.3:
                    self.chance.choice(mishaps)(machine)
            if self.chance.random() < 0.3:
                self.chance.choice(troubles)()
            if self.is_serving and self.chance.random() < 0.2:
                sum_hours(self.fleet)
            if len(self.present) < 2:
                self.come()
        if not self.is_serving:
            self.toggle_service()
        for machine in self.present:
            if not machine.bench.is_on:
                self.start(machine)
            self.leave(machine)

    @property
    def present(self):
        return [machine for machine in self.machines if not machine.has_left]

    def come(self, image=None, name=None):
        """Names repeat, in one cluster and in two."""
        name, cluster = name or self.chance.choice("ab"), self.chance.choice(["", "east"])
        bench = self.fleet.add_node(name, image=image, interval=INTERVAL, cluster=cluster)
        hooks = Hooks(bench) if self.chance.random() < 0.5 else None
        self.machines.append(Machine(bench, hooks, bench.wall, sent_until=bench.wall))
        bench.sample(INTERVAL)
        self.level(bench)

    def level(self, bench):
        self.fleet.run(max(0, bench.wall - self.fleet.now))

    def change_tenants(self, machine):
        for use in machine.running:
            if self.chance.random() < 0.15:
                self.end(machine, use)
        bench, taken = machine.bench, [use.process.gpu for use in machine.running]
        for index, gpu in enumerate(bench.node.gpus):
            if gpu not in taken and self.chance.random() < 0.4 and self.is_rested(machine, gpu):
                number = next(self.numbers)
                if machine.hooks:
                    machine.hooks.prolog(number, [index], job_end_time=int(bench.wall) + 86400)
                    bench.node.tree.write(f"{STEPD}/job_{number}/step_batch", {"cgroup.procs": ""})
                    cgroup, names = tenants.slurm_job(number), (f"job_{number}", number)
                else:
                    cgroup = tenants.pod(bench.node, "lab", f"p{number}", "main")
                    names = f"lab/p{number}/main", None
                    bench.look_up()
                process = work(bench, cgroup, index, self.chance.choice([0.5, 1.0]))
                machine.uses.append(
                    TrueUse(*names, process, bench.wall, has_record=bool(machine.hooks))
                )

    def is_rested(self, machine, gpu):
        return all(u.end < machine.bench.wall for u in machine.uses if u.process.gpu is gpu)

    def end(self, machine, use):
        machine.bench.node.stop(use.process.pid)
        use.end = machine.bench.wall
        if use.job:
            machine.bench.node.tree.remove(f"{STEPD}/job_{use.job}")
            machine.hooks.epilog(use.job)

    def end_all(self, machine):
        for use in machine.running:
            self.end(machine, use)

    def send(self, machine, **options):
        with contextlib.suppress(*() if self.is_serving else [SendError]):
            machine.bench.send(**options)
            machine.sent_until = machine.bench.wall

    def kill(self, machine):
        machine.bench.kill()
        machine.off_since = machine.bench.wall

    def start(self, machine):
        machine.bench.restart_exporter()
        self.resume(machine, machine.off_since)

    def resume(self, machine, blind_since, is_loss=False):
        """A tenant that spans the break may be billed for it, and need not be."""
        machine.blind.append((blind_since, machine.bench.wall))
        if not is_loss:
            machine.unrecorded.append(machine.blind[-1])
        machine.breaks.append(machine.bench.wall)
        machine.bench.sample(0)
        machine.bench.sample(INTERVAL)
        self.level(machine.bench)

    def reboot(self, machine):
        since = machine.bench.wall
        self.end_all(machine)
        machine.bench.reboot(INTERVAL)
        self.resume(machine, since)

    def wipe(self, machine):
        machine.bench.wipe()
        machine.backup = None
        self.forget(machine, machine.born)

    def back_up(self, machine):
        machine.backup = self.image_of(machine), machine.bench.wall

    def restore(self, machine):
        """By `store restore`, or as a snapshot of the disk is."""
        if not machine.backup:
            self.back_up(machine)
            self.fleet.run(4 * INTERVAL)
            self.send(machine)
        (image, time), bench = machine.backup, machine.bench
        if self.chance.random() < 0.5:
            bench.wipe(image)
        else:
            bench.kill()
            backups.restore(bench.folder, image / "backup", overrides_newer=True)
            bench.restart_exporter()
        self.forget(machine, time)

    def forget(self, machine, since):
        """Only the service still has that time, so an earlier copy of its database has lost it."""
        for use in machine.uses:
            use.has_record &= (use.end or math.inf) < since
        if self.saved_database:
            self.saved_database[1].append((machine, since, machine.bench.wall))
        if machine.sent_until == machine.born:
            machine.unheard_until = machine.bench.wall
        # A store that goes back to a time after its last send looks as if it had been killed then.
        self.resume(machine, machine.sent_until, is_loss=since < machine.sent_until)

    def clone(self, machine):
        if len(self.present) < MOST_NODES:
            image = self.image_of(machine)
            self.fleet.run(INTERVAL)
            self.come(image, self.chance.choice([machine.bench.name, "c"]))

    def image_of(self, machine):
        image = self.fleet.folder / f"image{next(self.numbers)}"
        shutil.copytree(machine.bench.folder, image, ignore=shutil.ignore_patterns("backup"))
        backups.back_up(machine.bench.folder, image / "backup")
        return image

    def leave(self, machine):
        self.end_all(machine)
        machine.bench.sample(INTERVAL)
        machine.bench.kill()
        self.send(machine, is_stopping=True)
        machine.blind.append((machine.sent_until, machine.bench.wall))
        if machine.sent_until == machine.born:
            machine.unheard_until = machine.bench.wall
        machine.has_left = True
        self.fleet.nodes.remove(machine.bench)
        if self.saved_database:
            self.saved_database[1].append((machine, machine.born, machine.bench.wall))

    def toggle_service(self):
        (self.fleet.stop if self.is_serving else self.fleet.start)()
        self.is_serving = not self.is_serving

    def restore_database(self):
        """The first time, it is only backed up."""
        if not self.is_serving:
            return
        self.fleet.stop()
        if not self.saved_database:
            had = {machine: machine.sent_until for machine in self.machines}
            self.saved_database = self.copy(self.fleet.database), [], had
        else:
            (copy, forgotten, had), self.saved_database = self.saved_database, None
            self.fleet.use_database(copy)
            for machine, since, until in forgotten:
                machine.blind.append((max(since, had.get(machine, since)), until))
            for machine in self.machines:
                machine.sent_until = had.get(machine, machine.born)
        self.fleet.start()

    def copy(self, database):
        if self.postgres:
            return self.postgres.new_database(copy_of=database)
        return shutil.copy(database, f"{database}-copy")

    def replay(self):
        if self.is_serving:
            client = FleetClient(self.fleet.node_settings)
            for packed in self.chance.sample(self.posted, min(5, len(self.posted))):
                self.fleet.call(client.post(packed))

    def lose_receipt(self):
        """The service commits, and dies before it answers."""
        for machine in self.present:
            if machine.bench.is_on and self.is_serving:
                client = machine.bench.sender._client

                async def post(packed, client=client):
                    self.posted.append(packed)
                    await FleetClient.post(client, packed)
                    raise SendError("no answer")

                client.post = post
                with pytest.raises(SendError):
                    machine.bench.send()
                del client.post


def seconds_within(periods, start, end):
    covered, at = 0.0, start
    for since, until in sorted(periods):
        covered += max(0, min(until, end) - max(since, at))
        at = max(at, min(until, end))
    return covered


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bill_is_true_or_its_lack_shows(fleet, seed, request):
    is_postgres = fleet.database.startswith("postgres")
    server = request.getfixturevalue("postgres") if is_postgres else None
    story = Story(fleet, 2 * seed + is_postgres, server)
    story.tell()

    fleet.now += 600  # so that a node which left with no goodbye is overdue
    bill = report_of(fleet)
    held, busy = held_seconds(bill), {row.key: row.busy_gpu_hours * 3600 for row in bill.rows}
    assert sum(held.values()) == pytest.approx(sum(billed(fleet).values()))
    by_team = report_of(fleet, by="account").total.held_gpu_hours
    assert by_team == pytest.approx(bill.total.held_gpu_hours)
    uses = [(machine, use) for machine in story.machines for use in machine.uses]
    assert held.keys() - {"host"} <= {use.id for _, use in uses}
    exact = 0
    for machine, use in uses:
        true = use.end - use.start
        periods = machine.blind
        breaks = sum(use.start <= time <= use.end + INTERVAL for time in machine.breaks)
        if use.has_record:  # which the hooks write whether or not an exporter runs
            periods, breaks = [each for each in periods if each not in machine.unrecorded], 0
        blind = seconds_within(periods, use.start - INTERVAL, use.end + INTERVAL)
        doubt = 1 if use.has_record else DOUBT_SECONDS + DOUBT_AT_A_BREAK
        least = true - blind - doubt - breaks * DOUBT_SECONDS
        assert least <= held.get(use.id, 0), use
        assert held.get(use.id, 0) <= true + doubt, use
        assert busy.get(use.id, 0) <= use.process.true_busy_seconds + DOUBT_SECONDS, use
        exact += not blind
        if (lack := least + blind - held.get(use.id, 0)) > 0 and use.start > machine.unheard_until:
            period = use.start - INTERVAL, use.end + INTERVAL
            then = report_of(fleet, since=period[0], until=period[1])
            if then.complete:
                assert lack <= seconds_within(machine.unrecorded, *period), use
                assert lack <= then.unknown_gpu_hours * 3600, use
    assert exact

    # No GPU is booked for more than its time, so all that is lacking shows as unknown time.
    for hour, seconds in fleet.query(
        "SELECT hour, sum(held + unavailable + free) FROM usage_hours "
        "JOIN runs ON runs.id = run GROUP BY hour, node, gpu"
    ):
        assert seconds <= 3600 + 1, hour
    [(nodes,)] = fleet.query("SELECT count(*) FROM nodes")
    assert nodes <= len(story.machines)
