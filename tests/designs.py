"""Contrasts with a given number of paired and unpaired donors."""

import numpy as np

from scdecneo._stats.contrasts import Contrast

# Paired donors, and donors in the first or the second condition only.
DONOR_COUNTS = [(3, 0, 0), (8, 0, 0), (0, 3, 3), (0, 8, 8), (3, 0, 5), (2, 4, 4), (7, 0, 1), (10, 0, 13)]


def make_contrast(paired_count, first_count, second_count, covariates=None):
    """Return a contrast with one sample per unit."""
    pairs = np.arange(paired_count)
    donors = np.r_[pairs, pairs, paired_count + np.arange(first_count + second_count)]
    is_second = np.repeat([False, True, False, True], [paired_count, paired_count, first_count, second_count])
    covariates = np.zeros((len(donors), 0)) if covariates is None else covariates
    return Contrast(("a", "b"), np.eye(len(donors)), is_second, donors, covariates)
