"""Run tasks on this process's threads, or on the workers of a Dask cluster."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .threads import count_threads, map_in_threads

# More partitions would only add Gram matrices to send and sum.
_MAX_PARTITIONS = 32


@dataclass(frozen=True)
class Runner:
    """Runs tasks on threads, or through a Dask `client`.

    `submit` and `map` return handles that may be passed to later tasks, also inside lists. `gather` gives their values.
    """

    n_jobs: int | None = None
    client: Any = None

    def __post_init__(self) -> None:
        count_threads(self.n_jobs)
        if self.client is not None and not all(hasattr(self.client, name) for name in ("submit", "nthreads")):
            raise TypeError(f"`client` must be a `dask.distributed.Client`, not {type(self.client).__name__}.")

    @property
    def is_local(self) -> bool:
        """Whether tasks share this process's memory."""
        return self.client is None

    @property
    def partition_count(self) -> int:
        """The number of tasks that a large step is split into. An adaptive cluster may have no worker yet."""
        return 1 if self.is_local else min(_MAX_PARTITIONS, max(2, sum(self.client.nthreads().values())))

    @property
    def thread_count(self) -> int:
        """The number of threads of this process."""
        return count_threads(self.n_jobs)

    @property
    def jobs_per_task(self) -> int | None:
        """The `n_jobs` of one submitted task."""
        return self.n_jobs if self.is_local else 1

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run one task."""
        return function(*arguments) if self.is_local else self.client.submit(function, *arguments, pure=False)

    def map(self, function: Callable[..., Any], argument_tuples: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Run one single-threaded task for each of `argument_tuples`, concurrently."""
        if self.is_local:
            return map_in_threads(lambda arguments: function(*arguments), argument_tuples, self.n_jobs)
        return [self.submit(function, *arguments) for arguments in argument_tuples]

    def gather(self, handles: Any) -> Any:
        """Return the values of a handle or of a list of them."""
        return handles if self.is_local else self.client.gather(handles)


class ExecutionContext(NamedTuple):
    """The resources and the progress callback of one analysis."""

    runner: Runner
    # The working memory, in bytes.
    budget_bytes: int
    # Called with the fraction of the analysis that was completed since the previous call.
    update_progress: Callable[[float], object]
