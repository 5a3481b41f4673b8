"""What the serving process says of itself. It joins a snapshot as that is served."""

import enum

from msgspec.structs import replace

from rocm_exporter._helpers.error_counts import OUTPUT, ErrorCounts
from rocm_exporter._helpers.text import clean
from rocm_exporter.model import Feature, Pushes, Snapshot


class Link(enum.StrEnum):
    """Features that belong to one process, and not to the node that it serves."""

    DEVICE_PLUGIN = "device_plugin"
    DEVICE_TAINTS = "device_taints"
    FLEET = "fleet"
    NODE_CONDITION = "node_condition"
    OTLP = "otlp"
    REMOTE = "remote"


class StatusBoard:
    """The one place where outputs and sources report. Nothing that makes a snapshot reads it."""

    def __init__(self) -> None:
        self.links: dict[Link, Feature] = {}
        self.pushes: Pushes | None = None
        self.errors = ErrorCounts()

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        state = snapshot.exporter
        links = {link.value: clean(feature) for link, feature in self.links.items()}
        state = replace(
            state,
            features={**state.features, **links},
            errors={**state.errors, **self.errors.by_kind},
            otlp=self.pushes,
        )
        return replace(snapshot, exporter=state)


def without_status(snapshot: Snapshot) -> Snapshot:
    """How another exporter's outputs fare is its own affair."""
    state = snapshot.exporter
    state = replace(
        state,
        features={name: each for name, each in state.features.items() if name not in list(Link)},
        errors={kind: count for kind, count in state.errors.items() if kind != OUTPUT},
        otlp=None,
    )
    return replace(snapshot, exporter=state)
