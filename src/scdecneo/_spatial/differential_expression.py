"""Which genes change beside a type by more than leak can give. Patches of tissue, or slides, are the units."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from .._stats.shrinkage import shrink_variances
from .._stats.size_factors import estimate_size_factor
from .contrasts import Contrasts
from .spillover import Excess, Rates

# With so many slides, they are the units of the test.
_ENOUGH_SLIDES = 8
_LEAST_PATCHES = 5
_LEAST_OWN, _MUCH_LEAK = 10, 0.2
# A change with this z is real enough to cast a shadow on other neighbours, of up to this many times the estimate.
_CLEAR_Z, _SHADOW_MARGIN = 3, 1.5
# By what share the leaked part of a gene may be off.
_DOUBT = 0.3
# Rates reach three times the median, so a gene with this share of leak may be all leak. It is never called.
_MOSTLY_LEAK = 1 / 3


class Changes(NamedTuple):
    """One pair of types' `genes` with enough molecules: slides x genes weighted counts, and the test."""

    genes: np.ndarray
    slides: np.ndarray
    observed: np.ndarray
    # With the typical leak, which is also given apart.
    expected: np.ndarray
    leak: np.ndarray
    pvalue: np.ndarray
    n_units: int


class _Rest(NamedTuple):
    """What is left of each gene's change beside one neighbour once leak is allowed for, and how well that is known."""

    left: np.ndarray
    error: np.ndarray
    freedom: np.ndarray
    changes: Changes


def changes_beyond_leak(
    found: Contrasts, pairs: Mapping[int, tuple[Excess, Rates]], min_molecules: int
) -> dict[int, Changes]:
    """Test each gene of one cell type beside each neighbouring type that touches it in enough patches.

    Cells that touch one type touch the others less. So a gene's clearest change is taken as it is, and beside any other
    type the gene must change by more than that one accounts for.
    """
    rests = {
        other: rest for other, own in pairs.items() if (rest := _rest(found, other, *own, min_molecules)) is not None
    }
    z, per_contact = np.zeros((2, *found.variance.shape))
    for other, rest in rests.items():
        z[other, rest.changes.genes] = np.abs(rest.left) / rest.error
        per_contact[other, rest.changes.genes] = rest.left / found.overlap[other, other]
    clearest, tested = z.argmax(axis=0), {}
    for other, (left, error, freedom, changes) in rests.items():
        cause = clearest[changes.genes]
        shadow = per_contact[cause, changes.genes] * found.overlap[other, cause] * _SHADOW_MARGIN
        shadow *= (cause != other) & (z[cause, changes.genes] > _CLEAR_Z)
        beyond = left - np.clip(left, np.minimum(shadow, 0), np.maximum(shadow, 0))
        tested[other] = changes._replace(pvalue=2 * special.stdtr(freedom, -np.abs(beyond) / error))
    return tested


def _rest(found: Contrasts, neighbour: int, excess: Excess, rates: Rates, min_molecules: int) -> _Rest | None:
    used, molecule = found.touching[neighbour].any(axis=1), found.sizes[neighbour, 2]
    both = (found.touching[neighbour] + found.apart[neighbour]).sum(axis=0)
    genes = np.flatnonzero(both >= 2 * min_molecules * molecule)
    if used.sum() < _LEAST_PATCHES or not len(genes):
        return None
    touching, apart, around = (own[neighbour][np.ix_(used, genes)].astype(np.float64) for own in found[:3])
    variance, leaked = found.variance[neighbour, genes] + 1e-30, rates.leaked[genes]
    seen, due = (touching - rates.median * around).sum(axis=0), apart.sum(axis=0)
    scales, own = [estimate_size_factor(seen, due, variance)], ~excess.may_be_leak[genes]
    if own.sum() >= _LEAST_OWN and leaked @ due > _MUCH_LEAK * due.sum():
        # Cells beside a type may be cut out more or less cleanly, which moves all their own genes against the rest.
        scales.append(estimate_size_factor(seen[own], due[own], variance[own]))
    if leaked @ due > _MOSTLY_LEAK * due.sum():
        # Then what the type has no more of than its surroundings can't be told from them.
        leaked = np.where(own, leaked, 1)
    apart *= np.clip(seen / np.maximum(due, 1e-30), min(scales), max(scales))

    # The rate at which leak comes nearest to the change, and what is left of that.
    change, more = (touching - apart).sum(axis=0), around.sum(axis=0)
    rate = np.clip(change / np.where(more == 0, 1, more), 0, rates.highest[genes])
    residuals, left = touching - apart - rate * around, change - rate * more
    # Cells above and below the section leak too, and are not seen. So the part that is leak is never sure.
    left = np.sign(left) * np.maximum(np.abs(left) - _DOUBT * leaked * due, 0) * (leaked < _MOSTLY_LEAK)

    slides, slide = np.unique(found.slide[used], return_inverse=True)
    by_slide, sizes = np.eye(len(slides))[slide].T, (touching + apart).sum(axis=1)
    if len(slides) >= _ENOUGH_SLIDES:
        residuals, sizes = by_slide @ residuals, by_slide @ sizes
    leak, without = by_slide @ around * rates.median, by_slide @ apart
    expected = np.maximum(without + leak, without / 4)
    changes = Changes(genes, slides, by_slide @ touching, expected, leak, np.ones(len(genes)), len(sizes))
    return _Rest(left, *_standard_error(residuals, sizes / sizes.sum(), variance), changes)


def _standard_error(residuals: np.ndarray, shares: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the error of the sum of units x genes `residuals`, at least that of shuffled cells, and its freedom."""
    scatter = ((residuals - np.outer(shares, residuals.sum(axis=0))) ** 2 / (1 - shares[:, None])).sum(axis=0)
    widening, freedom = shrink_variances(scatter / variance, np.full(len(variance), 1 / (shares**2).sum() - 1))
    # A few high cells widen their own gene's scatter, which must not be shrunk away.
    return np.sqrt(np.maximum(variance * np.maximum(widening, 1), scatter)), freedom
