"""The table of observed and expected expression of one pair of cell types, in doublets or on slides."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

# Expression is reported as counts per this many.
TARGET_SUM = 1e4


@dataclass(frozen=True, kw_only=True)
class ObservedExpected:
    """Weighted counts in the cells that are in contact, and their expectation if contact has no effect."""

    # Each gene's column in the matrix.
    gene_indices: np.ndarray
    # Samples x genes.
    sample_observed: np.ndarray
    sample_expected: np.ndarray
    # Per gene, summed over the samples.
    observed: np.ndarray
    expected: np.ndarray
    # The weighted count that corresponds to `TARGET_SUM`.
    total_count: float
    # The weighted count of one molecule: one value per sample, or one for all.
    molecule_weights: np.ndarray

    @property
    def log2fc(self) -> np.ndarray:
        """Each gene's log2 fold change over all samples, with a pseudocount of half a molecule."""
        pseudocount = 0.5 * self.molecule_weights.mean()
        return np.log2((self.observed + pseudocount) / (self.expected + pseudocount))

    def compute_sample_log2fc(self, pseudocount_fraction: float) -> np.ndarray:
        """Return samples x genes log2 fold changes.

        The pseudocount is half a molecule plus `pseudocount_fraction` of the expected count.
        """
        pseudocount = pseudocount_fraction * self.sample_expected + 0.5 * self.molecule_weights[:, None]
        return np.log2((self.sample_observed + pseudocount) / (self.sample_expected + pseudocount))

    def normalize_counts(self, counts: np.ndarray) -> np.ndarray:
        """Convert weighted `counts` to counts per `TARGET_SUM`."""
        return TARGET_SUM * counts / self.total_count

    def build_table(self, pvalue: np.ndarray, components: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """Return one row per gene. `components` are the columns that describe the parts of ``expected``."""
        is_agreeing = np.sign(self.sample_observed - self.sample_expected) == np.sign(self.observed - self.expected)
        columns = {
            "log2fc": self.log2fc,
            "pvalue": pvalue,
            "observed": self.normalize_counts(self.observed),
            "expected": self.normalize_counts(self.expected),
            **components,
            "samples_agreeing": is_agreeing.sum(axis=0),
        }
        return pd.DataFrame(columns, index=self.gene_indices)
