"""Decide which cell types each multiplet contains.

Backward elimination orders a multiplet's types (see `type_mixture`). For the type t at each step s after the first, a
logistic regression gives the log odds that it is present::

    logit P = b0 + b1 sqrt(fraction) + b2 log(1 + gain) + b3 log(gain / depth) + b_t + b_s + shift_s

where gain is the log-likelihood that the type adds. The call is the first k types, with the k that maximizes the
cumulative log odds. The coefficients are fitted to sums of singlets, whose types are known, so no threshold is fixed.
The shifts adapt them to the number of types in the real multiplets, by the EM algorithm for prior probability shift
(Saerens, Latinne and Decaestecker 2002, Neural Computation).
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

from ..._parallel.threads import call_with_serial_blas
from ..._stats.counts import compute_depths, estimate_reads_per_molecule, select_evenly_spaced
from .elimination import EliminationPath
from .parameters import DEFAULT_DECONVOLUTION_PARAMETERS, DeconvolutionParameters
from .reference import Reference
from .type_mixture import TypeMixture

_MAX_SOLVER_ITERATIONS = 1000
_PRIOR_SHIFT_ITERATIONS = 30
# Training frequencies are clipped to this range, so that their logits are finite.
_FREQUENCY_BOUNDS = (0.01, 0.99)
# The classifier has an L2 penalty, so the scale of a feature matters.
_FRACTION_FEATURE_SCALE = 5
_GAIN_PER_MOLECULE_OFFSET = 1e-4


class Composition(NamedTuple):
    """The cell types in each row."""

    # Rows x types: the fractions of the molecules, which are 0 for absent types.
    fractions: np.ndarray
    # Rows x 2: the two most likely types, whether or not the second is called.
    top_pair: np.ndarray
    # The first type's fraction of the molecules in the model of `top_pair`.
    top_pair_fraction: np.ndarray
    # The log-likelihood per molecule that the second type adds.
    evidence: np.ndarray

    @property
    def type_mask(self) -> np.ndarray:
        """The mask of the called types, as rows x types."""
        return self.fractions > 0


class MultipletDeconvolver:
    """A classifier of the types in multiplets, trained on `singlets` and adapted to `multiplets`.

    `singlet_types` are 0, 1, .... Unexplained types get the indices after those.
    """

    def __init__(
        self,
        singlets: csr_array,
        singlet_types: np.ndarray,
        multiplets: csr_array,
        rng: np.random.Generator,
        n_jobs: int | None,
        parameters: DeconvolutionParameters = DEFAULT_DECONVOLUTION_PARAMETERS,
    ) -> None:
        self._parameters = parameters
        # Reads per molecule, which is 1 for UMI counts.
        self.amplification = np.float32(estimate_reads_per_molecule(singlets))
        training_multiplets = multiplets[select_evenly_spaced(multiplets.shape[0], parameters.max_training_multiplets)]
        self.reference = call_with_serial_blas(
            lambda: Reference.fit(
                singlets / self.amplification,
                singlet_types,
                training_multiplets / self.amplification,
                n_jobs,
                parameters,
            )
        )
        self._mixture = TypeMixture(self.reference, singlets, singlet_types, self.amplification, n_jobs, parameters)

        singlet_indices = _draw_training_sums(singlet_types, rng, parameters)
        path = self._mixture.fit_sums(singlet_indices)
        true_types = np.where(singlet_indices >= 0, singlet_types[singlet_indices], -1)
        is_present = (path.types[:, 1:, None] == true_types[:, None, :]).any(axis=2)
        features = self._build_features(path).reshape(is_present.size, -1)
        classifier = LogisticRegression(max_iter=_MAX_SOLVER_ITERATIONS)
        call_with_serial_blas(lambda: classifier.fit(features, is_present.ravel()))
        self._coefficients = classifier.coef_[0]

        intercept = classifier.intercept_[0]
        real_features = self._build_features(self._mixture.fit_multiplets(training_multiplets))
        unshifted_log_odds = real_features @ self._coefficients + intercept
        self._step_intercepts = intercept + _fit_prior_shifts(unshifted_log_odds, is_present.mean(axis=0), parameters)

    def classify_multiplets(self, multiplets: csr_array, partner_count: int = 0) -> Composition:
        """Call the types in real `multiplets`. The first `partner_count` types are favored by `partner_log_odds`."""
        composition = self._select_types(self._mixture.fit_multiplets(multiplets), partner_count)
        self._add_unexplained_fragments(composition.fractions, multiplets)
        return composition

    def classify_sums(self, singlet_indices: np.ndarray) -> Composition:
        """Call the types in sums of held-out singlets, one per row of `singlet_indices`, which is padded with -1."""
        return self._select_types(self._mixture.fit_sums(singlet_indices))

    def _add_unexplained_fragments(self, fractions: np.ndarray, multiplets: csr_array) -> None:
        """Add to `fractions`, in place, each unexplained type whose markers exceed its detection threshold.

        A fragment of such a cell has too few molecules for the classifier, but its markers are specific.
        """
        unexplained_profiles = [novel for novel in self.reference.novel_profiles if not novel.is_response]
        for cell_type, novel in enumerate(unexplained_profiles, start=self._mixture.known_type_count):
            marker_fractions = compute_depths(multiplets[:, novel.markers]) / np.maximum(compute_depths(multiplets), 1)
            has_fragment = (marker_fractions > novel.detection_threshold) & (fractions[:, cell_type] == 0)
            fractions[has_fragment, cell_type] = marker_fractions[has_fragment] / novel.profile[novel.markers].sum()
            fractions[has_fragment] /= fractions[has_fragment].sum(axis=1, keepdims=True)

    def _build_features(self, path: EliminationPath) -> np.ndarray:
        """Return rows x steps x features of the type that each step adds."""
        gains = path.log_likelihood_gains
        row_count, step_count = gains.shape
        steps = np.arange(1, step_count + 1)
        gain_per_molecule = gains / np.maximum(path.depths, 1)[:, None]
        # The indicators of an unexplained type are all 0.
        type_indicators = np.eye(self._mixture.type_count, self._mixture.known_type_count)[path.types[:, 1:]]
        step_indicators = np.broadcast_to(np.eye(step_count), (row_count, step_count, step_count))
        return np.dstack(
            [
                _FRACTION_FEATURE_SCALE * np.sqrt(path.fractions[:, steps, steps]),
                np.log1p(gains),
                np.log(gain_per_molecule + _GAIN_PER_MOLECULE_OFFSET),
                type_indicators,
                step_indicators,
            ]
        )

    def _select_types(self, path: EliminationPath, partner_count: int = 0) -> Composition:
        """Select the model on each row's path with the highest cumulative log odds."""
        row_count = len(path.types)
        log_odds = self._build_features(path) @ self._coefficients + self._step_intercepts
        if partner_count > 0:
            prior_log_odds = self._parameters.partner_log_odds
            log_odds += np.where(path.types[:, 1:] < partner_count, prior_log_odds, -prior_log_odds)
        best_model = np.cumsum(np.pad(log_odds, ((0, 0), (1, 0))), axis=1).argmax(axis=1)

        molecule_fractions = path.fractions / self._mixture.weight_per_molecule[path.types][:, None]
        molecule_fractions /= molecule_fractions.sum(axis=2, keepdims=True)
        best_fractions = np.where(path.depths[:, None] > 0, molecule_fractions[np.arange(row_count), best_model], 0)
        fractions = np.zeros((row_count, self._mixture.type_count))
        np.put_along_axis(fractions, path.types, best_fractions, axis=1)
        return Composition(
            fractions=fractions,
            top_pair=path.types[:, :2],
            top_pair_fraction=molecule_fractions[:, 1, 0],
            evidence=path.log_likelihood_gains[:, 0] / np.maximum(path.depths, 1),
        )


