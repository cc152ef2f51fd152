"""The result of `pp.simulate_doublets`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from .._io.result import Result
from .._io.schema import Stored


@dataclass(frozen=True, kw_only=True)
class SimulatedDoublets(Result):
    """The arguments of the simulation. `capture` is None unless `mixing` is "sum"."""

    kind = "simulate_doublets"

    partners: Annotated[Sequence[str], Stored("partners")]
    mixing: Annotated[str, Stored("mixing")]
    capture: Annotated[float | None, Stored("capture")] = None
