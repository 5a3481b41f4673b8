"""What takes a GPU out of service and returns it, as each scheduler is told."""

import asyncio
import contextlib
import random
import sqlite3
from pathlib import Path
from types import SimpleNamespace
from typing import get_args
from unittest import mock

import msgspec
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from rocm_exporter.cli import check
from rocm_exporter.cli.check import exit_status, judge
from rocm_exporter.health.rules import BY_REASON
from rocm_exporter.history.report import CordonRecord, HistoryError, cordons_in_force
from rocm_exporter.outputs import device_plugin
from rocm_exporter.outputs.node_condition.verdict import verdict_on
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.settings import FaultReason, SamplerSettings, ServeSettings, SettingsError
from rocm_exporter.settings_parser import validate
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import PROFILES
from rocm_exporter.slurm.reason import describe, is_ours
from rocm_exporter.sources.public import public_view
from rocm_exporter.sources.store_client import StoreClient
from rocm_exporter.sources.tenant import TenantFilter
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.views.history import listing, ticket
from rocm_exporter.views.schedulable import Service, service_of
from rocm_exporter.views.troubles import findings_of
from rocm_exporter_backendai.availability import Availability
from tests.plugin.nodes import slots_of
from tests.support.remembered import (
    DAY,
    HOUR,
    ack,
    cordon,
    history,
    inflict,
    reasons,
    rebuild,
    silence,
    states,
    suffer,
)

ACTIONS_OF_0_2 = {"watch", "check_application", "check_cooling", "reset", "reboot", "replace"}


def checked(snapshot, *arguments):
    with mock.patch.object(check, "take_snapshot", return_value=snapshot):
        return CliRunner().invoke(check.check, arguments, catch_exceptions=False).exit_code


def out_of_service(bench):
    """The serials, once every scheduler has been seen to agree."""
    snapshot = bench.sample()
    out = {gpu for gpu, own in service_of(snapshot).items() if own.status is Service.OUT}
    serials = {gpu.info.serial for gpu in snapshot.gpus if gpu.address in out}
    told = device_plugin._health_words(snapshot, withdrawn=())
    assert {gpu for gpu, word in told.items() if word != "healthy"} == out
    # A remediator reboots the node for either of these, so a cordon alone must set neither.
    faults = {f.reason for own in service_of(snapshot).values() for f in own.findings}
    has_fault = bool(faults - {"cordoned"})
    assert (verdict_on(snapshot).status == "True") == has_fault
    assert (checked(snapshot, "--fail-on=unhealthy") == 1) == has_fault
    report = judge(snapshot, None)
    assert not out or exit_status(report, "degraded") == 1
    assert exit_status(report, None) in ((1, 2) if out else (0, 1, 3))
    if out:
        reason = describe(report.gpus, report.node_findings, simulated=False)
        assert is_ours(reason) and reason.split()[0] in out
    availability = Availability(slots_of(bench.node))
    availability.note_snapshot(snapshot)
    assert availability.withheld.keys() == serials & {g.serial for g in bench.node.gpus if g.on_bus}
    # All that a reader of release 0.2 goes by.
    for gpu in snapshot.gpus:
        sick = [finding for finding in gpu.health.findings if finding.state == "unhealthy"]
        assert (gpu.health.state == "unhealthy") == bool(sick) == (gpu.address in out)
        assert {finding.action for finding in gpu.health.findings} <= ACTIONS_OF_0_2
    return serials


def alerting(bench):
    return set(bench.scrape().by("reason", "health_finding"))


def store_of(bench):
    path = Path(bench.settings.state_dir) / FILE_NAME
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


@pytest.mark.parametrize("fault", ["ecc_uncorrectable", "lost", "bad_page_limit"])
def test_plain_ack_ends_the_alert_and_only_in_service_returns_the_gpu(bench, fault):
    inflict(bench, fault)
    assert fault in alerting(bench)
    silence(bench, note="ticket 4711")
    bench.restart_exporter()
    assert (out_of_service(bench), alerting(bench)) == ({bench.gpu.serial}, set())
    assert bench.scrape().by("gpu", "health_acknowledged", reason=fault) == {bench.gpu.address: 1}
    assert not any(each.in_service for each in public_view(bench.snapshot).acknowledged)
    ack(bench)
    assert (out_of_service(bench), alerting(bench)) == (set(), set())
    silence(bench)
    assert out_of_service(bench) == {bench.gpu.serial}
    silence(bench, is_undo=True)
    assert fault in alerting(bench)


@pytest.mark.parametrize("fault", ["ecc_uncorrectable", "lost", "pages_retired"])
def test_nagios_is_not_paged_for_what_an_operator_has_dealt_with(bench, fault):
    def nagios():
        return exit_status(judge(bench.sample(), None), None)

    is_out = fault != "pages_retired"
    bench.settings = replace(bench.settings, expect_gpus=len(bench.node.gpus))
    bench.restart_exporter()
    cordon(bench)
    assert nagios() == 1
    inflict(bench, fault)
    bench.run(30)
    assert nagios() == (2 if is_out else 1)
    silence(bench)
    assert nagios() == 1
    cordon(bench, is_undo=True)
    assert nagios() == (1 if is_out else 0)
    assert bool(bench.snapshot.node_findings) == (fault == "lost")


