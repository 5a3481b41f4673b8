"""The NICs on the live page, in Chromium."""

from playwright.sync_api import expect

from rocm_exporter.simulator import cards, nics
from rocm_exporter.simulator.profiles import boards
from tests.outputs.test_page_on_call import look_up_in_a_thread, show  # noqa: F401
from tests.support.page import overflowing


def test_each_port_has_a_row(page, show, lockstep):  # noqa: F811
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, nic_card=nics.CONNECTX7)
    well, lost = bench.node.nics
    well.load = 0.5
    bench.sample()
    lost.set_link(up=False)
    bench.run(120, 10)
    show(bench)
    rows = page.locator(".nic")
    expect(rows.last).to_contain_text("healthy 400 Gb/ssends 200 Gb/s, receives 180 Gb/sGPU 0")
    expect(rows.first).to_contain_text("mlx5_1degraded downGPU 1")
    rows.first.get_by_role("link").click()
    expect(page.locator(".card:target")).to_have_attribute("data-key", lost.gpu.address)
    page.set_viewport_size({"width": 360, "height": 800})
    assert overflowing(page) == []


def test_no_fault_is_behind_the_fold(page, show, lockstep):  # noqa: F811
    bench = lockstep(boards(cards.MI300X, 1), rocm=None)
    for index in range(12):
        bench.node.replug_nic(nics.in_slot(nics.CONNECTX7, index, is_up=index > 0))
    bench.sample()
    bench.node.nics[-1].set_link(up=False)
    bench.run(120, 30)
    show(bench)
    expect(page.locator(".nic").first).to_contain_text("mlx5_11degraded")
    expect(page.locator('.nic[data-key="mlx5_0"]')).to_be_hidden()  # it is unused
