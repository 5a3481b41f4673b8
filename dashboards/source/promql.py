"""What the rules and the dashboards share."""

import re

# A sidecar repeats its node's series, so only this job's are counted and alerted on.
JOB = "rocm-exporter"
NODE = "job, instance"
GPU = f"{NODE}, gpu"
UNIT = f"{GPU}, partition"  # a whole GPU has no partition label
CONTAINER = f"{NODE}, namespace, pod, container, container_id"

_METRIC = re.compile(r"(?<![\w:])((?:\w+:)?amdgpu_[\w:]+|up)\b(\{)?")


def scoped(expression: str, matchers: str = f'job="{JOB}"') -> str:
    """The expression on one line, with the matchers added to each metric in it."""
    line = re.sub(r"(?<=[({]) ", "", " ".join(expression.split()))
    return _METRIC.sub(lambda m: f"{m[1]}{{{matchers}{', ' if m[2] else '}'}", line)
