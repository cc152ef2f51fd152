"""Settings that change how a job runs, not its result."""

from typing import Annotated

import scverse_misc
from pydantic import Field


class Settings(scverse_misc.Settings):
    """Package-wide settings, available as ``scdecneo.settings``.

    Assign to a setting, use ``with settings.override(progress=False):``, or set an environment variable such as
    ``SCDECNEO_MEMORY_BUDGET``.
    """

    memory_budget: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 2.0
    """Gigabytes of working memory on top of the sparse target cells. On a Dask cluster it holds for each task."""

    progress: bool = True
    """Whether long steps show a progress bar."""

    @property
    def budget_bytes(self) -> int:
        """The memory budget in bytes."""
        return int(self.memory_budget * 1e9)


settings = Settings()
