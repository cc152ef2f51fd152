"""The search against brute force, and the depth, interval and contamination models against known answers."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from scdecneo._io.matrix import resolve_matrix
from scdecneo._io.partitions import make_constant_partition
from scdecneo._targets import search
from scdecneo._targets.contamination import estimate_contamination
from scdecneo._targets.depth import DepthPlan, extrapolate_share, plan_thinning
from scdecneo._targets.detection import Tracks, count_cells, pack_detection
from scdecneo._targets.estimates import compute_interval
from scdecneo._targets.parameters import DEFAULT_THRESHOLDS
from scdecneo._targets.populations import split_cells


def create_matrix(counts):
    adata = AnnData(sparse.csr_array(counts.astype(np.float32)))
    return resolve_matrix(adata, make_constant_partition(len(counts)), layer=None, use_raw=None, counts=False)


def compute_shares_by_brute_force(detection, genes, gate):
    """Unpack the bits, and average each track's cells with their weights."""
    is_detected = np.unpackbits(detection.bits[list(genes)].view(np.uint8), axis=1, bitorder="little")
    passes = is_detected.all(axis=0) if gate == "and" else is_detected.any(axis=0)
    table = detection.tracks.table
    cell_weights = np.repeat(table["cell_weight"], 64 * detection.word_counts)
    shares = np.bincount(np.repeat(table["track"], 64 * detection.word_counts), passes * cell_weights)
    max_gains = detection.tracks.target_fractions ** -(len(genes) if gate == "and" else 1)
    return extrapolate_share(shares[:3], shares[0], shares[detection.tracks.reference_tracks], max_gains)


@given(
    seed=st.integers(0, 1000),
    size=st.sampled_from([2, 3]),
    gate=st.sampled_from(["and", "or"]),
    row_count=st.sampled_from([2, 5, 25]),
    pool_size=st.sampled_from([1, 7, 4000]),
)
def test_search_equals_brute_force(seed, size, gate, row_count, pool_size):
    rng = np.random.default_rng(seed)
    gene_count = 11
    populations = rng.integers(3, size=600)
    counts = rng.poisson(rng.lognormal(-0.7, 1.2, (3, gene_count))[populations])
    thresholds = replace(DEFAULT_THRESHOLDS, row_count=row_count)
    strata = split_cells(populations, rng.integers(rng.integers(1, 8), size=600), thresholds, rng)
    tracks = Tracks.from_plan(strata, DepthPlan(np.array([1, 0.7, 1]), np.array([1, 1, 0.3])))
    detection = pack_detection(create_matrix(counts), np.arange(gene_count), strata, tracks.select_half(False), rng)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_POOL_SIZE", pool_size)
        rows = search.search_combinations(detection, size, gate, thresholds, n_jobs=2)

    genes = [
        gene
        for gene in range(gene_count)
        if compute_shares_by_brute_force(detection, [gene], gate)[1:].min() < thresholds.ubiquitous_share
    ]
    margins = {}
    for combination in combinations(genes, size):
        shares = compute_shares_by_brute_force(detection, combination, gate)
        if shares[0] >= thresholds.min_coverage:
            margins[frozenset(combination)] = shares[0] - shares[1:].max()
    max_rows_per_gene = np.ceil(row_count * size / len(genes))
    row_counts = Counter()
    for row in map(frozenset, rows.tolist()):
        assert margins[row] == pytest.approx(max(margins.values()), abs=1e-5)
        row_counts.update(row)
        margins = {
            other: margin
            for other, margin in margins.items()
            if len(other & row) < 2 and all(row_counts[gene] < max_rows_per_gene for gene in other)
        }
    assert len(rows) == row_count or not margins


