"""Who holds a GPU, where several could be said to."""

import pwd
import threading
import time

import pytest

from rocm_exporter.model import Container
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.sources.tenant import TenantFilter
from rocm_exporter.tenants.lookup import DeviceHolder, LookupResult
from tests.support.billed import HOUR, held_seconds, pod_at_work, rows, usage, work
from tests.support.holders import Hooks, Kubelet
from tests.support.scrape import Scrape

MINUTES = 600  # an hour is six such samples


@pytest.fixture
def node(lockstep, new_root):
    def make(gpus=None, **settings):
        gpus = gpus or boards(cards.MI300X, 4)
        settings = {"interval": MINUTES, "state_dir": str(new_root() / "state")} | settings
        bench = lockstep(gpus, rocm=None, **settings)
        bench.run(3 * bench.settings.interval)
        return bench

    return make


def container(bench, name, *devices):
    """As Docker's lookup has it, which cannot run on a fake clock."""
    names, found = Container(id=tenants.container_id(name), name=name), bench.lookups.docker.found
    holdings = [*found.holdings, *(DeviceHolder(device, names) for device in devices)]
    bench.lookups.docker.found = LookupResult({**found.names, names.id: names}, holdings)
    return f"/system.slice/docker-{names.id}.scope"


def render_node(gpu):
    return f"/dev/dri/renderD{128 + gpu.minor}"


def an_hour(bench):
    for seconds in (0, *[MINUTES] * 6):
        bench.node.step(seconds)
        bench.lookups.docker.found_at = bench.now
        bench.sample(0)
    return {key: round(seconds / HOUR, 3) for key, seconds in held_seconds(bench).items()}


@pytest.mark.parametrize("everything", ["/dev/dri", "amd.com/gpu=all"])
def test_a_monitor_with_access_to_all_gpus_holds_none(node, everything):
    bench = node()
    container(bench, "monitor", everything)
    container(bench, "own", render_node(bench.gpu))
    work(bench, container(bench, "privileged"), gpu=1)
    assert an_hour(bench) == {"own": 1, "privileged": 1}
    assert Scrape.of(bench.snapshot).by("container", "container_allocated") == {"own": 1}


def test_a_container_with_all_gpus_holds_the_one_that_it_trains_on(node):
    bench = node()
    work(bench, container(bench, "train", "/dev/dri"), gpu=2)
    assert an_hour(bench) == {"train": 1}


def test_access_is_no_allocation_on_a_node_with_one_gpu_either(node):
    bench = node(boards(cards.MI300X, 1))
    container(bench, "monitor", "/dev/dri")
    assert an_hour(bench) == {}
    container(bench, "own", render_node(bench.gpu))
    bench.node.step(0.001)
    assert an_hour(bench) == {"own": 1}


def test_a_sidecar_shows_the_gpus_that_its_container_may_open_and_no_neighbours_access(node):
    bench = node()
    for name in ("idle", "neighbour"):
        container(bench, name, "/dev/dri")
    view = TenantFilter(None, None, "idle").view(bench.sample())
    assert len(view.gpus) == 4
    assert {each.container for each in view.access} == {"idle"}


def test_a_wider_claim_yields_to_a_narrower_one(node):
    bench = node()
    container(bench, "wide", *map(render_node, bench.node.gpus))
    container(bench, "narrow", render_node(bench.gpu))
    assert an_hour(bench) == {"wide": 3, "narrow": 1}


def test_ignored_holders_pay_for_nothing_and_hide_nobody(node):
    bench = node(ignore_holders=["watch-*", "lab/agent-?", "lab*"])
    pod_at_work(bench, "agent-1", gpu=1)
    pod_at_work(bench, "agent-10", gpu=2)
    work(bench, container(bench, "watch-gpus", *map(render_node, bench.node.gpus)), load=0)
    work(bench, container(bench, "privileged"))
    assert an_hour(bench) == {"privileged": 1, "lab/agent-10/main": 1}


@pytest.mark.parametrize("is_in_its_cgroup", [False, True])
def test_a_container_within_a_job_is_that_jobs_use(bench, hooks, is_in_its_cgroup):
    hooks.prolog(7, [0])
    cgroup = container(bench, "inner", render_node(bench.gpu))
    if is_in_its_cgroup:
        cgroup = f"{tenants.slurm_job(7)}/libpod-{tenants.container_id('inner')}"
    work(bench, cgroup, load=0.75)
    bench.run(60)
    assert held_seconds(bench) == {"job_7": 60}
    for row in (rows(bench, "user")["ada"], *rows(bench, "gpu", job="7").values()):
        assert (row.busy_gpu_hours * HOUR, row.idle_gpu_hours * HOUR) == pytest.approx((45, 15))
    user = "job_7" if is_in_its_cgroup else "inner"
    assert rows(bench)[user].busy_gpu_hours * HOUR == pytest.approx(45)


