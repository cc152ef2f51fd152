"""The input that every analysis resolves from an object. Only `resolve_input` depends on the interface of `Input`."""

from dataclasses import dataclass

import numpy as np

from scdecneo._io.input import InputArguments
from scdecneo._io.input import resolve_input as resolve_package_input
from scdecneo._stats.sums import log_normalize


@dataclass(frozen=True)
class ResolvedInput:
    """`labels` and `samples` have one string per cell, which is "" for an excluded cell."""

    values: np.ndarray
    value_kind: str
    source: str
    symbols: list[str]
    gene_labels: list[str]
    species: str
    labels: list[str]
    samples: list[str]
    sample_key: list[str]


def _decode_categories(column):
    return [column.categories[code] if code >= 0 else "" for code in column.codes]


def resolve_input(data, *, counts=False, **arguments):
    """Read all of `data`. `values` are log-normalised, or with `counts=True` the counts that the doublet tools read."""
    inputs = resolve_package_input(data, InputArguments(requires_counts=counts, **arguments))
    matrix = inputs.matrix
    # The comberon analyses stream blocks, and the doublet tools take rows by index.
    values = matrix.take(np.arange(inputs.adata.n_obs)).toarray()
    np.testing.assert_array_equal(np.vstack([block.toarray() for block in matrix.get_row_blocks()]), values)
    if not counts:
        target_sum = None if matrix.is_log_transformed else 1e4
        values = np.vstack([log_normalize(block, target_sum).toarray() for block in matrix.get_row_blocks()])
    labels = _decode_categories(inputs.get_labels())
    samples = _decode_categories(inputs.samples)
    return ResolvedInput(
        values=values,
        value_kind=matrix.scale.kind,
        source=inputs.params["matrix"],
        symbols=list(inputs.genes.symbols),
        gene_labels=list(inputs.genes.unique_labels),
        species=inputs.genes.species,
        labels=labels,
        samples=samples,
        sample_key=list(inputs.params["sample_key"]),
    )


def assert_same_input(actual, expected, *, rtol=0):
    """Compare the values, genes, labels and samples."""
    assert actual.symbols == expected.symbols
    assert actual.values.dtype == expected.values.dtype
    np.testing.assert_allclose(actual.values, expected.values, rtol=rtol)
    assert actual.species == expected.species
    assert actual.labels == expected.labels
    assert actual.samples == expected.samples
