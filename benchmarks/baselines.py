"""Baselines for the time of `sd.tl.comberons`: its matrix products, a scipy implementation, and `decneo` 1.0.7."""

import json
import subprocess
import warnings
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import scanpy as sc
from measure import measure_call
from scipy import sparse, stats
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist

import scdecneo as sd

# One for all data, and one for each of the default 100 resamples.
N_DENDROGRAMS = 101


@dataclass
class BaselineMeasurement:
    setup_seconds: float
    seconds_per_resample: float
    peak_gigabytes: float

    def extrapolate_seconds(self):
        """Return the time of a full analysis, with `N_DENDROGRAMS` dendrograms."""
        return self.setup_seconds + N_DENDROGRAMS * self.seconds_per_resample


def time_matrix_products(n_receptors, n_genes):
    """Return the seconds for `N_DENDROGRAMS` Gram matrices of a float32 matrix of `n_receptors` x `n_genes`."""
    matrix = np.random.default_rng(0).random((n_receptors, n_genes), dtype=np.float32)

    def compute_products():
        for _ in range(N_DENDROGRAMS):
            np.matmul(matrix, matrix.T)

    return measure_call(compute_products).seconds


def prepare_input(adata):
    """Return log-normalized values under human symbols, with `.obs["target"]` and `.var["receptor"]`.

    Samples with fewer than 10 target cells are dropped.
    """
    adata = sd.pp.map_homologs(adata, copy=True)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    symbols = adata.var["human_symbol"].astype(object)
    adata.var_names = symbols.where(symbols.notna(), "unmapped_" + adata.var_names).tolist()
    adata.var["receptor"] = adata.var_names.isin(sd.resources.receptors())
    adata.obs["target"] = adata.obs["cell_type"].str.contains("endothel").astype(bool)
    target_counts = adata.obs.groupby("sample", observed=True)["target"].transform("sum")
    return adata[target_counts >= 10].copy()


def measure_scipy_baseline(adata):
    """Measure the per-sample distances and t-tests, then one resample's medians, receptor distances and dendrogram."""
    adata = prepare_input(adata)
    receptor_indices = np.flatnonzero(adata.var["receptor"])
    sample_distances = []

    def compute_sample_statistics():
        for cell_indices in adata.obs.groupby("sample", observed=True).indices.values():
            values = adata.X[cell_indices].toarray()
            target_mask = adata.obs["target"].to_numpy()[cell_indices]
            target_values = values[target_mask]
            stats.ttest_ind(target_values, values[~target_mask])
            is_detected = (target_values > 0).mean(axis=0) >= 0.05
            distances = cdist(target_values.T, target_values.T[receptor_indices], "correlation").astype(np.float32)
            sample_distances.append(np.where(np.outer(is_detected, is_detected[receptor_indices]), distances, np.nan))

    def build_resample_dendrogram():
        sample_count = len(sample_distances)
        sample_indices = np.random.default_rng(0).integers(sample_count, size=sample_count)
        medians = np.nanmedian([sample_distances[index] for index in sample_indices], axis=0)
        is_missing = np.isnan(medians)
        medians = medians[~is_missing.all(axis=1)][:, ~is_missing.all(axis=0)]
        receptor_distances = pdist(np.ascontiguousarray(np.nan_to_num(medians, nan=1).T))
        hierarchy.linkage(receptor_distances, "ward", optimal_ordering=True)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        setup = measure_call(compute_sample_statistics)
        resample = measure_call(build_resample_dendrogram)
    return BaselineMeasurement(setup.seconds, resample.seconds, resample.peak_gigabytes)


def measure_decneo(adata, peer_python, n_resamples=2):
    """Measure `decneo` by running `original.py` under the interpreter `peer_python`."""
    adata = prepare_input(adata)
    cells = pd.DataFrame({"batch": adata.obs["sample"], "cell": adata.obs_names, "target": adata.obs["target"]})
    with TemporaryDirectory() as directory:
        sparse.save_npz(Path(directory, "values.npz"), adata.X)
        cells.to_csv(Path(directory, "cells.csv"))
        adata.var[["receptor"]].rename_axis("gene").to_csv(Path(directory, "genes.csv"))
        sd.resources.network().to_csv(Path(directory, "PCN.txt"), sep=" ", header=False, index=False)
        command = [peer_python, Path(__file__).with_name("original.py"), directory, str(n_resamples)]
        output_lines = subprocess.check_output(command, text=True).splitlines()
    return BaselineMeasurement(**json.loads(output_lines[-1]))