def test_a_container_from_before_a_job_is_not_that_jobs_use(bench, hooks):
    work(bench, container(bench, "intruder"))
    bench.run(10)
    hooks.prolog(7, [0])
    bench.run(20)
    assert rows(bench, "user")["ada"].busy_gpu_hours == 0


def test_a_sole_holder_pays_for_idle_power_and_sharers_do_not(bench, hooks):
    before = rows(bench)["(unattributed)"].energy_kwh
    for number in (7, 8, 9):
        bench.node.tree.write(
            f"sys/fs/cgroup/system.slice/slurmstepd.scope/job_{number}",
            {"cgroup.events": "populated 1"},
        )
        hooks.prolog(number, [0 if number == 7 else 1])
    joules = bench.gpu.joules
    bench.run(60)
    kwh, found = (bench.gpu.joules - joules) / 3.6e6, rows(bench)
    assert [found[f"job_{n}"].energy_kwh for n in (7, 8, 9)] == pytest.approx([kwh, 0, 0], rel=0.01)
    assert found["(unattributed)"].energy_kwh - before == pytest.approx(3 * kwh, rel=0.01)


def test_the_holder_of_one_die_pays_for_half_of_its_boards_idle_power(node):
    bench = node(PROFILES["mi250x"]()[:2], interval=5)
    before = rows(bench)["(unattributed)"].energy_kwh
    Hooks(bench).prolog(7, [1])
    bench.run(60)
    found = rows(bench)
    assert 0 < found["job_7"].energy_kwh == found["job_7"].estimated_energy_kwh
    assert found["job_7"].energy_kwh == pytest.approx(found["(unattributed)"].energy_kwh - before)


def wait_for_name(bench, uid):
    while not bench.lookups.users.name_of(uid, bench.now):
        time.sleep(0.001)


def test_a_rocm_process_in_no_container_is_billed_to_its_unix_user(node):
    bench = node()
    bench.node.tree.write("proc/1/root/etc", {"passwd": "ada:x:1000:100::/home/ada:/bin/sh"})
    for uid, gpu in ((1000, 0), (54321, 1)):
        work(bench, "/user.slice", gpu, uid=uid)
        wait_for_name(bench, uid)
    assert an_hour(bench) == {"host": 2}
    assert held_seconds(bench, "user") == {"ada": HOUR, "54321": HOUR}
    assert rows(bench, "user")["ada"].busy_gpu_hours == pytest.approx(1, rel=0.01)
    scrape = Scrape.of(bench.snapshot)
    assert scrape.by("container_id", "container_info") == {"host": 1}
    for name in ("container_held_seconds_total", "container_busy_seconds_total"):
        assert list(scrape.by("gpu", name, container_id="host").values()) == pytest.approx(
            [HOUR] * 2
        )


def test_a_directory_that_hangs_holds_up_no_sample(bench, monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(pwd, "getpwuid", lambda _: answer.wait() and {}["nobody"])
    work(bench, "/user.slice", uid=4242)
    bench.run(60)
    answer.set()
    assert held_seconds(bench, "user") == {"4242": pytest.approx(60, abs=20)}


def test_a_pod_that_comes_and_goes_unseen_is_unknown(node):
    bench = node(boards(cards.MI300X, 1), interval=5)
    bench.clock_error = -bench.wall % HOUR
    bench.sample(0.001)
    since, kubelet = bench.wall, Kubelet(bench)
    kubelet.answer()
    bench.run(10)
    process = pod_at_work(bench, "brief")
    bench.node.step(6 * HOUR)
    bench.node.stop(process.pid)
    bench.restart_exporter()
    bench.run(10)
    assert usage(bench, since=since).unknown_gpu_hours == pytest.approx(6, abs=0.01)


def test_a_unix_user_pays_for_a_restart_though_its_name_comes_late(bench):
    work(bench, "/user.slice", uid=4242)
    wait_for_name(bench, 4242)
    bench.run(20)
    bench.restart_exporter()
    bench.lookups.users.name_of = lambda *_: None
    bench.sample(600)
    row = rows(bench, "user")["4242"]
    assert (row.held_gpu_hours * HOUR, row.busy_gpu_hours * HOUR) == pytest.approx((620, 620))


def test_a_unix_user_pays_from_before_a_boots_first_sample_though_its_name_comes_late(bench):
    bench.reboot()
    work(bench, "/user.slice", uid=4242)
    bench.lookups.users.name_of = lambda *_: None
    bench.sample(600)
    bench.lookups.users.name_of = lambda *_: "ada"
    bench.sample()
    assert held_seconds(bench, "user") == {"ada": 605}


def test_ignore_holders_loses_no_restart_of_one_whose_name_comes_late(node, monkeypatch):
    bench = node(interval=5, ignore_holders=["watch-*"])
    pod_at_work(bench, "train")
    bench.run(20)
    bench.restart_exporter()
    with monkeypatch.context() as patch:
        patch.setattr(bench.lookups, "names_of", lambda *_: None)
        bench.sample(600)
    bench.sample()
    assert held_seconds(bench) == {"lab/train/main": 625}
