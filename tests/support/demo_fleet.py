"""The demo's fleet in a test's own service, at the time that the service's clock shows."""

from dataclasses import replace

from rocm_exporter.cli.demo_fleet import send_past
from rocm_exporter.simulator.fleet_records import StorySender
from rocm_exporter.simulator.fleet_story import fleet_story

# It would end a string in SQL, be a macro to Grafana, a tag in a page and a formula in a CSV.
HOSTILE = """=o'h" $__timeFrom() <img src=x onerror=alert(1)> `x`"""


def tell(fleet, nodes):
    fleet.call(send_past(fleet.db, [StorySender(node) for node in nodes], fleet.now))


def story_with_a_hostile_team(fleet):
    nodes = fleet_story(4, fleet.now)
    for node in nodes:
        node.jobs = [replace(j, team=HOSTILE) if j.team == "vision" else j for j in node.jobs]
    return nodes


def held_hours(nodes, since, until, team=None):
    """The truth, from the jobs alone."""
    return sum(
        len(job.gpus) * max(0, min(job.end, node.end, until) - max(job.start, since)) / 3600
        for node in nodes
        for job in node.jobs
        if team in (None, job.team)
    )
