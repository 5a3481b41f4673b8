"""Picks one tenant's containers by their names."""

import re
from typing import NamedTuple

SHORT_ID_LENGTH = 12  # as `docker ps` prints one


class Selection(NamedTuple):
    """An empty name picks any."""

    namespace: str = ""
    pod: str = ""
    container: str = ""  # its id, or its name

    def picks(self, container_id: str, name: str, pod: str, namespace: str) -> bool:
        if (self.namespace and namespace != self.namespace) or (self.pod and pod != self.pod):
            return False
        wanted = self.container
        if not wanted or wanted == container_id:
            return True
        if re.fullmatch(f"[0-9a-f]{{{SHORT_ID_LENGTH},}}", wanted):
            return container_id.startswith(wanted)  # never a name: a neighbour chooses its own
        return name == wanted and namespace == self.namespace
