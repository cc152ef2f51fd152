"""The co-expression tests, against least-squares residuals and on null data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from scdecneo._comberons.coexpression import Coexpression, Strata, compute_held_out_pvalue, compute_set_correlations
from scdecneo._comberons.parameters import ComberonThresholds

THRESHOLDS = ComberonThresholds()
rngs = st.integers(0, 10_000).map(np.random.default_rng)


def build_strata(values, depth, n_strata):
    n_cells = len(values)
    return Strata(
        values=sparse.csr_array(values),
        depth=depth,
        stratum=np.arange(n_cells) % n_strata,
        min_fraction=0.05,
        covariates=np.zeros((n_cells, 0)),
        min_detected_cells=THRESHOLDS.min_detected_cells,
    )


def simulate_null_strata(rng):
    """Return two strata of 45 cells with 8 independent genes."""
    depth = rng.lognormal(size=(90, 2))
    return build_strata(rng.random((90, 8)), depth, n_strata=2)


@given(rng=rngs)
def test_coexpression_equals_the_correlation_of_regression_residuals(rng):
    strata = simulate_null_strata(rng)
    gene_mask = np.arange(8) < 5
    expected_by_stratum = []
    for stratum in range(2):
        cell_mask = strata.stratum == stratum
        design = np.column_stack([np.ones(45), np.log(strata.depth[cell_mask])])
        values = strata.values[cell_mask].toarray()
        residuals = values - design @ np.linalg.lstsq(design, values)[0]
        expected_by_stratum.append(np.corrcoef(residuals[:, gene_mask].T)[np.triu_indices(5, 1)].mean())
    result = Coexpression.from_strata(strata).test_gene_set(gene_mask, THRESHOLDS)
    assert result.mean_correlation == pytest.approx(np.mean(expected_by_stratum), abs=1e-6)
    np.testing.assert_allclose(compute_set_correlations(strata, gene_mask[None])[:, 0], expected_by_stratum, atol=1e-9)


def test_null_z_is_standard_and_the_held_out_test_is_conservative():
    rng = np.random.default_rng(0)
    gene_mask = np.ones(8, dtype=bool)
    z_scores = []
    pvalues = []
    for _ in range(400):
        strata = simulate_null_strata(rng)
        z_scores.append(Coexpression.from_strata(strata).test_gene_set(gene_mask, THRESHOLDS).z)
        pvalues.append(compute_held_out_pvalue(strata, strata.stratum, np.tile(gene_mask, (2, 1)), THRESHOLDS))
    assert abs(np.mean(z_scores)) < 0.15
    assert 0.88 < np.std(z_scores) < 1.12
    assert np.mean(np.array(pvalues) < 0.05) <= 0.05


def test_z_of_genes_independent_of_a_correlated_set_is_standard():
    rng = np.random.default_rng(0)
    gene_mask = np.arange(420) < 20
    values = rng.normal(size=(300, 420))
    values[:, gene_mask] += rng.normal(size=(300, 1))
    strata = build_strata(values, rng.lognormal(size=(300, 2)), n_strata=3)
    _, z_scores = Coexpression.from_strata(strata).correlate_with_sum(gene_mask)
    assert 0.85 < z_scores[~gene_mask].std() < 1.1
    assert z_scores[gene_mask].min() > 5
