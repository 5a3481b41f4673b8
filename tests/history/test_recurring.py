"""Which faults make a board `recurring`, and which must not."""

import itertools

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.remembered import (
    DAY,
    HOUR,
    ack,
    findings,
    history,
    inflict,
    reasons,
    states,
    suffer,
)

GRAVE = ("ecc_uncorrectable", "reset_failed", "lost")


def recurring(bench):
    return ["recurring" in reasons(bench.snapshot, n) for n in range(len(bench.snapshot.gpus))]


def mend_by_reboot(bench):
    for gpu in bench.node.gpus:
        gpu.on_bus, gpu.firmware = True, Firmware.ANSWERS
    bench.reboot()
    return bench.sample()


@pytest.mark.parametrize(("first", "second"), list(itertools.product(GRAVE, repeat=2)))
def test_a_second_fault_after_the_reboot_calls_for_a_new_board(bench, first, second):
    assert "recurring" not in reasons(inflict(bench, first))
    assert states(mend_by_reboot(bench)) == ["healthy"] * 3
    found = inflict(bench, second).gpus[0].health.findings
    assert (found[0].reason, found[0].state) == ("recurring", "unhealthy")
    assert {finding.action for finding in found} == {"replace"}
    assert found[0].evidence.count(" UTC") == 2 and first in found[0].evidence
    assert recurring(bench) == [True, False, False]


def test_no_reboot_and_no_wait_clears_it(bench):
    inflict(bench, "ecc_uncorrectable")
    mend_by_reboot(bench)
    before = inflict(bench, "ecc_uncorrectable").gpus[0].health.findings[0]
    mend_by_reboot(bench)
    assert bench.sample(100 * DAY).gpus[0].health.findings == (before,)


@pytest.mark.parametrize(("days", "expected"), [(29, True), (31, False)])
@pytest.mark.parametrize("is_off", [False, True])
def test_the_two_must_fall_within_30_days(bench, days, expected, is_off):
    suffer(bench, "ecc_uncorrectable")
    if is_off:
        bench.reboot(days * DAY)
    bench.sample(5 if is_off else days * DAY)
    inflict(bench, "ecc_uncorrectable")
    assert recurring(bench)[0] is expected


def test_one_incident_counts_once_through_restarts_and_reboots(bench):
    gpu = bench.gpu
    inflict(bench, "ecc_uncorrectable")
    inflict(bench, "ecc_uncorrectable")
    bench.sample(HOUR)
    for fault in ("reset_failed", "reset_failed", "lost"):  # an operator tries to mend it
        inflict(bench, fault)
        bench.restart_exporter()
        bench.sample(HOUR)
    for _ in range(2):
        bench.reboot()
        assert reasons(bench.run(10)) == ["lost"]
    gpu.on_bus, gpu.driver = True, None  # it is back, and the driver fails to start it
    bench.reboot()
    bench.node.log(gpu, "socket: 0, aid: 1, fw_status: 0x1, memory training failed")
    assert reasons(bench.run(10)) == ["reset_failed"]
    assert not [entry for entry in findings(bench) if entry.name == "recurring"]


def test_a_fault_that_flickers_is_one_incident(bench):
    for _ in range(5):
        suffer(bench, "lost")
        bench.sample(400)
    assert recurring(bench) == [False] * 3
    bench.sample(300)
    suffer(bench, "lost")
    assert recurring(bench) == [True, False, False]


def test_an_error_that_a_warm_reboot_left_in_the_hardware_is_the_same(bench):
    inflict(bench, "ecc_uncorrectable")
    bench.reboot()
    bench.wrap_log()
    bench.gpu.ecc["umc", "ue"] = 1
    bench.node.log(bench.gpu, "1 uncorrectable hardware errors detected in umc block")
    bench.node.log(None, f"[drm] Initialized amdgpu 3.64.0 for {bench.gpu.address} on minor 0")
    assert reasons(bench.sample()) == ["ecc_uncorrectable"]


def test_a_new_one_counts_though_it_came_before_the_exporter_started(bench):
    inflict(bench, "ecc_uncorrectable")
    bench.reboot()
    assert reasons(inflict(bench, "ecc_uncorrectable"))[0] == "recurring"


def test_a_board_that_is_kept_at_work_shows_its_second_error_as_a_rise(bench):
    inflict(bench, "ecc_uncorrectable")
    bench.sample(DAY)
    assert reasons(inflict(bench, "ecc_uncorrectable"))[0] == "recurring"


def test_a_hives_bystanders_never_count(bench):
    culprit, *others = bench.node.gpus
    for _ in range(2):
        inflict(bench, "reset_failed", culprit)
        for gpu in others:
            bench.node.log(gpu, "GPU reset(1) failed")
        assert states(bench.sample()) == ["unhealthy"] * 3
        bench.sample(HOUR)
        inflict(bench, "lost", others[0])
        mend_by_reboot(bench)
    assert recurring(bench) == [True, False, False]


def test_nor_does_the_gpu_that_happens_to_begin_the_reset_for_anothers_error(bench):
    first_to_hear, culprit, _ = bench.node.gpus
    for _ in range(2):
        with FAULTS["ecc_uncorrectable"](bench.node, culprit):
            inflict(bench, "reset_failed", first_to_hear)
        mend_by_reboot(bench)
    assert recurring(bench) == [False, True, False]


