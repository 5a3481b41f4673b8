"""The service's reports, through the real client and the real command."""

import asyncio
import datetime

from rocm_exporter.cli.main import _run
from rocm_exporter.fleet.bills.team_hours import sum_changed_hours
from rocm_exporter.reports.merge import ReportPeriod, merge
from rocm_exporter.reports.prices import Prices
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.settings import RemoteSettings
from rocm_exporter.sources.remote import RemoteExporter
from rocm_exporter.sources.usage_pages import fetch_whole_usage
from tests.reports.conftest import Printed

NO_PERIOD = ReportPeriod("", "", "", "")


def answer_of(fleet, query):
    exporter = RemoteExporter(fleet.url, RemoteSettings(token_file=str(fleet.token_file)))
    return asyncio.run(fetch_whole_usage(exporter, query))


def report_of(fleet, **query):
    """Until the fleet's present, by default."""
    query = UsageQuery(**{"until": fleet.now} | query)
    return merge([answer_of(fleet, query)], query, Prices(), NO_PERIOD, {})


def held_seconds(report):
    return {row.key: row.held_gpu_hours * 3600 for row in report.rows if row.held_gpu_hours}


def sum_hours(fleet):
    """As the service does each minute."""
    fleet.call(sum_changed_hours(fleet.db))


def iso(time):
    return datetime.datetime.fromtimestamp(time, datetime.UTC).isoformat()


class FleetCommands:
    def __init__(self, fleet, capsys, monkeypatch):
        self._fleet, self._capsys = fleet, capsys
        monkeypatch.setenv("ROCM_EXPORTER_REMOTE_TOKEN_FILE", str(fleet.token_file))

    def run(self, command, *arguments):
        status = _run([command, f"--url={self._fleet.url}", *arguments])
        return Printed(status, *self._capsys.readouterr())

    def usage(self, *arguments, form="json"):
        period = "--since=2027-01", f"--until={iso(self._fleet.now)}"
        return self.run("usage", *period, f"--format={form}", *arguments)
