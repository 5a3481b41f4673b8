"""Random months on a node, and the bill that the manual promises for each.

Nothing here comes from the exporter's code. Times are true seconds since the month began.
"""

import bisect
import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

DAY = 86400
GPUS = (0, 1)
SLURM = ("job", "job with no prolog", "job with no epilog")
GIVEN = ("pod", "container")
BY_MEMORY = ("privileged container", "container with all GPUs", "job with no hooks", "user")
BYSTANDERS = ("ignored pod", "compositor")  # these hold nothing
BY_RECORD, BY_ALLOCATION, BY_ITS_MEMORY = range(3)
LONGEST_WITH_NO_PROLOG = 5  # events and outages; an epilog corrects only a GPU's last few changes


@dataclass(eq=False)
class Tenant:
    number: int
    kind: str
    devices: tuple  # each is a GPU, and a partition or None
    size: float  # of each device, in GPUs
    start: float
    end: float = float("inf")
    shard: float | None = None
    has_process: bool = True
    was_cut_off: bool = False  # by a power failure
    events_seen: int = 0

    @property
    def has_prolog(self):
        return self.kind in ("job", "job with no epilog")

    @property
    def has_epilog(self):
        return self.kind in ("job", "job with no prolog") and not self.was_cut_off


@dataclass
class Run:
    """The exporter's, from its first sample to its last."""

    boot: int
    samples: list


@dataclass
class Month:
    interval: float
    runs: list = field(default_factory=list)
    boots: list = field(default_factory=list)  # when each began
    tenants: list = field(default_factory=list)
    faults: list = field(default_factory=list)  # each is a GPU, a start and an end
    modes: list = field(default_factory=list)  # each is a time, and every GPU's partitions
    clock_errors: list = field(default_factory=list)  # each is a time, and the error from then

    @property
    def samples(self):
        return [time for run in self.runs for time in run.samples]

    @property
    def gaps(self):
        """The times between two runs that are too long to pass for a step."""
        longest = max(3 * self.interval, 15)
        return [
            (before.samples[-1], after.samples[0])
            for before, after in itertools.pairwise(self.runs)
            if before.boot != after.boot or after.samples[0] - before.samples[-1] > longest
        ]


