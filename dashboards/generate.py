"""Writes the rules and dashboards from their source."""

import json
from pathlib import Path

import click
import yaml

from dashboards.source import alert_cases, alerts, boards, recording, records

_HEADER = "# Generated from dashboards/source by `make dashboards`.\n"


def _yaml(document: object) -> str:
    return _HEADER + yaml.safe_dump(document, sort_keys=False, width=1000)


def files(docs: str = alerts.DOCS) -> dict[str, str]:
    return {
        "prometheus/alerts.yaml": _yaml({"groups": alerts.groups(docs)}),
        "prometheus/recording.yaml": _yaml({"groups": recording.groups()}),
        "tests/alerts.yaml": _yaml(alert_cases.tests(docs)),
        # Apart, since most sites install the other folder whole, and have no such data source.
        "grafana-postgres/records.json": json.dumps(records.RECORDS, indent=1) + "\n",
    } | {
        f"grafana/{name}.json": json.dumps(board, indent=1) + "\n"
        for name, board in boards.BOARDS.items()
    }


@click.command()
@click.option("--runbook-base-url", default=alerts.DOCS, help="Where docs/ is published.")
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), required=True)
def main(runbook_base_url: str, output: Path) -> None:
    for name, text in files(runbook_base_url).items():
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (output / name).write_text(text)


if __name__ == "__main__":
    main()
