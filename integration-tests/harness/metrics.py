"""Reading a page of metrics."""

from collections.abc import Mapping

from prometheus_client.parser import text_string_to_metric_families

from harness import web


class Page:
    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        text = web.send("GET", url, headers=headers).checked().content.decode()
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        self.names = {sample.name for sample in self.samples}

    def labels(self, name: str) -> list[dict[str, str]]:
        return [sample.labels for sample in self.samples if sample.name == name]

    def value(self, name: str, **labels: str) -> float | None:
        """The sum of the series that have these labels, if there are any."""
        values = [each.value for each in self.samples if each.name == name and labels.items() <= each.labels.items()]
        return sum(values) if values else None