class Author:
    """Makes up a month: a few runs of the exporter, with seconds or days between them."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.month = Month(chance.choice([5, 5, 60, 3600]))
        self.time, self.partitions = 0.0, [chance.choice([1, 1, 2, 8]) for _ in GPUS]
        self.month.boots.append(-100.0)
        self.month.modes.append((-100.0, tuple(self.partitions)))
        self.month.clock_errors.append((-100.0, 0.0))
        self.has_bad_clock = chance.random() < 0.4
        self.faulty = {}  # since when, by GPU

    def write(self):
        chance, month = self.chance, self.month
        self.run(2, events=0)
        for _ in range(chance.randint(0, 6)):
            self.run(chance.randint(10, 40), events=0.25)
            self.outage()
            month.runs.append(Run(len(month.boots) - 1, []))
            self.run(2, events=0)
        self.run(30, events=0.25)
        self.end_all(self.time - month.interval / 2)
        self.run(3, events=0)
        return month

    @property
    def present(self):
        return [tenant for tenant in self.month.tenants if tenant.end > self.time]

    def run(self, samples, events):
        month = self.month
        month.runs = month.runs or [Run(0, [])]
        for _ in range(samples):
            month.runs[-1].samples.append(self.time)
            self.let_pass(month.interval, int(events + self.chance.random()))

    def outage(self):
        chance, interval = self.chance, self.month.interval
        seconds = chance.choice([0.5 * interval, 20 * interval, 6 * 3600 + 5 * interval, 9 * DAY])
        self.time += interval / 100
        self.count_event()
        self.let_pass(seconds, chance.randint(0, 8) if seconds > interval else 0)
        if chance.random() < 0.4:
            for tenant in self.present:
                tenant.was_cut_off = True
            self.end_all(self.time)
            self.time += chance.choice([60, DAY])
            self.month.boots.append(self.time)
            self.partitions = [chance.choice([1, 2, 8]) for _ in GPUS]
            self.month.modes.append((self.time, tuple(self.partitions)))
            self.step_clock()
            self.let_pass(30 + chance.choice([0, DAY]), chance.randint(0, 3))

    def end_all(self, time):
        for tenant in self.month.tenants:
            tenant.end = min(tenant.end, max(time, tenant.start))
        self.month.faults += [(gpu, since, max(since, time)) for gpu, since in self.faulty.items()]
        self.faulty = {}

    def let_pass(self, seconds, events):
        chance, began = self.chance, self.time
        kinds = [self.arrive] * 8 + [self.leave] * 5 + [self.fail, self.divide, self.step_clock]
        for part in sorted(chance.uniform(0.02, 0.98) for _ in range(events)):
            self.time = began + part * seconds
            self.count_event()
            chance.choice(kinds + [self.fail] * 2 * bool(self.faulty))()
        self.time = began + seconds

    def count_event(self):
        for tenant in self.present:
            tenant.events_seen += 1
            if tenant.kind == "job with no prolog" and tenant.events_seen > LONGEST_WITH_NO_PROLOG:
                tenant.end = self.time

    def arrive(self):
        chance = self.chance
        kind = chance.choice([*SLURM, "job", *GIVEN, *GIVEN, *BY_MEMORY, *BYSTANDERS])
        gpu = chance.choice(GPUS)
        count = self.partitions[gpu]
        gpus = [g for g in GPUS if self.partitions[g] == count and g not in self.faulty]
        devices = [(g, part if count > 1 else None) for g in gpus for part in range(min(count, 3))]
        if not devices:
            return
        devices = tuple(chance.sample(devices, chance.randint(1, min(3, len(devices)))))
        tenant = Tenant(len(self.month.tenants) + 1, kind, devices, 1 / count, self.time)
        tenant.has_process = kind not in SLURM + GIVEN or chance.random() < 0.7
        if kind in SLURM:
            tenant.shard = chance.choice([None, None, 1 / 8, 1 / 2, 7 / 8])
        self.month.tenants.append(tenant)

    def leave(self):
        if self.present:
            self.chance.choice(self.present).end = self.time

    def fail(self):
        gpu = self.chance.choice([*self.faulty] or GPUS)
        if gpu in self.faulty:
            self.month.faults.append((gpu, self.faulty.pop(gpu), self.time))
            return
        self.faulty[gpu] = self.time

    def divide(self):
        """An operator ends the GPU's tenants, and changes its mode."""
        gpu = self.chance.choice(GPUS)
        if gpu not in self.faulty:
            for tenant in self.present:
                if any(g == gpu for g, _ in tenant.devices):
                    tenant.end = self.time
            self.partitions[gpu] = self.chance.choice([1, 2, 8])
            self.month.modes.append((self.time, tuple(self.partitions)))

    def step_clock(self):
        if self.has_bad_clock:
            error = self.chance.choice([0, 0, 2, -2, 3600, -3600, 9 * 3600, -9 * 3600, -1.79e9])
            self.month.clock_errors.append((self.time, error))


@dataclass
class Bill:
    """In GPU-seconds. Each figure has the error that the manual allows it."""

    held: dict = field(default_factory=lambda: defaultdict(float))  # these three are by tenant
    unavailable: dict = field(default_factory=lambda: defaultdict(float))
    errors: dict = field(default_factory=lambda: defaultdict(float))
    unknown: dict = field(default_factory=lambda: defaultdict(float))  # these two are by GPU
    unknown_errors: dict = field(default_factory=lambda: defaultdict(float))


class Hold(NamedTuple):
    tenant: Tenant
    rank: tuple  # the lowest on a device holds it
    start: float
    end: float


def expected_bill(month):
    bill, gaps, samples = Bill(), month.gaps, month.samples
    for gpu in GPUS:
        tenants = [tenant for tenant in month.tenants if any(g == gpu for g, _ in tenant.devices)]
        true_faults = [fault[1:] for fault in month.faults if fault[0] == gpu]
        readings = [time for time in samples if not _within(time, true_faults)]
        holds = [hold for t in tenants for hold in _known_holds(t, gaps, true_faults, readings)]
        faults = [known for fault in true_faults if (known := _known_fault(*fault, month))]
        times = {*itertools.chain(*(h[2:] for h in holds), *faults, *gaps), samples[0], samples[-1]}
        for start, end in itertools.pairwise(sorted(times)):
            middle, left = (start + end) / 2, 1.0
            sums = bill.unavailable if _within(middle, faults) else bill.held
            for tenant, part in _parts(gpu, [h for h in holds if h.start < middle < h.end]):
                sums[tenant] += part * (end - start)
                left -= part
            if _within(middle, gaps):
                bill.unknown[gpu] += left * (end - start)
        _add_errors(bill, month, gpu, holds, faults, true_faults)
    return bill


