"""Weight each partner's singlets so that their states are distributed like those of the cells in the doublets.

The model is exponential tilting. Singlet j with state x_j has prior probability p_j = softmax(x_j @ tilt) of being in
a doublet. With s_ij the score of singlet j for doublet i, the tilt maximizes

    sum_i log(sum_j s_ij p_j) - ridge * |tilt|^2 / 2

Counting the matches instead would underestimate the tilt, since each match is shrunk toward the mean singlet by its
uncertainty.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from ..._stats.counts import select_evenly_spaced
from ..decomposition.matching import fit_singlet_mixture
from ..profiles import Profiles
from .differential_expression import SampleCounts
from .parameters import DoubletGeneThresholds

# The size of the subsample to which the tilt is fitted: doublets in all, and singlets per sample and partner.
_MAX_DOUBLETS = 1500
_MAX_SINGLETS = 1000
_MIN_LIKELIHOOD = 1e-300


def add_singlet_weights(
    samples: Sequence[SampleCounts], profiles: Sequence[Profiles], thresholds: DoubletGeneThresholds
) -> list[SampleCounts]:
    """Return `samples` with `singlet_weights`. Each partner's `profiles` hold the samples' singlets, in order."""
    sample_coordinates = _split_coordinates(samples, profiles)
    doublet_fraction = _MAX_DOUBLETS / sum(sample.doublets.shape[0] for sample in samples)
    # By sample, then by partner.
    scores = []
    states = []
    for sample, coordinates in zip(samples, sample_coordinates, strict=True):
        subsampled_profiles = []
        for profile, partner_coordinates in zip(profiles, coordinates, strict=True):
            singlet_rows = select_evenly_spaced(len(partner_coordinates), _MAX_SINGLETS)
            subsampled_profiles.append(replace(profile, coordinates=partner_coordinates[singlet_rows]))
        doublet_count = sample.doublets.shape[0]
        doublet_rows = select_evenly_spaced(doublet_count, int(np.ceil(doublet_fraction * doublet_count)))
        scores.append(fit_singlet_mixture(sample.doublets[doublet_rows], subsampled_profiles).scores)
        states.append([_get_states(profile.coordinates) for profile in subsampled_profiles])

    tilts = []
    for partner_index in range(len(profiles)):
        partner_scores = [sample_scores[partner_index] for sample_scores in scores]
        partner_states = [sample_states[partner_index] for sample_states in states]
        tilts.append(fit_tilt(partner_scores, partner_states, thresholds.tilt_ridge))

    weighted_samples = []
    for sample, coordinates in zip(samples, sample_coordinates, strict=True):
        singlet_weights = []
        for partner_coordinates, tilt in zip(coordinates, tilts, strict=True):
            weights = len(partner_coordinates) * special.softmax(_get_states(partner_coordinates) @ tilt)
            singlet_weights.append(np.minimum(weights, thresholds.max_singlet_weight))
        weighted_samples.append(replace(sample, singlet_weights=singlet_weights))
    return weighted_samples


def fit_tilt(scores: Sequence[np.ndarray], states: Sequence[np.ndarray], ridge: float) -> np.ndarray:
    """Fit one partner's tilt to each sample's `scores` (doublets x singlets) and `states` (singlets x components)."""

    def compute_loss(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        loss = ridge * tilt @ tilt / 2
        gradient = ridge * tilt
        for sample_scores, sample_states in zip(scores, states, strict=True):
            prior = special.softmax(sample_states @ tilt)
            likelihood = sample_scores @ prior + _MIN_LIKELIHOOD
            loss -= np.log(likelihood).sum()
            gradient = gradient - ((1 / likelihood) @ sample_scores - len(sample_scores)) * prior @ sample_states
        return loss, gradient

    return np.asarray(optimize.minimize(compute_loss, np.zeros(states[0].shape[1]), jac=True, method="L-BFGS-B").x)


def _split_coordinates(samples: Sequence[SampleCounts], profiles: Sequence[Profiles]) -> list[tuple[np.ndarray, ...]]:
    """Return the singlets' coordinates by sample, then by partner."""
    by_partner = []
    for partner_index, profile in enumerate(profiles):
        stops = np.cumsum([sample.singlets[partner_index].shape[0] for sample in samples])
        by_partner.append(np.split(profile.coordinates, stops[:-1]))
    return list(zip(*by_partner, strict=True))


def _get_states(coordinates: np.ndarray) -> np.ndarray:
    """Return the columns of `Profiles.coordinates` that are components of cell state: all but the last."""
    return coordinates[:, :-1]
