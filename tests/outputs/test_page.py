"""The page in Chromium, served by the installed command."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import pytest
from playwright.sync_api import expect

from rocm_exporter.simulator.cards import GIB, MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tenants import pod
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.page import card_of, overflowing, selected
from tests.support.processes import COMMAND, Exporter, animated, get, variables
from tests.tenants.test_names import devices
from tests.tenants.test_names import pod as pod_resources

HOSTILE = '<img src=x onerror="document.title=1">&amp;`b`'


def test_it_follows_the_load_and_shows_a_fault(page, make_node):
    node = make_node("mi300x")
    gpu, requested = node.gpus[2], set()
    cgroup = pod(node, "team", "train-0", "main")
    work = node.start(Workload(gpu=gpu, cgroup=cgroup, demand=steady(0.25), vram_bytes=10 * GIB))
    page.on("request", lambda request: requested.add(request.url))
    with animated(node) as lock, Exporter.on(node) as exporter:
        page.goto(exporter.url)
        card = card_of(page, gpu)
        expect(card.locator(".utilization b")).to_have_text("25%")
        expect(card.locator(".memory .reading")).to_have_text("10.3 GiBof 192 GiB")
        expect(card.locator(".tenant summary")).to_contain_text("team/train-0/mainexclusive25%10.0")
        expect(page.locator(".states")).to_have_text("8 healthy")
        expect(page.locator(".notice.simulated")).to_be_visible()
        card.locator(".tenant summary").click()

        work.demand = steady(0.75)
        expect(card.locator(".utilization b")).to_have_text("75%")
        expect(card.locator(".utilization .line")).to_have_attribute("d", re.compile(r",26\.5h0$"))
        expect(card.get_by_text(f"{work.pid} {work.name}")).to_be_visible()  # it stayed open

        fault = FAULTS["ecc_uncorrectable"](node, gpu)
        with lock:
            fault.__enter__()
        expect(card.locator("header .badge")).to_have_text("unhealthy")
        finding = page.locator(".finding.unhealthy")
        expect(finding).to_contain_text(f"ecc_uncorrectableGPU 2 ({gpu.address})")
        expect(finding).to_contain_text("Action: reboot. Drain the node")
        expect(page.locator(".event")).to_contain_text("GPU 2ecc_uncorrectable")
        expect(page).to_have_title(re.compile("^1 unhealthy"))
        assert all(url.startswith(exporter.url) for url in requested)


def test_hostile_names_stay_text(page, make_node):
    node = make_node("mi300x")
    cgroup = pod(node, "<b>", "<script>alert(1)<", '"><img&amp;`b`')
    node.start(Workload(gpu=node.gpus[0], cgroup=cgroup, name="<img src=x>", demand=steady(1)))
    with animated(node) as lock, Exporter.on(node, env={"NODE_NAME": HOSTILE}) as exporter:
        page.goto(exporter.url)
        expect(page.locator(".name")).to_have_text('<b>/<script>alert(1)</"><img&amp;`b`')
        expect(page.locator(".process")).to_contain_text("<img src=x>")
        expect(page.locator("h1")).to_have_text(HOSTILE)
        with lock:
            node.log(node.gpus[0], f"ring gfx timeout {HOSTILE}")
        expect(page.locator(".event")).to_contain_text(HOSTILE)
        expect(page.locator("main img, main script")).to_have_count(0)


@pytest.mark.parametrize(("width", "scheme"), [(320, "dark"), (1440, "light")])
def test_64_partitions_fit_the_screen(page, make_node, width, scheme):
    node = make_node("mi300x-cpx")
    for number in range(64):
        cgroup = pod(node, "team", f"a-rather-long-name-of-a-pod-{number}", "main")
        gpu = node.gpus[number // 8]
        node.start(Workload(gpu=gpu, partition=number % 8, cgroup=cgroup, demand=steady(1)))
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    with animated(node, 0.5), Exporter.on(node, interval=1) as exporter:
        page.goto(exporter.url)
        expect(page.locator(".partition.held span")).to_have_text(["100%"] * 64)
        assert overflowing(page) == []
        red = page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
        assert (red < 128) == (scheme == "dark")


def test_no_gpus_is_said_with_the_reason(page, make_node):
    with Exporter.on(make_node([]), rocm=None) as exporter:
        page.goto(exporter.url)
        expect(page.locator(".notice.empty")).to_contain_text("No GPUs: no AMD GPU found")
        expect(page).to_have_title(re.compile("^no GPUs in view"))


def test_stale_and_unreachable_are_plain_and_pass(page, make_node):
    node = make_node("mi300a")
    with (
        animated(node),
        Exporter.on(node) as upstream,
        Exporter([COMMAND], variables(url=upstream.url, interval=0.25)) as relay,
    ):
        page.goto(relay.url)
        power = page.locator(".power b").first
        expect(power).to_contain_text(" W")
        os.kill(upstream.process.pid, signal.SIGSTOP)
        try:
            expect(page.locator(".notice.stale")).to_contain_text("figures are withheld")
            expect(power).to_have_text("-")
            expect(page.locator(".states")).to_have_text("4 unknown")
        finally:
            os.kill(upstream.process.pid, signal.SIGCONT)
        expect(power).to_contain_text(" W")

        page.context.set_offline(True)
        expect(page.locator("#unreachable")).to_contain_text("Cannot reach the exporter")
        expect(page.locator("main")).to_have_css("opacity", "0.45")
        page.context.set_offline(False)
        expect(page.locator("#unreachable")).to_be_hidden()


@contextmanager
def kubelet(socket, answer):
    methods = {"List": grpc.unary_unary_rpc_method_handler(lambda *_: answer)}
    service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        yield
    finally:
        server.stop(None).wait()


def test_a_hung_gpu_names_the_pod_that_it_was_given_to_and_a_sidecar_no_other(page, make_node):
    node = make_node(boards(MI300X, 2))
    hung, sound = node.gpus
    mine, _, _ = (
        node.start(Workload(gpu=gpu, cgroup=pod(node, "team", name, "main"), demand=steady(0.3)))
        for name, gpu in (("mine", hung), ("neighbour", hung), ("other", sound))
    )
    socket = node.root / "kubelet.sock"
    given = pod_resources("mine", devices("amd.com/gpu", hung.address))
    settings = {"kubelet_socket": socket, "state_dir": node.root / "state", "deadline": 1}
    with (
        kubelet(socket, given),
        animated(node) as lock,
        Exporter.on(node, rocm=None, source="sysfs", **settings) as exporter,
        Exporter([COMMAND], variables(url=exporter.url, namespace="team", pod="mine")) as sidecar,
        ExitStack() as faults,
    ):
        exporter.wait(lambda snapshot: snapshot.allocations)
        page.goto(exporter.url)
        card = card_of(page, hung)
        for name in ("mine", "other"):
            page.get_by_text(f"team/{name}/main").click()
        card.get_by_text(str(mine.pid), exact=True).click()
        with lock:
            faults.enter_context(FAULTS["unresponsive"](node, hung))
        expect(page.locator(".finding.unhealthy")).to_contain_text("unresponsive")
        rows = [re.compile(r"^team/mine/mainallocatedseen \d+ s ago$"), re.compile("neighbour")]
        expect(card.locator("summary")).to_have_text(rows)
        expect(card.get_by_text(f"PID {mine.pid} {mine.name}")).to_be_visible()
        assert selected(page) == str(mine.pid)
        expect(page.locator("[open] .name")).to_have_text(["team/mine/main", "team/other/main"])

        page.goto(sidecar.url)
        expect(page.locator(".tenant summary")).to_have_text(rows[:1])
        assert not re.search("neighbour|team/other", get(f"{sidecar.url}/page/state").decode())
        card.get_by_role("link", name="History").click()
        expect(page.locator("pre")).to_contain_text("on the GPU: team/mine/main")
        expect(page.locator("pre")).not_to_contain_text("neighbour")
        assert page.goto(f"{sidecar.url}/page/history?gpu={sound.address}").status == 404