@pytest.mark.parametrize("gate", ["and", "or"])
def test_bits_and_counts_follow_binomial_thinning(gate):
    rng = np.random.default_rng(0)
    populations = np.arange(8000) % 2
    counts = rng.poisson(1.0, (8000, 30))
    strata = split_cells(populations, rng.integers(6, size=8000), DEFAULT_THRESHOLDS, rng)
    tracks = Tracks.from_plan(strata, DepthPlan(np.array([1, 0.5]), np.array([1, 0.25])))
    matrix = create_matrix(counts)
    cell_counts = count_cells(matrix, [np.array([3, 7])], gate, strata, tracks)[0]
    totals = np.bincount(tracks.table["track"], tracks.table["n_cells"])
    detection = 1 - np.exp(-np.array([1, 0.5, 0.25]))
    expected = detection**2 if gate == "and" else 1 - (1 - detection) ** 2
    np.testing.assert_allclose(np.bincount(tracks.table["track"], cell_counts) / totals, expected, atol=0.02)

    packed = pack_detection(matrix, np.arange(30), strata, tracks, rng)
    word_tracks = np.repeat(tracks.table["track"], packed.word_counts)
    bit_counts = np.bincount(word_tracks, np.bitwise_count(packed.bits).mean(axis=0))
    np.testing.assert_allclose(bit_counts / totals, detection, atol=0.01)


def test_depth_is_matched_in_both_directions():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-1, 1, 100_000)
    histograms = np.array([np.bincount(rng.poisson(rates * scale), minlength=512) for scale in (1, 2, 0.26)])
    plan = plan_thinning(histograms, DEFAULT_THRESHOLDS)
    np.testing.assert_allclose(plan.target_fractions, [1, 1, 0.25])
    np.testing.assert_allclose(plan.fractions, [1, 0.5, 0.25 / 0.26], rtol=0.02)


def test_extrapolation_is_exact_for_poisson_counts():
    share = extrapolate_share(1 - np.exp(-0.1), 1 - np.exp(-2), 1 - np.exp(-0.5), 4)
    assert share == pytest.approx(1 - np.exp(-0.4), rel=1e-4)


@pytest.mark.parametrize(("donor_count", "spread"), [(1, 0), (2, 0.5), (6, 0), (6, 0.8)])
def test_interval_covers_the_mean_of_the_donors(donor_count, spread):
    rng = np.random.default_rng(0)
    probabilities = 1 / (1 + np.exp(rng.normal(0, spread, (donor_count, 4000))))
    shares = rng.binomial(40, probabilities) / 40
    low, high = compute_interval(shares, np.full(donor_count, 1 / donor_count), np.full(donor_count, 40), 0.95)
    assert 0.93 < ((low <= 0.5) & (high >= 0.5)).mean() < 0.999


def test_contamination_is_traced_to_its_source():
    rng = np.random.default_rng(0)
    profiles = np.tile(rng.lognormal(0, 1, 600), (3, 1))
    gene_types = np.arange(600) // 100
    for cell_type in range(3):
        profiles[cell_type, (gene_types < 3) & (gene_types != cell_type)] = 0
    fractions, sources = estimate_contamination([0.9, 0.07, 0.03] @ profiles, profiles[1:], DEFAULT_THRESHOLDS)
    np.testing.assert_allclose(fractions, np.array([0, 1, 1, 0.1, 0.1, 0.1])[gene_types], atol=1e-6)
    np.testing.assert_array_equal(sources[100:300], gene_types[100:300] - 1)
    assert not estimate_contamination(profiles[0], profiles[:1], DEFAULT_THRESHOLDS).foreign_fractions.any()


def test_a_type_of_one_donor_is_in_both_halves():
    cells = pd.DataFrame({"population": [0] * 120 + [1] * 10, "donor": [*np.arange(120) % 6, *[2] * 10]})
    strata = split_cells(*cells.to_numpy().T, DEFAULT_THRESHOLDS, np.random.default_rng(0))
    sizes = strata.table.groupby(["population", "is_held_out"])["n_cells"].sum()
    assert sizes.tolist() == [60, 60, 5, 5]
    assert strata.table.query("population == 0")["donor"].is_unique
