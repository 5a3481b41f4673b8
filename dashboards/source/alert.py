"""What an alert is, and the templates with which it names a GPU and those who use it."""

from typing import NamedTuple

from dashboards.source.outages import HOST_KILLERS, LAST_FINDINGS
from dashboards.source.promql import HOLDER, JOB
from dashboards.source.use import HOLDERS


class Alert(NamedTuple):
    name: str
    severity: str
    hold: str
    summary: str
    description: str
    expression: str
    action: str | None = None  # of a health rule
    details: str = ""  # from `gpu_details`; they follow the description
    job: str = JOB  # whose series the expression reads


def holder_words(labels: str) -> str:
    return (
        f"{{{{ if {labels}.pod }}}}{{{{ {labels}.namespace }}}}/{{{{ {labels}.pod }}}}"
        f"{{{{ else }}}}{{{{ or {labels}.container {labels}.container_id }}}}{{{{ end }}}}"
    )


NODE_WORDS = "{{ $labels.instance }}"
GPU_WORDS = (
    NODE_WORDS + ", GPU {{ $labels.gpu }}{{ with $labels.partition }} partition {{ . }}{{ end }}"
)
HOLDER_WORDS = holder_words("$labels")

# Matchers for `asked`. An alert with no `gpu` or `partition` matches all.
OWN_GPU = f"job='{JOB}',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q"
OWN_UNIT = f"{OWN_GPU},partition=~%[4]q"


def asked(query: str) -> str:
    """A template's pipeline. Labels go in by %q, so that a name cannot change the query."""
    values = '$labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*")'
    return f'printf "{query}" {values} | query'


def own_findings(reason: str) -> str:
    """For `asked`. The host may have died of them."""
    now = f"amdgpu_health_finding{{{OWN_GPU},reason='{reason}'}}"
    last = f"{LAST_FINDINGS}{{{OWN_GPU},reason='{reason}'}}"
    return f"({now} or on (gpu) {last})" if reason in HOST_KILLERS else now


def gpu_details(reason: str = "") -> str:
    """The serial and workloads of the alert's GPU, or of those of its node that have the finding.

    They are looked up, and are no labels, since a new workload must not make it a new alert.
    """
    found = f" and on (gpu) {own_findings(reason)}" if reason else ""
    info = f"amdgpu_info{{{OWN_GPU},serial!=''}}"
    if reason in HOST_KILLERS:
        info = f"({info} or on (gpu) last_over_time({info}[1h]))"
    serials = asked(f"group by (serial) ({info}{found})")
    # A GPU that hangs or is lost shows no users any more.
    lately = f"last_over_time({HOLDERS}{{{OWN_UNIT}}}[15m]){found}"
    workloads = asked(f"topk(10, group by ({HOLDER}) ({lately}))")
    return _listed("Serial", serials, "serial", "{{ .Labels.serial }}") + _listed(
        "Lately on it", workloads, "container_id", holder_words(".Labels")
    )


def _listed(title: str, pipeline: str, order: str, words: str) -> str:
    each = f'{{{{ range $i, $_ := sortByLabel "{order}" . }}}}{{{{ if $i }}}},{{{{ end }}}} {words}'
    return f"{{{{ with {pipeline} }}}} {title}:{each}{{{{ end }}}}.{{{{ end }}}}"
