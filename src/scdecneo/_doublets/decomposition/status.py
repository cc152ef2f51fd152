"""Decide whether the partners explain each doublet.

The goodness of fit of a doublet with counts x, total n, and expected counts e under the mixture of `matching` is::

    fit = exp(-max(D - E[D], 0) / n),    D = sum_g x_g * log(x_g / e_g)

where E[D] is the divergence that Poisson noise alone gives. A doublet is assigned unless it contains another cell
type, its fit is below `min_fit`, or it lacks a partner, in that order of precedence.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ..._stats.counts import compute_depths
from ..._stats.sums import repeat_per_entry, replace_values
from ..mixture import compute_poisson_divergence, fit_fractions
from ..profiles import Profiles
from ..simulation import simulate_random_doublets
from .matching import SingletMixture, fit_singlet_mixture
from .parameters import DecompositionParameters

STATUSES = ("assigned", "other type", "partner missing", "poor fit")
# The index of each status in `STATUSES`.
ASSIGNED, OTHER_TYPE, PARTNER_MISSING, POOR_FIT = range(len(STATUSES))


@dataclass(frozen=True, kw_only=True)
class DoubletStatusClassifier:
    """The evidence and the thresholds that decide the status of each doublet."""

    # A doublets x types mask. Its columns are the partners, the other labeled types, and the unexplained profiles.
    type_presence: np.ndarray
    # Types x genes mean profiles of the other labeled types.
    other_type_means: np.ndarray
    min_fit: float
    parameters: DecompositionParameters

    def classify_doublets(
        self, rows: slice, doublets: csr_array, mixture: SingletMixture, fit: np.ndarray
    ) -> np.ndarray:
        """Return the status codes of `doublets`, which are the `rows` of `type_presence`."""
        partner_count = len(mixture.rates)
        presence = self.type_presence[rows]
        partner_presence, labeled_presence, unexplained_presence = np.split(
            presence, [partner_count, partner_count + len(self.other_type_means)], axis=1
        )
        has_labeled_type = labeled_presence.any(axis=1)
        # With as many types as partners, another type may have been called instead of a similar partner. It then
        # counts only if it fits clearly better.
        is_substitution = has_labeled_type & (presence.sum(axis=1) == partner_count)
        has_other_type = unexplained_presence.any(axis=1) | (has_labeled_type & ~is_substitution)
        has_other_type |= is_substitution & self._flag_better_substitutions(doublets, mixture)
        fits_poorly = (fit < self.min_fit) | (fit == 0)
        lacks_partner = ~partner_presence.all(axis=1) & ~is_substitution
        return np.select(
            [has_other_type, fits_poorly, lacks_partner], [OTHER_TYPE, POOR_FIT, PARTNER_MISSING], ASSIGNED
        )

    def _flag_better_substitutions(self, doublets: csr_array, mixture: SingletMixture) -> np.ndarray:
        """Flag the doublets that are likelier with one partner replaced by the mean profile of another cell type."""
        is_better = np.zeros(doublets.shape[0], bool)
        if not len(self.other_type_means):
            return is_better
        partner_count = len(mixture.rates)
        fractions, _ = fit_fractions(
            doublets, np.vstack([mixture.rates, self.other_type_means.take(doublets.indices, axis=1)])
        )
        best_other_types = fractions[:, partner_count:].argmax(axis=1)
        threshold = mixture.log_likelihood + self.parameters.min_other_type_log_likelihood_ratio
        for partner_index in range(partner_count):
            rates = mixture.rates.copy()
            rates[partner_index] = self.other_type_means[repeat_per_entry(doublets, best_other_types), doublets.indices]
            _, log_likelihood = fit_fractions(doublets, rates)
            is_better |= log_likelihood > threshold
        return is_better


def compute_goodness_of_fit(doublets: csr_array, mixture: SingletMixture, partners: Sequence[Profiles]) -> np.ndarray:
    """Return each doublet's fit, from 0 to 1. It is 0 for a doublet without counts."""
    depth = compute_depths(doublets)
    molecules = (mixture.fractions * depth[:, None]).astype(np.float32)
    expected = (mixture.rates * repeat_per_entry(doublets, molecules).T).sum(axis=0)
    divergence = compute_depths(replace_values(doublets, doublets.data * np.log(doublets.data / expected)))
    noise_divergence = compute_poisson_divergence(
        depth, mixture.fractions, np.array([partner.mean for partner in partners])
    )
    return np.where(depth > 0, np.exp(-np.maximum(divergence - noise_divergence, 0) / np.maximum(depth, 1)), 0)


def calibrate_min_fit(
    singlets: Sequence[csr_array],
    partners: Sequence[Profiles],
    parameters: DecompositionParameters,
    rng: np.random.Generator,
) -> float:
    """Return the default `min_fit`, from the fit of artificial doublets of `singlets`."""
    doublets = simulate_random_doublets(singlets, parameters.calibration_doublet_count, rng).counts
    divergence = -np.log(compute_goodness_of_fit(doublets, fit_singlet_mixture(doublets, partners), partners))
    return float(np.exp(-np.quantile(divergence, parameters.calibration_quantile) - parameters.divergence_margin))