def _draw_training_sums(
    singlet_types: np.ndarray, rng: np.random.Generator, parameters: DeconvolutionParameters
) -> np.ndarray:
    """Draw rows of 2 to `max_cells_per_multiplet` singlet indices, padded with -1."""
    max_cells = parameters.max_cells_per_multiplet
    weights = np.bincount(singlet_types)[singlet_types] ** parameters.sampling_exponent
    indices = rng.choice(len(singlet_types), (parameters.training_sum_count, max_cells), p=weights / weights.sum())
    cell_counts = rng.integers(2, max_cells + 1, (len(indices), 1))
    return np.where(np.arange(max_cells) < cell_counts, indices, -1)


def _fit_prior_shifts(
    log_odds: np.ndarray, training_frequencies: np.ndarray, parameters: DeconvolutionParameters
) -> np.ndarray:
    """Return each step's log odds ratio between its frequency in the real multiplets and in the training sums."""
    training_frequencies = np.clip(training_frequencies, *_FREQUENCY_BOUNDS)
    prior_count = parameters.prior_multiplet_count
    shifts = np.zeros(len(training_frequencies))
    for _ in range(_PRIOR_SHIFT_ITERATIONS):
        expected_counts = special.expit(log_odds + shifts).sum(axis=0) + prior_count * training_frequencies
        shifts = special.logit(expected_counts / (len(log_odds) + prior_count)) - special.logit(training_frequencies)
        shifts = np.clip(shifts, -parameters.max_prior_shift, parameters.max_prior_shift)
    # A multiplet has at least two cells, so a second type that is rarely detected is weak rather than absent.
    shifts[0] = max(shifts[0], 0)
    return shifts
