"""The methods that `tl.evaluate_doublets` compares, behind one interface.

The baselines are those of Liao et al. (2024, Genomics & Informatics): one classifier per partner, with the singlets as
classes and a doublet's counts per million x as features::

    logistic:       P(i | x) = softmax_i(w_i . x + b_i)
    naive_bayes:    P(i | x) ∝ P(i) * prod_g theta_ig ** x_g
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB

from ..._parallel.threads import map_in_threads
from ..._stats.counts import MAX_MODEL_GENES, compute_depths, select_detected_genes
from ..._stats.sums import scale_rows
from ..profiles import Profiles
from .batches import Fold
from .matching import fit_singlet_mixture
from .network_interface import NetworkTrainer
from .scores import Scorer

# Takes the training doublets, their doublets x partners singlet indices, and the test fold that they exclude.
type Learner = Callable[[csr_array, np.ndarray, Fold], Scorer]

BASELINE_CLASSIFIERS = {"logistic": LogisticRegression, "naive_bayes": MultinomialNB}
# Avoids a division by zero for a doublet with no counts in the classifier's genes.
_MIN_DEPTH = 1e-6


def create_network_learner(
    trainer: NetworkTrainer, reference: Sequence[csr_array], profiles: Sequence[Profiles], seed: int
) -> Learner:
    """Return a learner that trains a network per fold. The network generates its training doublets itself."""

    def fit_scorer(_doublets: csr_array, _singlet_indices: np.ndarray, test_fold: Fold) -> Scorer:
        rng = np.random.default_rng([seed, test_fold.index])
        return trainer.train_network(reference, profiles, rng, test_fold).score_doublets

    return fit_scorer


def create_likelihood_learner(profiles: Sequence[Profiles]) -> Learner:
    """Return a learner for the likelihood method, which uses no training doublets."""

    def score_doublets(doublets: csr_array) -> list[np.ndarray]:
        return fit_singlet_mixture(doublets, profiles).scores

    return lambda *_: score_doublets


def create_baseline_learner(method: str, reference: Sequence[csr_array], n_jobs: int | None) -> Learner:
    """Return a learner for one of `BASELINE_CLASSIFIERS`, with scikit-learn's default settings."""
    classifier_type = BASELINE_CLASSIFIERS[method]
    gene_indices = select_detected_genes(reference, MAX_MODEL_GENES)
    basis = None
    if method == "logistic" and sum(singlets.shape[0] for singlets in reference) < len(gene_indices):
        # Mixes lie in the span of the singlets, so the same regression can be run in that smaller space.
        basis = np.linalg.qr(vstack(reference, format="csr")[:, gene_indices].T.toarray()).Q

    def compute_features(doublets: csr_array) -> Any:
        counts = doublets[:, gene_indices]
        counts_per_million = scale_rows(counts, 1e6 / np.maximum(compute_depths(counts), _MIN_DEPTH))
        return counts_per_million if basis is None else counts_per_million @ basis

    def fit_scorer(training_doublets: csr_array, singlet_indices: np.ndarray, _test_fold: Fold) -> Scorer:
        training_features = compute_features(training_doublets)
        with warnings.catch_warnings():
            # The paper's baseline stops at the default 100 iterations too, and has as many classes as singlets.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            classifiers = map_in_threads(
                lambda labels: classifier_type().fit(training_features, labels), singlet_indices.T, n_jobs
            )

        def score_doublets(doublets: csr_array) -> list[np.ndarray]:
            features = compute_features(doublets)
            scores = []
            for singlets, classifier in zip(reference, classifiers, strict=True):
                # A singlet that is in no training doublet keeps a score of 0.
                partner_scores = np.zeros((doublets.shape[0], singlets.shape[0]))
                partner_scores[:, classifier.classes_] = classifier.predict_proba(features)
                scores.append(partner_scores)
            return scores

        return score_doublets

    return fit_scorer