def test_a_silenced_lesser_finding_does_not_hide_that_the_gpu_cannot_be_read(bench):
    inflict(bench, "pages_retired")
    bench.run(30)
    silence(bench)
    unread = {"done": frozenset({bench.gpu.address})}
    bench.sample(60, **unread)
    assert set(bench.scrape(90, **unread).by("reason", "health_finding")) == {"no_data"}
    silence(bench)
    assert not bench.scrape(**unread).by("reason", "health_finding")
    assert exit_status(judge(bench.snapshot, None), None) == 3
    assert (alerting(bench), states(bench.snapshot)[0]) == (set(), "degraded")


def test_a_silenced_finding_alerts_again_when_it_grows_or_the_time_is_up(bench):
    inflict(bench, "pages_retired")
    bench.run(30)
    silence(bench)
    assert (alerting(bench), states(bench.snapshot)[0]) == (set(), "degraded")
    bench.gpu.bad_pages += "R"
    bench.run(30)
    assert alerting(bench) == {"pages_retired"}
    silence(bench, until=bench.wall + HOUR)
    assert alerting(bench) == set()
    bench.sample(HOUR)
    assert alerting(bench) == {"pages_retired"}


def test_an_acknowledgement_as_release_0_2_stored_it_leaves_the_gpu_in_service(bench):
    inflict(bench, "bad_page_limit")
    [entry] = [e for e in history(bench).entries if e.end is None]
    body = f'{{"time":{bench.wall},"by":"op","note":"","until":null,"count":1,"is_undo":false}}'
    with store_of(bench) as store:
        store.execute("INSERT INTO acknowledgements (entry, body) VALUES (?, ?)", (entry.id, body))
    assert out_of_service(bench) == set()
    assert [each.in_service for each in bench.snapshot.acknowledged] == [True]


def test_nothing_is_written_that_an_older_exporter_would_misread(bench):
    inflict(bench, "bad_page_limit")
    with store_of(bench) as store:
        store.execute("PRAGMA user_version = 2")
    for command in (silence, cordon):
        with pytest.raises(HistoryError, match=r"older exporter.*restart the exporter first"):
            command(bench)
    assert [entry.name for entry in ack(bench)] == ["bad_page_limit"]


def test_a_board_that_keeps_failing_is_not_forgiven_for_being_silenced(bench):
    for _ in range(2):
        suffer(bench, "lost")
        bench.run(1500, step=500)
    silence(bench, reason="recurring")
    for _ in range(3):
        bench.sample(20 * DAY)
    assert (out_of_service(bench), reasons(bench.snapshot)) == ({bench.gpu.serial}, ["recurring"])


@pytest.mark.parametrize(("command", "reason"), [(silence, "unresponsive"), (ack, "no_data")])
def test_an_acknowledged_hung_gpu_is_still_to_be_reset(bench, command, reason):
    bench.hung = {bench.gpu.address: "a read hung"}
    bench.run(150, step=50)
    command(bench)
    [found] = findings_of(bench.run(150, step=50))
    assert (found.reason, found.action) == (reason, "reset")
    assert "--gpureset" in found.advice


def test_a_cordon_follows_its_board_and_not_its_slot(bench):
    first, second, _ = bench.node.gpus
    serial, unique_id = first.serial, first.unique_id
    cordon(bench, serial, note="slow in job 7")
    assert out_of_service(bench) == {serial}
    assert verdict_on(bench.snapshot)[:2] == ("False", "Cordoned")
    assert f"cordon {first.address} --undo" in findings_of(bench.snapshot)[0].advice
    bench.restart_exporter()
    assert out_of_service(bench) == {serial}
    bench.reboot()
    assert reasons(bench.sample(only=second.address))[0] == "cordoned"  # before it is read
    assert verdict_on(bench.snapshot).status == "Unknown"  # False would end a remediation
    mine = {"serial": serial, "unique_id": unique_id}
    rebuild(bench, gpu0={"serial": second.serial, "unique_id": second.unique_id}, gpu1=mine)
    assert (out_of_service(bench), reasons(bench.snapshot, 1)) == ({serial}, ["cordoned"])
    rebuild(bench, gpu1={"serial": "692412009999", "unique_id": unique_id + 99})
    assert out_of_service(bench) == set()
    rebuild(bench, gpu2=mine)  # back from the vendor
    assert (out_of_service(bench), reasons(bench.snapshot, 2)) == ({serial}, ["cordoned"])
    cordon(bench, serial, is_undo=True)
    assert out_of_service(bench) == set()
    for lines in (listing(history(bench)), ticket(history(bench, serial))):
        given, undone = [line for line in lines if f"serial {serial}: cordon" in line]
        assert given.endswith(": slow in job 7") and "cordon undone by operator" in undone
    assert history(bench, first.serial).cordons == []


