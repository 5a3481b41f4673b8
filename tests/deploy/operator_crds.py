"""The Prometheus Operator's CRDs, cut down to the fields that the chart may use.

Set OPERATOR_CRDS to a folder of the operator's own to test against those instead.
"""

TEXT = {"type": "string"}
TEXTS = {"type": "object", "additionalProperties": TEXT}


def _object(*texts, **fields):
    return {"type": "object", "properties": dict.fromkeys(texts, TEXT) | fields}


def _list(items):
    return {"type": "array", "items": items}


_SECRET = _object("name", "key")
_RELABELINGS = _list(
    _object("action", "regex", "targetLabel", "replacement", sourceLabels=_list(TEXT))
)
_ENDPOINTS = _list(
    _object(
        *("port", "path", "interval", "scheme"),
        honorLabels={"type": "boolean"},
        relabelings=_RELABELINGS,
        metricRelabelings=_RELABELINGS,
        tlsConfig=_object("serverName", ca=_object(secret=_SECRET)),
        authorization=_object("type", credentials=_SECRET),
        basicAuth=_object(username=_SECRET, password=_SECRET),
    )
)
_RULE = _object(
    "alert", "record", "expr", "for", "keep_firing_for", labels=TEXTS, annotations=TEXTS
)
_SPECS = {
    "PodMonitor": _object(selector=_object(matchLabels=TEXTS), podMetricsEndpoints=_ENDPOINTS),
    "ServiceMonitor": _object(selector=_object(matchLabels=TEXTS), endpoints=_ENDPOINTS),
    "PrometheusRule": _object(groups=_list(_object("name", "interval", rules=_list(_RULE)))),
}

CRDS = [
    {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [
                {
                    "name": "v1",
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": _object(spec=spec)},
                }
            ],
        },
    }
    for kind, spec in _SPECS.items()
]
