"""An operator's word that records will never come: the JSON of the fleet's /api/v1/retire."""

from typing import Annotated

import msgspec

ROUTE = "/api/v1/retire"
MAX_NAMES, MAX_PATTERNS = 20_000, 20


class Retirement(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Raises ValueError."""

    nodes: Annotated[  # as reports name them, or patterns with * and ?
        list[Annotated[str, msgspec.Meta(max_length=1000)]],
        msgspec.Meta(min_length=1, max_length=MAX_NAMES),
    ]
    silent_seconds: Annotated[float, msgspec.Meta(ge=0)] = 0  # with this, it accepts no loss
    undo: bool = False

    def __post_init__(self) -> None:
        if sum("*" in name or "?" in name for name in self.nodes) > MAX_PATTERNS:
            raise ValueError(f"there are more than {MAX_PATTERNS} patterns")


class Retired(msgspec.Struct, kw_only=True):
    """What it has changed."""

    nodes: list[str]
    losses: list[str]  # in words
    unknown: list[str]  # the names and patterns that fit no node
