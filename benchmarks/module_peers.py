"""Print, as JSON, the modules that Hotspot or cNMF finds among the receptors of an h5ad file.

The file holds the counts of one cell type, with `.obs["sample"]` and `.var["receptor"]`. Each tool is run with two
settings, and `discovery.py` scores the better one.

This script runs in a separate environment (`pip install hotspotsc cnmf`), so it must support Python 3.11 and older
versions of scipy.
"""

import argparse
import contextlib
import json
import sys
import time
from pathlib import Path

import numpy as np
import scanpy as sc
from scipy import sparse

MIN_DETECTED_CELLS = 5


def run_hotspot(adata, _output_directory):
    """Yield the list of modules for 3 and for 10 principal components of sample-centered values."""
    from hotspot import Hotspot

    adata.obs["depth"] = np.asarray(adata.X.sum(axis=1)).ravel()
    normalized = sc.pp.log1p(sc.pp.normalize_total(adata, target_sum=1e4, copy=True), copy=True)
    sc.pp.highly_variable_genes(normalized, n_top_genes=2000, subset=True)
    values = normalized.to_df()
    values -= values.groupby(adata.obs["sample"], observed=True).transform("mean")
    components = sc.pp.pca(sc.pp.scale(values.to_numpy(), max_value=10), 10)
    receptors = adata[:, adata.var["receptor"]].copy()
    receptors.X = receptors.X.tocsc()
    for component_count in (3, 10):
        receptors.obsm["latent"] = components[:, :component_count]
        model = Hotspot(receptors, model="danb", latent_obsm_key="latent", umi_counts_obs_key="depth")
        model.create_knn_graph(weighted_graph=False, n_neighbors=30)
        significant_genes = model.compute_autocorrelations().query("FDR < 0.05").index
        modules = []
        if len(significant_genes) > 3:
            model.compute_local_correlations(significant_genes)
            module_labels = model.create_modules(min_gene_threshold=3)
            modules = [members.index.tolist() for label, members in module_labels.groupby(module_labels) if label > 0]
        yield modules


def run_cnmf(adata, output_directory):
    """Yield the list of modules for 4 and for 8 programs."""
    from cnmf import cNMF

    program_counts = [4, 8]
    counts_path = output_directory / "counts.h5ad"
    adata.write_h5ad(counts_path)
    model = cNMF(output_dir=str(output_directory), name="run")
    model.prepare(str(counts_path), components=program_counts, n_iter=6, seed=0)
    model.factorize()
    model.combine()
    receptor_names = adata.var_names[adata.var["receptor"]]
    for program_count in program_counts:
        model.consensus(program_count, density_threshold=2.0, show_clustering=False)
        gene_scores = model.load_results(program_count, density_threshold=2.0)[1]
        # cNMF ranks genes without a significance test, so a program's module is its receptors with a z-score above 3.
        z_scores = ((gene_scores - gene_scores.mean()) / gene_scores.std()).loc[receptor_names]
        yield [z_scores.index[z_scores[program] > 3].tolist() for program in z_scores]


FUNCTION_BY_TOOL = {"Hotspot": run_hotspot, "cNMF": run_cnmf}


def read_detected_genes(path):
    """Read the genes that are detected in at least `MIN_DETECTED_CELLS` cells, as a float64 `csr_matrix`."""
    adata = sc.read_h5ad(path)
    # The tools expect scipy's matrix classes, and `count_nonzero(axis=)` needs scipy 1.15.
    adata.X = sparse.csr_matrix(adata.X, dtype=np.float64)
    return adata[:, adata.X.getnnz(axis=0) >= MIN_DETECTED_CELLS].copy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=FUNCTION_BY_TOOL)
    parser.add_argument("path", type=Path, help="the h5ad file; cNMF writes its output to the same directory")
    arguments = parser.parse_args()
    adata = read_detected_genes(arguments.path)
    start_time = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        modules_by_setting = list(FUNCTION_BY_TOOL[arguments.tool](adata, arguments.path.parent))
    seconds_per_setting = (time.perf_counter() - start_time) / len(modules_by_setting)
    print(json.dumps({"modules_by_setting": modules_by_setting, "seconds": seconds_per_setting}))


if __name__ == "__main__":
    main()
