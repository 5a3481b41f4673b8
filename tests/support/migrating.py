"""Runs `migrate` in this process."""

import json

import yaml
from click.testing import CliRunner

from rocm_exporter.cli.migrate import migrate


def run(*arguments):
    """Its `return_value` is the exit status."""
    arguments = [str(argument) for argument in arguments]
    return CliRunner().invoke(migrate, arguments, standalone_mode=False, catch_exceptions=False)


def report(*arguments):
    return json.loads(run("--format", "json", *arguments).stdout)


def rule_file(path, *rules):
    path.write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": list(rules)}]}))
    return path


def dashboard(path, *queries, variables=()):
    panels = [{"title": "Panel", "targets": [{"expr": query}]} for query in queries]
    path.write_text(
        json.dumps({"panels": panels, "templating": {"list": list(variables)}}, indent=2)
    )
    return path
