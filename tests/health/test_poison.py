"""Corrupt data that was used makes a GPU unhealthy, whether a count or only the log tells of it."""

from dataclasses import replace

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.kernels import KERNELS, LINUX_7_3
from rocm_exporter.simulator.profiles import boards
from tests.support.remembered import DAY, HOUR, findings, inflict, reasons, states

counted_or_not = pytest.mark.parametrize("kernel", ["7.2", "7.3"])


@pytest.fixture
def node(lockstep, new_root):
    def make(kernel="7.3", card=cards.MI300X, *, rocm=None, store=True, **settings):
        if store:
            settings["state_dir"] = str(new_root() / "state")
        bench = lockstep(boards(card, 2), kernel=KERNELS[kernel], rocm=rocm, **settings)
        bench.run(10)
        return bench

    return make


def consume(bench):
    return inflict(bench, "poison_consumed")


def test_linux_7_3_has_no_count_of_it(node):
    bench = node()
    consume(bench)
    ras = bench.node.root / bench.gpu.folder / "ras"
    assert not list(ras.glob("aca_*"))
    assert (ras / "umc_err_count").read_text() == "ue: 0\nce: 0\nde: 1\n"
    assert (ras / "gfx_err_count").read_text() == "ue: 0\nce: 0\n"


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("card", [cards.MI300X, cards.MI300X_VF], ids=["host", "guest"])
def test_it_lasts_through_a_reset_until_the_driver_is_reloaded(node, kernel, card):
    bench = node(kernel, card, rocm="amdsmi", store=False)
    with FAULTS["poison_consumed"](bench.node, bench.gpu):
        finding = bench.sample().gpus[0].health.findings[0]
        assert (finding.reason, finding.action) == ("ecc_uncorrectable", "reboot")
        with FAULTS["reset"](bench.node, bench.gpu):
            assert states(bench.sample())[0] == "unhealthy"
        bench.sample()
        assert states(bench.sample(DAY)) == ["unhealthy", "healthy"]
    assert states(bench.run(10)) == ["healthy"] * 2


@pytest.mark.parametrize(
    "line",
    [
        "poison is consumed by source 239, kick off gpu reset flow",
        "RAS poison consumption, fall back to gpu reset flow: client id 10",
        "{4} sdma RAS poison consumption is issued!",
        "Poison detected in VCN0, sub_block0",
        "RLC gfx FED IRQ",
    ],
)
def test_on_a_guest_with_no_counts_at_all(node, line):
    bench = node(card=replace(cards.MI300X_VF, has_ecc=False), store=False)
    bench.node.log(bench.gpu, line)
    bench.sample()
    assert reasons(bench.sample(DAY)) == ["ecc_uncorrectable"]
    bench.node.replug(bench.gpu)
    assert states(bench.run(10)) == ["healthy"] * 2


@pytest.mark.parametrize("kernel", KERNELS)
def test_poison_that_was_only_created_condemns_nothing(node, kernel):
    bench = node(kernel)
    for _ in range(3):
        bench.node.log(bench.gpu, bench.node.kernel.poison_created)
        inflict(bench, "ecc_deferred")
        assert set(reasons(bench.sample(HOUR))) <= {"ecc_deferred"}


@pytest.mark.parametrize(("store", "wraps"), [(False, False), (True, False), (True, True)])
def test_it_outlasts_the_exporter_and_counts_once(node, store, wraps):
    bench = node(store=store)
    consume(bench)
    bench.node.log(bench.gpu, "CP ECC ERROR IRQ")  # a later line of the same event does not hide it
    bench.sample()
    for _ in range(3):
        bench.sample(HOUR)
        if wraps:
            bench.wrap_log()
        bench.restart_exporter()
        assert reasons(bench.sample()) == ["ecc_uncorrectable", "ecc_deferred"]
    if store:
        assert [e.count for e in findings(bench) if e.name == "ecc_uncorrectable"] == [1]
    bench.reboot()
    assert states(bench.sample()) == ["healthy"] * 2


def test_a_log_that_has_lost_only_the_first_line_tells_of_nothing_new(node):
    bench = node()
    first, second = LINUX_7_3.poison_consumed
    bench.node.log(bench.gpu, first, seconds_ago=1)
    bench.node.log(bench.gpu, second)
    bench.sample()
    bench.sample(HOUR)
    bench.wrap_log()
    bench.node.log(bench.gpu, second, seconds_ago=HOUR + 5)
    bench.restart_exporter()
    assert reasons(bench.sample()) == ["ecc_uncorrectable"]


@counted_or_not
@pytest.mark.parametrize("first", ["poison_consumed", "ecc_uncorrectable"])
@pytest.mark.parametrize("between", ["nothing", "reboot", "reload", "restart"])
def test_a_second_occasion_is_recurring(node, kernel, first, between):
    bench = node(kernel)
    FAULTS[first](bench.node, bench.gpu).__enter__()
    bench.sample()
    assert "recurring" not in reasons(bench.sample(HOUR))
    if between == "reboot":
        bench.reboot()
    elif between == "reload":
        bench.node.replug(bench.gpu)
    elif between == "restart":
        bench.wrap_log()
        bench.restart_exporter()
    bench.run(10)
    bench.sample(HOUR)
    assert reasons(consume(bench))[0] == "recurring"
    assert states(bench.snapshot)[1] == "healthy"


def test_a_count_that_comes_long_after_its_line_is_the_same_error(node):
    bench = node("7.2")
    bench.gpu.ras_ready = False
    assert states(consume(bench))[0] == "unhealthy"
    bench.sample(HOUR)
    bench.gpu.ras_ready = True
    bench.node.log(bench.gpu, "{2} socket: 0, die: 0, 1 new poison consumption detected in gfx")
    assert reasons(bench.run(60))[0] == "ecc_uncorrectable"


@counted_or_not
def test_the_threshold_takes_each_consumption_as_one_error(node, kernel):
    bench = node(kernel, store=False, health={"uncorrectable_errors": 2})
    for expected in ("degraded", "degraded", "unhealthy"):
        consume(bench)
        assert states(bench.sample(60))[0] == expected
    bench.restart_exporter()
    assert states(bench.sample())[0] == "unhealthy"
