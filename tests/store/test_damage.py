"""What damage costs, and who is told."""

import contextlib
import errno
import json
import random
import shutil
import sqlite3

import pytest

from rocm_exporter.history.report import HistoryError
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store import checks, database, losses, replacing, usage_writes
from rocm_exporter.store.database import FILE_NAME, PAGE_BYTES
from rocm_exporter.store.locked_store import LockedStore
from rocm_exporter.store.queries import read_history
from rocm_exporter.store.salvage import salvage
from rocm_exporter.store.usage_queries import read_usage
from tests.store import small
from tests.store.small import FIRST_HOUR, HOURS, held, overwrite_page, rows_of
from tests.support.billed import HOUR, held_seconds
from tests.support.lockstep import SteppedStore
from tests.support.one_shot import run_command, run_on
from tests.support.processes import Exporter, animated, get
from tests.support.remembered import reasons, states


def bill(folder, first=FIRST_HOUR, hours=HOURS):
    query = UsageQuery(since=first * HOUR, until=(first + hours) * HOUR)
    return read_usage(folder, query, now=small.NOW)


def held_hours(usage):
    return sum(row.held_gpu_hours for row in usage.rows)


def repaired(folder):
    checks.request_check(folder)
    with held(folder) as file:
        return file.losses


def rows_on(page):
    """By its header. A page that goes on with a long row has a part of that one."""
    return {2: (count := int.from_bytes(page[3:5])), 10: count, 13: count, 0: 1}.get(page[0], 0)


@pytest.mark.parametrize("noise", [bytes, random.Random(0).randbytes], ids=["zeros", "noise"])
def test_each_page_in_turn_costs_no_more_than_its_rows_and_is_reported(folder, noise):
    before, content = small.records_of(folder), (folder / FILE_NAME).read_bytes()
    harmed = set()
    for start in range(0, len(content), PAGE_BYTES):
        number = start // PAGE_BYTES + 1
        copy = shutil.copytree(folder, folder.with_name(f"page-{number}"))
        overwrite_page(copy, number, noise(PAGE_BYTES))
        told = repaired(copy)
        checks.check_whole(copy / FILE_NAME)
        after = small.records_of(copy)
        lost = before - after
        tables = {row[0] for row in lost}
        assert len(lost) <= rows_on(content[start:][:PAGE_BYTES]), (number, tables)
        assert len(tables) <= 1
        assert not {row for row in after - before if row[0] not in {"sqlite_sequence", *tables}}
        assert len(told) == len(list(copy.glob("*.ruined-*"))) >= bool(lost)
        for hour in {row[1] for row in lost if row[0] == "usage"}:
            assert any(since <= hour * HOUR < until for since, until in told[0].periods)
        harmed |= tables
    assert harmed >= {"node", "boards", "entries", "acknowledgements", "tenants", "usage"}


