"""What a row costs."""

import functools
from collections.abc import Iterable, Mapping

from rocm_exporter.model import Frozen
from rocm_exporter.reports.keys import words_of


class PriceError(Exception):
    """A model has no one price. The message says which."""


class Prices(Frozen, frozen=True):
    gpu_hour: float | None = None  # of one that is held, unless its model has a price
    kwh: float | None = None
    gpu_hour_by_model: Mapping[str, float] = {}  # by one or more words of the model's name

    @property
    def are_given(self) -> bool:
        return self.gpu_hour is not None or self.kwh is not None or bool(self.gpu_hour_by_model)

    def of_gpu_hour(self, model: str) -> float:
        """The price that names the most words of the model wins. Raises PriceError."""
        if not self.gpu_hour_by_model:
            return self.gpu_hour or 0.0
        names = [name for name in self.gpu_hour_by_model if _is_called(model, name)]
        most = max((len(words_of(name)) for name in names), default=0)
        best = [name for name in names if len(words_of(name)) == most]
        prices = {self.gpu_hour_by_model[name] for name in best}
        if len(prices) > 1:
            raise PriceError(f"the model {model} has the prices of {' and of '.join(best)}")
        if (price := prices.pop() if prices else self.gpu_hour) is None:
            raise PriceError(
                f"the model {model} was held, and has no price; give it one, "
                "or give a price with no model for all others"
            )
        return price

    def unused(self, models: Iterable[str]) -> list[str]:
        """The names that none of these models has, as after a slip in typing."""
        models = set(models)
        return [
            name
            for name in self.gpu_hour_by_model
            if not any(_is_called(model, name) for model in models)
        ]


@functools.lru_cache(maxsize=256)
def _is_called(model: str, name: str) -> bool:
    return words_of(name) <= words_of(model)
