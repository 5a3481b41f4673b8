"""A scrape, as parsed by prometheus_client."""

from prometheus_client.parser import text_string_to_metric_families

from rocm_exporter._helpers.error_counts import ErrorCounts
from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.outputs.http.prometheus import TEXT, Exposition


def rendered(table, snapshot, form=TEXT):
    """The text of a scrape in which no metric has failed."""
    errors = ErrorCounts()
    text = Exposition(table, errors).render(snapshot, form).decode()
    assert not errors.by_kind
    return text


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [
            s for family in text_string_to_metric_families(text) for s in family.samples
        ]

    @classmethod
    def of(cls, snapshot):
        return cls(rendered(CATALOGUE, snapshot))

    def all(self, name, **labels):
        """The samples of a family that have these labels. The amdgpu_ prefix is optional."""
        return [
            sample
            for sample in self.samples
            if sample.name in (name, f"amdgpu_{name}") and labels.items() <= sample.labels.items()
        ]

    def value(self, name, **labels):
        """The value of the one such series, or None if there is none."""
        found = self.all(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def by(self, label, name, **labels):
        return {sample.labels.get(label): sample.value for sample in self.all(name, **labels)}