@pytest.mark.parametrize("free", [0, None], ids=["format 3", "format 2"])
@pytest.mark.parametrize("leaf", [1, 2, 3])
def test_lost_hours_are_unknown_and_other_bills_are_whole(folder, free, leaf):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection, connection:
        connection.execute("UPDATE usage SET free = ?", (free,))
        connection.execute("INSERT INTO gpu_counts VALUES (0, 3)")
    assert (held_hours(bill(folder)), bill(folder).unknown_gpu_hours) == (3 * HOURS, 0)
    overwrite_page(folder, small.leaves_of(folder, "usage")[leaf])
    [loss] = repaired(folder)
    usage, [(since, until)] = bill(folder), loss.periods
    assert 0 < usage.unknown_gpu_hours == pytest.approx(3 * HOURS - held_hours(usage))
    assert usage.missing == [loss.message] and until - since < HOURS * HOUR / 4
    later = bill(folder, int(until // HOUR), 10)
    assert (held_hours(later), later.unknown_gpu_hours, later.missing) == (30, 0, [])
    assert losses.acknowledge(folder, small.NOW) == [loss]
    assert (read_history(folder, None).losses, bill(folder).missing) == ([], [loss.message])


def test_hours_whose_tenants_are_lost_make_their_bill_incomplete(folder):
    overwrite_page(folder, small.leaves_of(folder, "tenants")[0])
    [loss] = repaired(folder)
    assert held_hours(bill(folder)) == 3 * HOURS
    assert "tenants' names" in loss.message and bill(folder).missing == [loss.message]


def test_pruning_that_meets_a_bad_page_loses_only_that(folder, monkeypatch):
    monkeypatch.setattr(usage_writes, "KEEP_HOURS", HOURS)
    overwrite_page(folder, small.leaves_of(folder, "usage")[0])
    store = SteppedStore(SamplerSettings(state_dir=str(folder)), lambda: 0.0)
    store.save(small.sample(1, "finding"))
    store.step()
    assert not store.feature.up and not list(folder.glob("*ruined*"))
    store.step()
    store.step()
    assert store.feature.up and "usage from" in store.features["store_records"].detail
    store.close()
    assert held_hours(bill(folder, FIRST_HOUR + 30, 30)) == 90
    assert 1001 in [entry.id for entry in read_history(folder, None).entries]


@pytest.mark.parametrize("table", ["boards", "entries", "acknowledgements"])
def test_a_record_whose_json_is_damaged_costs_only_itself(folder, table):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection, connection:
        connection.execute(f"UPDATE {table} SET body = substr(body, 9) WHERE id = 1")
    damaged = {row for row in rows_of(folder) if row[:2] == (table, 1)}
    sound = rows_of(folder) - damaged
    [loss] = repaired(folder)
    assert sound <= rows_of(folder) and not damaged & rows_of(folder)
    assert "may lack" in loss.message and not bill(folder).missing


@pytest.mark.parametrize("lost", [["entries"], ["entries", "sqlite_sequence"]])
def test_a_new_finding_does_not_inherit_a_lost_ones_acknowledgement(folder, lost):
    [acknowledged] = (row[2] for row in rows_of(folder) if row[0] == "acknowledgements")
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection, connection:
        connection.execute("UPDATE entries SET body = '{' WHERE id >= ?", (acknowledged,))
    for table in lost[1:]:
        overwrite_page(folder, small.root_of(folder, table))
    checks.request_check(folder)
    with held(folder) as file:
        assert file.stored.history.last_entry_id >= acknowledged
    assert len([row for row in rows_of(folder) if row[0] == "sqlite_sequence"]) == 1


def test_deleted_rows_stay_so_when_the_list_of_free_pages_is_damaged_too(folder):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection, connection:
        connection.execute("PRAGMA secure_delete = OFF")
        rows = [(FIRST_HOUR, tenant) for tenant in range(1, 2000)]
        connection.executemany("INSERT INTO usage (hour, tenant, gpu) VALUES (?, ?, 'x')", rows)
        connection.commit()
        connection.execute("DELETE FROM usage WHERE gpu = 'x'")
    before, content = small.records_of(folder), (folder / FILE_NAME).read_bytes()
    for number in (int.from_bytes(content[32:36]), small.leaves_of(folder, "usage")[2]):
        overwrite_page(folder, number)
    assert repaired(folder)
    assert small.records_of(folder) < before


def test_a_name_that_is_not_text_costs_only_its_row(folder):
    path = folder / FILE_NAME
    path.write_bytes(path.read_bytes().replace(b"tenant-499930", b"tenant-\xff99930"))
    [loss] = repaired(folder)
    assert loss.periods == ((499_930 * HOUR, 499_931 * HOUR),)


@pytest.mark.parametrize("seed", range(3))
def test_a_salvage_of_sound_pages_gives_what_sqlite_does(folder, seed):
    chance = random.Random(seed)
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection, connection:
        for number in range(60):
            text = "né\0" * chance.randrange(10 ** chance.randrange(1, 5) // 2)
            whole = chance.choice([-1, 1]) * chance.getrandbits(number + 4)
            connection.execute(
                "INSERT INTO usage (hour, tenant, gpu, held) VALUES (?, ?, ?, ?)",
                (number, whole, text, chance.random()),
            )
            connection.execute(
                "REPLACE INTO tenants (id, first_hour, last_hour, known, pod) "
                "VALUES (?, 0, 1, 2, ?)",
                (whole, text),
            )
    (copy := folder.with_name("copy")).mkdir()
    with replacing.new_file(copy / FILE_NAME) as new:
        assert salvage(folder / FILE_NAME, new).message.endswith("lacks nothing")
    assert {row for row in rows_of(copy) if row[0] != "losses"} == rows_of(folder)


@pytest.mark.parametrize("table", ["node", "boards", "entries", "entries_by_end", "usage"])
def test_a_recurring_board_stays_so_and_no_job_is_billed_twice(folder, lockstep, table):
    overwrite_page(folder, small.root_of(folder, table))
    checks.request_check(folder)
    bench = lockstep(boards(cards.MI300X, 3), rocm=None, state_dir=str(folder))
    bench.clock_error = 10_000
    for _ in range(3):
        assert reasons(bench.sample()) == ["recurring"]
    assert len(states(bench.snapshot)) == 3
    assert 1400 < held_seconds(bench, "user")["bo"] <= 1500


def test_with_no_room_for_a_repair_the_boards_are_known_and_the_file_stays(folder, monkeypatch):
    overwrite_page(folder, small.root_of(folder, "entries_by_end"))
    content, full = (folder / FILE_NAME).read_bytes(), shutil.disk_usage(folder)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    file = LockedStore(folder, "")
    with pytest.raises(HistoryError, match="its repair needs 1 MiB of room"):
        file.keep_open()
    file.unlock()
    assert len(file.stored.history.boards[0].occasions) == 2
    assert (folder / FILE_NAME).read_bytes() == content


def test_nor_does_a_recurring_board_look_well_if_the_jobs_progress_is_lost(folder, monkeypatch):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection, connection:
        connection.execute("UPDATE node SET body = '{' WHERE key = 'carry'")
    overwrite_page(folder, small.root_of(folder, "entries_by_end"))
    full = shutil.disk_usage(folder)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    store = SteppedStore(SamplerSettings(state_dir=str(folder)), lambda: 0.0)
    store.close()
    assert not store.stored and store.out_of_service == {small.GPUS[0]: ["recurring"]}


def test_a_store_that_fails_for_good_is_not_awaited_for_good(folder, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(database, "open_for_reading", fail)
    now = 0.0
    store = SteppedStore(SamplerSettings(state_dir=str(folder)), lambda: now)
    assert store.is_awaited
    now = 301.0
    store.step()
    assert not store.is_awaited and not store.feature.up
    monkeypatch.undo()
    store.step()
    store.close()
    assert store.stored


def test_a_job_record_that_cannot_be_read_makes_its_bill_incomplete_until_it_can(folder):
    [record] = folder.glob("jobs/7-*")
    content = record.read_bytes()
    record.write_bytes(bytes(len(content)))
    (folder / "jobs/notes.json").write_text("no job's")
    store = SteppedStore(SamplerSettings(state_dir=str(folder)), lambda: 0.0)
    hour = int(json.loads(content)["start"] // HOUR)
    [words] = bill(folder, hour, 1).missing
    assert "job 7 " in words and store.features["store_records"].detail == words
    assert not bill(folder).missing
    record.unlink()
    record.write_bytes(content)  # as its epilog would
    store.close()
    assert not bill(folder, hour, 1).missing and "store_records" not in store.features


def test_an_old_sqlite_does_not_check_the_whole_file_at_each_start(folder, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    statements = []
    with database.reading(folder / FILE_NAME) as connection:
        connection.set_trace_callback(statements.append)
        checks.check_history(connection, folder)
    assert statements and not [each for each in statements if "integrity_check" in each]
    overwrite_page(folder, small.root_of(folder, "hours"))
    with held(folder) as file:
        assert file.losses


def test_commands_answer_from_a_damaged_store_and_leave_it_as_it_is(folder, make_node):
    overwrite_page(folder, small.leaves_of(folder, "usage")[2])
    overwrite_page(folder, small.root_of(folder, "entries"))
    content, where = (folder / FILE_NAME).read_bytes(), ("--state-dir", folder)
    listed = run_command("history", *where).stdout
    assert "Lost: the store is damaged" in listed and "unhealthy: recurring" in listed
    billed = run_command("usage", "--since", "2027-01-01", "--until", "2027-02-01", *where)
    assert f"tenant-{FIRST_HOUR + HOURS - 1}" in billed.stdout, billed.stderr
    checked = run_on(make_node(boards(cards.MI300X, 3)), "check", rocm=None, state_dir=folder)
    assert checked.returncode == 2 and "recurring" in checked.stdout
    assert (folder / FILE_NAME).read_bytes() == content and checks.is_check_requested(folder)


def test_a_query_has_the_exporter_repair_it_and_all_say_so_until_it_is_seen(folder, make_node):
    overwrite_page(folder, small.leaves_of(folder, "usage")[2])
    node, where = make_node(boards(cards.MI300X, 3)), ("--state-dir", folder)
    with animated(node), Exporter.on(node, rocm=None, state_dir=folder) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read)
        period = f"since={FIRST_HOUR * HOUR}&until={(FIRST_HOUR + HOURS) * HOUR}"
        [words] = json.loads(get(f"{exporter.url}/api/v1/usage?{period}"))["missing"]
        assert "is repaired" in words
        snapshot = exporter.wait(lambda s: "store_records" in s.exporter.features)
        assert reasons(snapshot) == ["recurring"]
        assert exporter.scrape().value("exporter_feature_up", feature="store_records") == 0
        assert "store ack" in " ".join(run_command("doctor", "--url", exporter.url).stdout.split())
        assert words in run_command("history", "--url", exporter.url).stdout
        assert run_command("store", "verify", *where).returncode == 1
        assert words in run_command("store", "ack", *where).stdout
        exporter.wait(lambda snapshot: "store_records" not in snapshot.exporter.features)
        assert run_command("store", "verify", *where).returncode == 0
