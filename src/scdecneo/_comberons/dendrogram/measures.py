"""The per-gene measures that the score combines. Each is declared once, in `MEASURES`."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._stats.sums import DETECTED, TOTAL
from ..parameters import Method
from .medians import compute_resampled_medians
from .scoring import normalize_measures
from .tree import ABSENT_LEAF


class MeasureInputs(NamedTuple):
    """What measures are computed from. Genes are in dendrogram order, and resample 0 is the observed data."""

    # Samples x genes x (detected, total, squares): the means over target cells.
    means: np.ndarray
    # Resamples x samples: how often each was drawn.
    sample_counts: np.ndarray
    # The distance matrix A of the observed data.
    distances: np.ndarray
    # Resamples x leaves: the gene at each leaf, padded with `ABSENT_LEAF`.
    orders: np.ndarray
    method: Method
    compute_network_enrichment: Callable[[], np.ndarray]


class Measure(NamedTuple):
    """The descriptor of a measure. `compute` returns its values as resamples x genes."""

    title: str
    compute: Callable[[MeasureInputs], np.ndarray] | None
    # Whether it is computed only if `extra_measures=` names it.
    is_extra: bool = False
    # Whether small values get a high score.
    is_reversed: bool = False


def _average_over_samples(inputs: MeasureInputs, statistic: int) -> np.ndarray:
    """Return each resample's median or mean, as `Method.fraction` says, of one `statistic` in `inputs.means`."""
    values = inputs.means[:, :, statistic]
    if inputs.method.fraction == "mean":
        return inputs.sample_counts @ values / len(values)
    return compute_resampled_medians(values, inputs.sample_counts)


def _compute_leaf_distances(inputs: MeasureInputs) -> np.ndarray:
    """Return each gene's mean distance, in the observed data, to the adjacent leaves of each resample's order."""
    leaf_distances = np.full(inputs.orders.shape, np.nan)
    for resample, padded_order in enumerate(inputs.orders):
        order = padded_order[padded_order != ABSENT_LEAF]
        if len(order) > 1:
            adjacent_distances = np.pad(inputs.distances[order[:-1], order[1:]], 1, mode="edge")
            leaf_distances[resample, order] = (adjacent_distances[:-1] + adjacent_distances[1:]) / 2
    return leaf_distances


MEASURES = {
    "fraction": Measure("Expression fraction", partial(_average_over_samples, statistic=DETECTED)),
    "network_enrichment": Measure("Network enrichment", lambda inputs: inputs.compute_network_enrichment()),
    # It is added after the dendrograms of the other species are built.
    "conservation": Measure("Conservation", None),
    "mean_expression": Measure("Mean expression", partial(_average_over_samples, statistic=TOTAL), is_extra=True),
    "leaf_distance": Measure("Leaf distance", _compute_leaf_distances, is_extra=True, is_reversed=True),
}


def scale_measures(
    measures: dict[str, np.ndarray], method: Method, excluded_measures: Collection[str] = ()
) -> np.ndarray:
    """Return resamples x measures x genes, with each measure summing to its weight, or to 0 if it is excluded."""
    oriented_values = []
    weights = []
    for name, values in measures.items():
        if name in MEASURES and MEASURES[name].is_reversed:
            values = np.fmax.reduce(values, axis=1, keepdims=True) - values
        oriented_values.append(values)
        weights.append(0 if name in excluded_measures else method.weights.get(name, 1.0))
    return normalize_measures(np.stack(oriented_values, axis=1), np.array(weights, dtype=np.float64))
