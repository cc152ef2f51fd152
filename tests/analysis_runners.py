"""Five analyses behind one interface, for tests of input variants.

Every variant is compared with the baseline object as a resolved input (`assert_baseline_input`). One variant of each
read path also runs through all analyses (`assert_baseline_result`), which shows that they use that input.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import run_comberons, simulate_tissue, to_dense
from resolved_input import assert_same_input, resolve_input

import scdecneo as sd

_GENES = simulate_tissue().var_names
_LIGANDS = _GENES[120:220]
_PAIRS = pd.DataFrame({"ligand": _LIGANDS, "receptor": _GENES[:100]})


def add_half_column(adata):
    """Assign 3 of the 6 samples to each value of ``.obs["half"]``, which `compute_group_comparison` compares."""
    adata.obs["half"] = np.where(adata.obs["sample"].isin(["s0", "s1", "s2"]), "a", "b")
    return adata


def compute_comberons(adata, **options):
    return sd.get.comberons(run_comberons(adata, **options)).reset_index(drop=True)


def compute_group_comparison(adata, **options):
    sd.tl.compare_groups(adata, "half", n_bootstrap=4, **options)
    first_test = sd.get.compare_groups(adata, table="tests").iloc[0]
    return sd.get.compare_groups(adata).reset_index(drop=True).assign(pvalue=first_test["pvalue"])


def compute_communication_map(adata, group="endothelial", genes=None, **options):
    defaults = {"ligands": _LIGANDS, "receptors": genes, "pairs": _PAIRS, "n_bootstrap": 4, "n_permutations": 9}
    sd.tl.communication(adata, sender=group, receiver=group, **(defaults | options))
    return pd.DataFrame(sd.get.communication(adata, table="map").to_numpy())


def compute_split_validation(adata, n_jobs=None, rng=0, **options):
    sd.tl.split_validation(run_comberons(adata, n_bootstrap=4, **options), n_jobs=n_jobs, rng=rng)
    return sd.get.split_validation(adata).drop(columns="genes")


def compute_cell_scores(adata, **options):
    sd.tl.score_cells(run_comberons(adata, **options))
    return pd.DataFrame({"score": np.asarray(adata.obs["comberon_score"])})


ANALYSES = [
    compute_comberons,
    compute_group_comparison,
    compute_communication_map,
    compute_split_validation,
    compute_cell_scores,
]
parametrize_analyses = pytest.mark.parametrize("run_analysis", ANALYSES)


@cache
def compute_baseline_result(run_analysis):
    return run_analysis(add_half_column(simulate_tissue()))


@cache
def _resolve_baseline_input():
    return resolve_input(simulate_tissue())


def assert_baseline_result(run_analysis, adata, **options):
    expected = compute_baseline_result(run_analysis)
    pd.testing.assert_frame_equal(run_analysis(adata, **options), expected, check_dtype=False, rtol=1e-3, atol=1e-5)


def assert_baseline_input(data, **arguments):
    """Assert that `data` resolves as the baseline does, up to float32 rounding, and return the resolved input."""
    resolved = resolve_input(data, **arguments)
    assert_same_input(resolved, _resolve_baseline_input(), rtol=1e-5)
    return resolved


def _list_keys(adata):
    return set(adata.uns), set(adata.varm), list(adata.obs)


def assert_rejected(run_analysis, adata, message, **options):
    """Assert that the analysis raises an error that matches `message`, and stores nothing."""
    original_keys = _list_keys(adata)
    with pytest.raises((ValueError, KeyError, MemoryError), match=message):
        run_analysis(adata, **options)
    assert _list_keys(adata) == original_keys


def log_normalize(adata):
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def corrupt_matrix(adata, corruption):
    """Make `.X` unsuitable for an analysis. `corruption` is "scaled", "denoised" or "variable_genes"."""
    match corruption:
        case "scaled":
            adata.X = to_dense(adata.X)
            sc.pp.scale(adata)
        case "denoised":
            adata.X = to_dense(adata.X) * 0.9 + 0.01
        case "variable_genes":
            adata = adata[:, :250].copy()
            adata.var["highly_variable"] = True
    return adata
