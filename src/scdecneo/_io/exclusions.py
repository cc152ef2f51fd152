"""A record of the cells, genes and groups that one call leaves out."""

from typing import SupportsInt


class Exclusions:
    """Counts by reason, which a pipeline adds to as it runs."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}

    def record(self, count: SupportsInt, description: str) -> None:
        """Record that `count` items take no part. Of several counts with one `description`, the largest is kept."""
        if int(count):
            self.counts[description] = max(int(count), self.counts.get(description, 0))
