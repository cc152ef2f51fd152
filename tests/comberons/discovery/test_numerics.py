"""The numerics of discovery on arrays. Each fast kernel is compared with a slow, obvious version."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from scdecneo._comberons.discovery import correlation, products, replication, residuals, search, selection
from scdecneo._comberons.discovery.artifacts import Artifact, ArtifactKind, format_artifact
from scdecneo._comberons.discovery.folds import assign_folds, list_splits
from scdecneo._comberons.discovery.gene_selection import select_genes, sum_genes
from scdecneo._comberons.discovery.inputs import CellTable, Genes
from scdecneo._comberons.discovery.parameters import DiscoveryParameters
from scdecneo._comberons.discovery.shared_variation import MoleculeCounts, compute_set_coexpression
from scdecneo._comberons.discovery.signatures import match_signatures

PARAMETERS = DiscoveryParameters()
CELL_COUNT = 900
GENE_COUNT = 200
MODULE = np.arange(10, 20)
GENE_NAMES = np.array([f"gene{index}" for index in range(GENE_COUNT)], dtype=object)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def counts(rng):
    rates = rng.lognormal(0, 0.6, GENE_COUNT) * rng.lognormal(0, 0.3, (CELL_COUNT, 1))
    rates[:, MODULE] *= rng.lognormal(0, 0.6, (CELL_COUNT, 1))
    return rng.poisson(rates * rng.gamma(5, 1 / 5, rates.shape)).astype(np.float32)


def build_cell_table(counts, rows, covariates):
    return CellTable(
        row=rows,
        sample=rows % 2,
        fold=np.zeros(len(rows), dtype=int),
        step=np.ones(len(rows)),
        size=counts[rows].sum(axis=1, dtype=float),
        detected_genes=np.count_nonzero(counts[rows], axis=1),
        covariates=covariates,
        labels=np.zeros((len(rows), 0), dtype=int),
        contacts=sparse.csr_array((len(rows), 0)),
    )


def test_sums_over_chunks_and_partitions_equal_a_dense_regression(counts, rng):
    rows = np.flatnonzero(rng.random(CELL_COUNT) < 0.8)
    cells = build_cell_table(counts, rows, rng.normal(size=(len(rows), 2)))
    chunks = [sparse.csc_array(chunk) for chunk in np.split(np.log1p(counts), [100, 450, 700])]
    partitions = list(zip((chunks[:2], chunks[2:]), cells.split_by_rows([450, 450]), strict=True))
    sums = sum_genes(*partitions[0], 2, 1.0)
    sums += sum_genes(*partitions[1], 2, 1.0)
    np.testing.assert_allclose(sums.counts[:, 1], counts[rows[rows % 2 == 1]].sum(axis=0), rtol=1e-5)
    np.testing.assert_array_equal(sums.moments[:, 0], np.count_nonzero(counts[rows], axis=0))

    genes = Genes(GENE_NAMES, match_signatures(GENE_NAMES), np.arange(50), np.arange(GENE_COUNT))
    modeled = select_genes(sums, cells, genes, replace(PARAMETERS, background_gene_count=70))
    assert (modeled.interest_count, len(set(modeled.columns))) == (50, 120)
    request = products.ProductRequest(modeled, [], np.zeros((120, 0)), 1.0, PARAMETERS)
    summed = products.sum_products(*partitions[0], request)
    summed += products.sum_products(*partitions[1], request)

    weights = residuals.compute_cell_weights(cells.size, modeled.median_size)[:, None]
    modeled_counts = sparse.csr_array(counts[rows][:, modeled.columns])
    values = residuals.compute_residuals(modeled_counts, cells.size, cells.sample, modeled, PARAMETERS) * weights
    depth_terms = products.build_depth_terms(cells.size, cells.detected_genes, modeled.sample_sizes[cells.sample])
    terms = np.hstack([cells.covariates, depth_terms]) * weights
    design = np.hstack([np.where(cells.sample[:, None] == sample, terms, 0) for sample in range(2)])
    expected = values - design @ np.linalg.lstsq(design, values)[0]
    np.testing.assert_allclose(
        products.project_nuisance(summed, 1, PARAMETERS).grams[0], expected.T @ expected, atol=0.02
    )


def test_correlation_kernels_equal_numpy(rng):
    values = rng.normal(size=(2, 80, 12)) + rng.normal(size=(2, 80, 1))
    values -= values.mean(axis=(0, 1))
    grams = (values.mT @ values).astype(np.float32)
    stacked = values.reshape(-1, 12)
    standardized = stacked / stacked.std(axis=0)
    expected = np.corrcoef(stacked.T)
    plain = correlation.compute_correlations(grams, np.arange(2), np.zeros(12, np.float32))
    np.testing.assert_allclose(plain, expected, atol=1e-5)
    tail = 9 * expected[0, 1]
    skewed = correlation.compute_correlations(grams, np.arange(2), np.full(12, 3, np.float32))
    assert skewed[0, 1] == pytest.approx(np.sqrt(2 * ((1 + tail) * np.log1p(tail) - tail)) / 9, rel=1e-4)

    weights = np.where(np.arange(12) < 6, rng.uniform(0.5, 2, 12), 0).astype(np.float32)
    score = standardized @ weights
    expected = [
        np.corrcoef(gene, score - weight * gene)[0, 1] for gene, weight in zip(standardized.T, weights, strict=True)
    ]
    np.testing.assert_allclose(correlation.correlate_with_score(plain, weights), expected, atol=1e-4)

    remainder = (stacked - np.outer(score, score @ stacked) / (score @ score)).reshape(values.shape)
    correlation.regress_out_scores(grams, weights[None])
    np.testing.assert_allclose(grams, remainder.mT @ remainder, atol=1e-2)


def test_refinement_converges_from_two_genes_to_their_module():
    loadings = np.where(np.isin(np.arange(40), MODULE), 0.5, 0)
    correlations = (np.outer(loadings, loadings) + np.diag(1 - loadings**2)).astype(np.float32)
    start = (np.isin(np.arange(40), [10, 11, 30]) / np.sqrt(3)).astype(np.float32)
    weights = search.refine_weights(correlations, start, 500.0, np.zeros(40, np.float32), 0.4, 30)
    np.testing.assert_array_equal(np.flatnonzero(weights), MODULE)


def test_coexpression_does_not_change_with_depth_and_excludes_covariates(counts, rng):
    gene_sets = np.array([np.isin(np.arange(GENE_COUNT), genes) for genes in (MODULE, np.arange(50, 70))])
    covariates = rng.integers(2, size=(CELL_COUNT, 1))
    counts[:, 50:70] = rng.binomial(counts[:, 50:70].astype(int), 0.3 + 0.7 * covariates)
    for fraction in (1, 0.3):
        thinned = rng.binomial(counts.astype(int), fraction).astype(np.float32)
        steps = np.ones(CELL_COUNT)
        samples = np.zeros(CELL_COUNT, dtype=int)
        molecules = MoleculeCounts(
            sparse.csr_array(np.log1p(thinned)), steps, thinned.sum(axis=1), samples, covariates, 1
        )
        # A log-normal factor has t = exp(sigma^2) - 1. Its own share of the cell size lowers the estimate slightly.
        np.testing.assert_allclose(compute_set_coexpression(molecules, gene_sets)[0], [1 - np.exp(-0.36), 0], atol=0.06)


def test_folds_hold_whole_donors_and_splits_are_partitions():
    donor = np.repeat(np.arange(7), [50, 5, 30, 20, 20, 10, 5])
    name_hash = np.arange(len(donor), dtype=np.uint64)
    folds = assign_folds(donor, name_hash, PARAMETERS)
    assert folds.unit == "donors"
    assert all(np.ptp(folds.cell_fold[donor == code]) == 0 for code in range(7))
    assert assign_folds(donor % 3, name_hash, PARAMETERS).unit == "cells"
    splits = list_splits(folds.fold_count)
    assert len(splits) == 10
    assert (np.sort(splits.reshape(10, 6)) == np.arange(6)).all()


def test_replication_is_that_of_the_weaker_half_and_the_core_is_at_least_half():
    ranks = np.array([[[0, 1, 2, 3, 4, 5], [0, 1, 2, 30, 40, 50]]])
    assert replication.compute_replication(ranks) == pytest.approx(3 / 7)
    assert replication.select_core_size(ranks, PARAMETERS) == 5
    ranks[0, 1, 1:] = 30
    assert replication.select_core_size(ranks, PARAMETERS) == 6


def test_a_part_names_its_parent():
    whole = selection.Candidate(None, np.arange(30) < 20, None)
    assert selection.find_parent(np.arange(30) < 4, {3: whole}) == 3
    assert selection.find_parent(np.arange(30) >= 18, {3: whole}) == -1
    assert selection.find_parent(whole.members, {3: whole}) == -1


@pytest.mark.parametrize("count", [0, 1, 7, 30, 40])
def test_ranking_equals_a_sort(rng, count):
    values = rng.normal(size=30)
    np.testing.assert_array_equal(search.rank_largest(values, count), np.argsort(-values)[:count])


def test_qvalue_is_positive_and_at_most_one():
    assert 0 < search.compute_qvalue(1e6) < search.compute_qvalue(5) < search.compute_qvalue(-np.inf) == 1


def test_signatures_match_patterns_in_any_case():
    signatures = match_signatures(np.array(["mt.Nd1", "RPL13A", "RPS6KA1", "C1orf56"], dtype=object))
    assert signatures.damage["mitochondrial RNA"].tolist() == [True, False, False, False]
    assert signatures.damage["nuclear RNA"].tolist() == [False, False, False, True]
    assert signatures.housekeeping_mask.tolist() == [False, True, False, False]


def test_each_artifact_text_names_its_source():
    assert all("pericyte" in format_artifact(Artifact(kind, "pericyte")) for kind in ArtifactKind)


def test_invalid_parameters_name_the_field():
    with pytest.raises(ValueError, match="resolutions"):
        replace(PARAMETERS, resolutions=(1.5,))