def _within(time, stretches):
    return next((each for each in stretches if each[0] < time < each[1]), None)


def _known_holds(tenant, gaps, faults, readings):
    """What is left of a hold, when an outage or a fault hides an end that no hook records."""
    start, end = tenant.start, tenant.end
    first_gap, last_gap = _within(start, gaps), _within(end, gaps)
    last_seen = max(start, last_gap[0]) if last_gap else end
    if tenant.has_prolog or tenant.has_epilog:
        yield Hold(tenant, (BY_RECORD, 0), start, end if tenant.has_epilog else last_seen)
        return
    if tenant.kind in GIVEN:
        width, first_seen = len(tenant.devices) * tenant.size, first_gap[1] if first_gap else start
        yield Hold(tenant, (BY_ALLOCATION, width), first_seen, max(first_seen, last_seen))
    if tenant.has_process and tenant.kind not in BYSTANDERS:
        last_read = max([start, *(time for time in readings if time < end)])
        is_hidden = last_gap or any(last_read < until and since < end for since, until in faults)
        is_hidden = is_hidden or (first_gap and last_read == start)
        yield Hold(tenant, (BY_ITS_MEMORY, 0), start, last_read if is_hidden else end)


def _known_fault(start, end, month):
    """One that no sample saw is not known. Else it takes all of an outage in which it lies."""
    samples, gaps = month.samples, month.gaps
    first, last = bisect.bisect(samples, start), bisect.bisect(samples, end)
    if first == last:
        return None
    if gap := _within(start, gaps):
        start = max(gap[0], *(boot for boot in month.boots if boot < start))
        start = gap[1] if start > gap[0] else start  # no sample came before it in that boot
    if gap := _within(end, gaps):
        end = min([gap[1], *(boot for boot in month.boots if boot > gap[0])])
    return start, end


def _parts(gpu, holds):
    for device in {device for hold in holds for device in hold.tenant.devices if device[0] == gpu}:
        rivals = [hold for hold in holds if device in hold.tenant.devices]
        rank = min(hold.rank for hold in rivals)
        best = [hold.tenant for hold in rivals if hold.rank == rank]
        sized = {tenant: tenant.shard for tenant in best if tenant.shard and rank[0] == BY_RECORD}
        total = sum(sized.values())
        for tenant in best:
            if tenant in sized:
                yield tenant, tenant.size * tenant.shard / max(total, 1)
            else:
                yield tenant, tenant.size * max(0, 1 - total) / (len(best) - len(sized))


def _add_errors(bill, month, gpu, holds, faults, true_faults):
    """Each start or end that no hook records may be off, and so may each of a fault."""
    usual, hidden = month.interval, max(1.5 * month.interval, 7.5)
    outages = [(a.samples[-1], b.samples[0]) for a, b in itertools.pairwise(month.runs)]
    doubts = {}  # by tenant and which end: its times, its error and its devices
    for tenant, rank, *ends in holds:
        are_exact = (rank[0] == BY_RECORD, tenant.has_epilog)
        for true, known, is_exact in zip((tenant.start, tenant.end), ends, are_exact, strict=True):
            if not is_exact:
                is_hidden = known != true or _within(true, outages + true_faults)
                times, error, _ = doubts.get((tenant, true), ((), 0, ()))
                error = max(error, hidden if is_hidden else usual)
                doubts[tenant, true] = (*times, known), error, tenant.devices
    doubts |= {time: ([time], hidden, None) for fault in faults for time in fault}
    for times, error, devices in doubts.values():
        near = [h for h in holds if any(h.start - error <= t <= h.end + error for t in times)]
        for tenant in {hold.tenant for hold in near}:
            shared = [d for d in tenant.devices if d[0] == gpu and (not devices or d in devices)]
            bill.errors[tenant] += error * tenant.size * len(shared)
        if devices and any(a - error <= t <= b + error for a, b in month.gaps for t in times):
            bill.unknown_errors[gpu] += error
