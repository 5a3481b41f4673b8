"""What the rules and the dashboards share."""

import re

from rocm_exporter.metrics.catalogue import CATALOGUE

# A sidecar repeats its node's series, so only this job's are counted and alerted on.
JOB = "rocm-exporter"
FLEET_JOB = "rocm-exporter-fleet"  # of the fleet service
NODE = "job, cluster, instance"  # `cluster` is the usual label for telling clusters apart
GPU = f"{NODE}, gpu"
HOLDER = "namespace, pod, container, container_id"
OF_NODE = "instance, node"  # the target labels that name a node; the Helm chart sets both

_OF_GPUS = {metric.prometheus_name for metric in CATALOGUE if "gpu" in metric.selector.labels}
_METRIC = re.compile(r'(?<![\w:"])((?:\w+:)?amdgpu_[\w:]+|up)\b(\{)?')


def other_labels(name: str, kept: str) -> str:
    """The labels that the exporter gives a metric, but for those that are kept."""
    [metric] = [metric for metric in CATALOGUE if metric.name == name]
    return ", ".join(label for label in metric.selector.labels if label not in kept.split(", "))


def query_of(expression: str, matchers: str = f'job="{JOB}"') -> str:
    """As `scoped`, and without what is pushed under OpenTelemetry's names.

    Prometheus turns many of those into ours, in the same job, but with `hw_id` in place of `gpu`.
    """
    return _METRIC.sub(
        lambda m: f'{m[0]}hw_id="", ' if m[1] in _OF_GPUS else m[0], scoped(expression, matchers)
    )


def scoped(expression: str, matchers: str = f'job="{JOB}"') -> str:
    """The expression on one line, with the matchers added to each metric in it."""
    line = re.sub(r"(?<=[({]) ", "", " ".join(expression.split()))
    return _METRIC.sub(lambda m: f"{m[1]}{{{matchers}{', ' if m[2] else '}'}", line)
