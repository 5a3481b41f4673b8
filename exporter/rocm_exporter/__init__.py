"""AMD GPU metrics and health. The library is what `__all__` names; all else is private."""

from typing import TYPE_CHECKING

from rocm_exporter.model import Snapshot

if TYPE_CHECKING:
    from rocm_exporter.sources.sampler import Sampler

__all__ = ["Sampler", "Snapshot"]
__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    # The worker process imports this package too, and must not pay for asyncio and aiohttp.
    if name == "Sampler":
        from rocm_exporter.sources.sampler import Sampler

        return Sampler
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