def test_a_cordon_ends_on_time_and_a_later_one_replaces_it(bench):
    cordon(bench, until=bench.wall + HOUR)
    cordon(bench, until=bench.wall + 2 * HOUR, note="longer")
    assert bench.sample(1.5 * HOUR).gpus[0].health.cordon.note == "longer"
    bench.sample(HOUR)
    assert out_of_service(bench) == set()
    with pytest.raises(HistoryError, match="is not cordoned"):
        cordon(bench, is_undo=True)


def test_a_cordon_hides_no_fault_and_no_ack_ends_it(bench):
    cordon(bench)
    inflict(bench, "bad_page_limit")
    assert alerting(bench) == {"bad_page_limit", "cordoned"}
    ack(bench)
    assert (out_of_service(bench), reasons(bench.snapshot)) == ({bench.gpu.serial}, ["cordoned"])
    assert service_of(aged(bench.snapshot, DAY))[bench.gpu.address].status is Service.OUT
    assert service_of(aged(bench.snapshot, DAY))["0000:55:00.0"].status is Service.UNKNOWN


def test_a_serial_cordons_both_dies_and_an_address_one(with_store):
    bench = with_store(PROFILES["mi250x"]()[:4])
    cordon(bench, bench.gpu.serial)
    assert states(bench.sample()) == ["unhealthy", "unhealthy", "healthy", "healthy"]
    cordon(bench, bench.gpu.address, is_undo=True)
    assert states(bench.sample()) == ["healthy", "unhealthy", "healthy", "healthy"]


def test_a_cordons_record_finds_its_board_in_a_store_that_numbers_them_otherwise(bench):
    boards = history(bench).gpus
    record = CordonRecord(time=1, by="op", board=boards[0].id, serial=boards[2].info.serial)
    assert cordons_in_force([record], boards, 2) == {boards[2].id: record}
    assert cordons_in_force([replace(record, serial="another")], boards, 2) == {}


def test_no_stranger_or_tenant_reads_a_cordons_note(bench):
    cordon(bench, note="secret")
    snapshot = bench.sample()
    tenant = TenantFilter.of(ServeSettings(namespace="lab"))
    views = public_view(snapshot), tenant._own_part(snapshot.gpus[0])
    for view in (*views, tenant.history(history(bench), snapshot)):
        assert not any(word in msgspec.json.encode(view) for word in (b"secret", b'"operator"'))
    assert reasons(views[0]) == ["cordoned"]


@pytest.mark.parametrize("fault", ["xgmi_link_down", "pcie_width"])
def test_a_site_chooses_more_reasons_that_take_a_gpu_out(with_store, fault):
    usual, strict = with_store(), with_store(health={"unhealthy": "xgmi_link_down, pcie_width"})
    for bench in (usual, strict):
        inflict(bench, fault)
        inflict(bench, "temperature_high", bench.node.gpus[2])
        assert reasons(bench.run(30)) == [fault]
    assert out_of_service(usual) == set()
    assert strict.gpu.serial in out_of_service(strict)
    assert [f.state for f in strict.snapshot.gpus[2].health.findings][-1] == "degraded"
    ack(strict)
    assert strict.gpu.serial not in out_of_service(strict)


def test_a_reason_that_cannot_count_is_refused_by_name():
    assert set(get_args(FaultReason)) == BY_REASON.keys() - {"no_data", "cordoned"}
    for wrong in ("xgmi_down", "no_data"):
        with pytest.raises(SettingsError, match=f"health.unhealthy.*'{wrong}'.*xgmi_link_down"):
            validate({"health": {"unhealthy": ["pcie_width", wrong]}}, SamplerSettings)


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_faults_and_orders_leaves_out_just_those_that_should_be(bench, seed):
    dice, sick, waived, cordoned = random.Random(seed), set(), set(), set()
    for _ in range(25):
        gpu, step = dice.choice(bench.node.gpus), dice.randrange(7)
        if step == 0 and gpu.serial not in sick:
            FAULTS["bad_page_limit"](bench.node, gpu).__enter__()
            sick.add(gpu.serial)
        elif step in (1, 2) and gpu.serial in sick:
            ack(bench, gpu.serial, in_service=step == 1)
            (waived.add if step == 1 else waived.discard)(gpu.serial)
        elif step in (3, 4):
            cordon(bench, gpu.serial, is_undo=gpu.serial in cordoned)
            cordoned ^= {gpu.serial}
        elif step == 5:
            bench.restart_exporter()
        assert out_of_service(bench) == sick - waived | cordoned


def test_a_degraded_gpu_is_not_in_service_while_the_store_is_unread(bench):
    snapshot = inflict(bench, "temperature_high")

    async def awaiting_the_store():
        client = StoreClient(bench.settings, keeps=False, on_change=lambda: None)
        return client.update(SimpleNamespace(update=lambda *_: snapshot), None, 0, 0)

    served = asyncio.run(awaiting_the_store())
    assert reasons(served) == ["temperature_high", "no_data"]
    assert {own.status for own in service_of(served).values()} == {Service.UNKNOWN}
