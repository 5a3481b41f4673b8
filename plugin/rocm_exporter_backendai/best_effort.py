"""A guard for each use of the agent's code that its plugin contract does not promise."""

from collections.abc import Iterator
from contextlib import contextmanager

from rocm_exporter_backendai.log import log


class BestEffort:
    """Something that the plugin can do without. `loss` says what happens then."""

    def __init__(self, loss: str) -> None:
        self._loss = loss
        self._logged = False

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._logged:
                log.warning("the ROCm plugin does not fit this agent (%r): %s", error, self._loss)
            self._logged = True