def test_nor_a_whole_hive_that_loses_its_power(bench):
    for _ in range(2):
        for gpu in bench.node.gpus:
            gpu.on_bus = False
        bench.reboot()
        assert states(bench.sample()) == ["unhealthy"] * 3
        assert states(mend_by_reboot(bench)) == ["healthy"] * 3


def reset(bench, gpu=None, wait=20):
    suffer(bench, "reset", gpu)
    bench.sample(wait)


def test_four_resets_in_two_minutes(bench):
    for _ in range(3):
        reset(bench)
    assert recurring(bench) == [False] * 3
    reset(bench)
    assert recurring(bench) == [True, False, False]
    assert bench.snapshot.gpus[0].health.findings[0].evidence.startswith("4 resets that no app")


def test_resets_count_once_over_restarts_and_also_while_the_exporter_is_down(bench):
    for _ in range(3):
        reset(bench)
        bench.restart_exporter()
        bench.sample()
    assert recurring(bench) == [False] * 3
    with FAULTS["reset"](bench.node, bench.gpu):
        pass
    bench.restart_exporter()
    bench.sample()
    assert recurring(bench) == [True, False, False]


def test_resets_that_are_far_apart_do_not(bench):
    for _ in range(8):
        reset(bench, wait=8.1 * HOUR)
    assert recurring(bench) == [False] * 3


def test_nor_those_that_an_application_is_named_for(bench):
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.5)))
    for _ in range(6):
        inflict(bench, "ring_timeout")
        reset(bench, wait=100)
    assert recurring(bench) == [False] * 3


def test_but_an_applications_fault_excuses_only_the_next_minutes(bench):
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.5)))
    inflict(bench, "ring_timeout")
    bench.sample(70)
    for _ in range(4):
        reset(bench)
    assert recurring(bench) == [True, False, False]


def test_nor_if_it_is_named_only_after_the_reset_has_begun(bench):
    for _ in range(4):
        bench.node.log(bench.gpu, "qcm fence wait loop timeout expired")
        with FAULTS["reset"](bench.node, bench.gpu):
            bench.node.log(
                bench.gpu, "Queues reset on process python3 tid 77 thread python3 pid 77"
            )
        bench.sample(30)
    assert recurring(bench) == [False] * 3


def test_but_a_timeout_of_the_kernels_own_job_names_none(bench):
    for _ in range(4):
        bench.node.log(bench.gpu, "ring sdma0 timeout, signaled seq=1, emitted seq=3")
        bench.node.log(bench.gpu, "Process information: process  pid 0 thread  pid 0")
        reset(bench)
    assert recurring(bench) == [True, False, False]


def test_nor_an_operators_resets(bench):
    for _ in range(6):
        bench.node.log(bench.gpu, "GPU reset begin!. Source:  5")
        bench.node.log(bench.gpu, "GPU reset(1) succeeded!")
        bench.sample(30)
    assert reasons(bench.snapshot) == ["reset"]


def test_nor_the_resets_that_a_bystander_joins(bench):
    for _ in range(4):
        with FAULTS["reset"](bench.node, bench.gpu):
            bench.node.log(bench.node.gpus[1], bench.node.kernel.reset_begin)
        bench.sample(30)
    assert recurring(bench) == [True, False, False]


@pytest.mark.parametrize(
    ("health", "expected"),
    [
        ({}, True),
        ({"recurring_faults": 3}, False),
        ({"recurring_faults": 0}, False),
        ({"recurring_faults_seconds": "30m"}, False),
        ({"incident_seconds": "2h"}, False),
    ],
)
def test_thresholds_are_settings(with_store, health, expected):
    bench = with_store(health=health)
    for _ in range(2):
        suffer(bench, "ecc_uncorrectable")
        bench.sample(HOUR)
    assert recurring(bench)[0] is expected


def test_with_no_store_there_is_none_since_nothing_could_acknowledge_it(lockstep):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None)
    for _ in range(5):
        reset(bench)
    assert reasons(bench.snapshot) == ["reset"]


def test_a_repaired_board_returns_to_service_and_is_watched_for_a_window(bench):
    for _ in range(2):
        inflict(bench, "ecc_uncorrectable")
        mend_by_reboot(bench)
    ack(bench, note="reseated")
    assert states(bench.sample()) == ["healthy"] * 3
    assert [each.finding.reason for each in mend_by_reboot(bench).acknowledged] == ["recurring"]
    assert reasons(inflict(bench, "lost"))[0] == "recurring"
    mend_by_reboot(bench)
    ack(bench)
    bench.sample(31 * DAY)
    assert bench.sample().acknowledged == ()
    assert states(mend_by_reboot(bench)) == ["healthy"] * 3
    assert "recurring" not in reasons(inflict(bench, "lost"))


def test_short_findings_leave_nothing_behind_in_memory(bench):
    for _ in range(20):
        with FAULTS["firmware_unresponsive"](bench.node, bench.gpu):
            bench.sample()
        bench.node.log(bench.gpu, "GPU reset(1) succeeded!")
        bench.sample()
    assert len(history(bench).entries) >= 20
    assert len(bench._pipeline._health._history._recorder._quoting) <= 2
