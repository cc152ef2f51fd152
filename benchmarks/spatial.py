"""Neighbor-dependent genes on slides.

The `--peers` environment needs CellNeighborEX 0.0.3, squidpy, statsmodels and adjustText.
"""

import itertools
import time
from functools import partial
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
from external_tools import run_external_tool
from measure import print_row, report_call
from scipy import sparse, stats
from sections import run_sections
from simulated_slides import build_neighbor_graph, get_pair_masks, simulate_slide, sum_adjacent_cells

import scdecneo as sd

# The target type and the neighbor type.
PAIR_BY_DATASET = {
    "merscope_melanoma": ("Fibroblast", "CD8T"),
    "resolve_liver": ("LSEC", "Kupffer"),
    "merfish_hypothalamus": ("Inhibitory", "Astrocyte"),
}
# The arguments of `simulate_slide`.
SIMULATION_CASES = {"none": {}, "gradient": {"gradient": True}, "planted": {"n_planted": 20}}
T_CELL_GENES = ["CD3D", "CD3E", "CD8A", "GZMA", "GZMK", "NKG7", "PTPRC"]


class GeneCalls(NamedTuple):
    """The genes that one method calls in the target type, as a mask of `.var`, and the method's wall time."""

    significant_mask: np.ndarray
    seconds: float


def compute_neighbor_genes(adata, pair=None):
    sd.tl.neighbor_genes(adata, "cell_type", pair, spatial_key="spatial")
    return sd.get.neighbor_genes(adata)


def compile_kernels():
    compute_neighbor_genes(sd.datasets.slide())


def run_scdecneo(adata, pair):
    start_time = time.perf_counter()
    table = compute_neighbor_genes(adata, pair)
    seconds = time.perf_counter() - start_time
    significant_genes = table["gene"][table["significant"] & (table["partner"] == pair[0])]
    return GeneCalls(adata.var_names.isin(significant_genes), seconds)


def run_wilcoxon(adata, pair):
    """Compare the normalized counts of the target cells with and without a neighbor of type `pair[1]`."""
    start_time = time.perf_counter()
    target_mask, neighbor_mask = get_pair_masks(adata, pair)
    graph = build_neighbor_graph(adata.obsm["spatial"], adata.obs["sample"])
    has_contact = (graph @ neighbor_mask > 0)[target_mask]
    counts = adata.X[target_mask].toarray().astype(float)
    normalized_counts = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    pvalues = stats.mannwhitneyu(normalized_counts[has_contact], normalized_counts[~has_contact]).pvalue
    seconds = time.perf_counter() - start_time
    return GeneCalls(stats.false_discovery_control(np.nan_to_num(pvalues, nan=1)) < 0.05, seconds)


def run_cellneighborex(adata, pair, peer_python):
    # A new object leaves out the results that scdecneo stored in `.uns`.
    tool_input = anndata.AnnData(
        adata.X, adata.obs, adata.var, uns={"pair": list(pair)}, obsm={"spatial": adata.obsm["spatial"]}
    )
    table = run_external_tool(peer_python, "cellneighborex", tool_input)
    return GeneCalls(table["significant"].to_numpy(), table["seconds"].iloc[0])


def compare_methods(options, function_by_method):
    """Print each method's mean numbers of true and false positives on the simulated slides."""
    compile_kernels()
    for dataset_name, pair in PAIR_BY_DATASET.items():
        slide = options.read_dataset(dataset_name)
        records = []
        for case, seed in itertools.product(SIMULATION_CASES, range(options.run_count)):
            adata = simulate_slide(slide, seed, pair, **SIMULATION_CASES[case])
            planted_mask = adata.var["planted"].to_numpy()
            for method, run_method in function_by_method.items():
                calls = run_method(adata, pair)
                false_positive_count = (calls.significant_mask & ~planted_mask).sum()
                records.append(
                    {
                        dataset_name: case,
                        "method": method,
                        "planted": planted_mask.sum(),
                        "true positives": (calls.significant_mask & planted_mask).sum(),
                        "false positives": false_positive_count,
                        "any false positive": false_positive_count > 0,
                        "seconds": calls.seconds,
                    }
                )
        print(pd.DataFrame(records).groupby([dataset_name, "method"]).mean().round(2).to_string(), flush=True)


def compare_with_wilcoxon(options):
    compare_methods(options, {"scdecneo": run_scdecneo, "Wilcoxon": run_wilcoxon})


def compare_with_cellneighborex(options):
    run_peer = partial(run_cellneighborex, peer_python=options.peer_python)
    compare_methods(options, {"scdecneo": run_scdecneo, "CellNeighborEX": run_peer})


def report_melanoma_genes(adata):
    """Print the genes that are upregulated next to CD8 T cells. T-cell genes among them indicate spillover."""
    upregulated = compute_neighbor_genes(adata).query("significant and neighbor == 'CD8T' and log2fc > 0")
    for partner in ("Fibroblast", "Endothelial"):
        genes = list(upregulated["gene"][upregulated["partner"] == partner])
        print_row(f"up in {partner} next to CD8T", f"{genes}; T-cell genes: {np.intersect1d(genes, T_CELL_GENES)}")


def report_liver_genes(adata):
    """Count the genes that are upregulated in endothelium. Hepatocyte genes among them indicate spillover."""
    type_means = adata.to_df().groupby(adata.obs["cell_type"], observed=True).mean()
    type_profiles = type_means.div(type_means.sum(axis=1), axis=0)
    is_hepatocyte_gene = type_profiles.idxmax().str.startswith("Hep")
    table = compute_neighbor_genes(adata)
    genes = table.query("significant and log2fc > 0 and partner.str.contains('EC|ndothel')")["gene"]
    hepatocyte_genes = list(genes[is_hepatocyte_gene[genes].to_numpy()])
    print_row("up in liver endothelium", f"{len(genes)}; hepatocyte genes: {hepatocyte_genes}")


def report_sign_consistency(adata):
    """Count the effects whose sign is the same in every section of the hypothalamus."""
    key_columns = ["pair", "gene"]
    indices_by_sample = adata.obs.groupby("sample", observed=True).indices
    sample_tables = [compute_neighbor_genes(adata[indices].copy()) for indices in indices_by_sample.values()]
    log_fold_changes = pd.concat([table.set_index(key_columns)["log2fc"] for table in sample_tables], axis=1).dropna()
    pooled_table = compute_neighbor_genes(adata)
    effects_by_criterion = {
        "significant in any section or pooled": pd.concat([pooled_table, *sample_tables]).query("significant"),
        "with p < 0.001 in any section": pd.concat(sample_tables).query("pvalue < 0.001"),
    }
    for criterion, effects in effects_by_criterion.items():
        signs = np.sign(log_fold_changes[log_fold_changes.index.isin(effects.set_index(key_columns).index)])
        consistent_count = (signs.nunique(axis=1) == 1).sum()
        print_row(f"hypothalamus, {criterion}", f"{consistent_count} of {len(signs)} have a consistent sign")


def evaluate_real_slides(options):
    report_melanoma_genes(options.read_dataset("merscope_melanoma"))
    report_liver_genes(options.read_dataset("resolve_liver"))
    report_sign_consistency(options.read_dataset("merfish_hypothalamus"))


def report_doublet_agreement(label, slide, pair):
    spatial_table = compute_neighbor_genes(slide, pair).query("significant")
    spatial_log2fc = spatial_table.drop_duplicates("gene").set_index("gene")["log2fc"]
    adata = sum_adjacent_cells(slide, pair, np.random.default_rng(0))
    # The network would change the matched singlets, but not the genes.
    sd.tl.deep_doublet(adata, "cell_type", pair, method="likelihood")
    sd.tl.neighbor_genes(adata)
    doublet_table = sd.get.neighbor_genes(adata).set_index("gene")
    doublet_genes = doublet_table.index[doublet_table["significant"]]
    has_same_sign = (doublet_table["log2fc"] * spatial_log2fc).dropna() > 0
    planted_genes = slide.var_names[slide.var.get("planted", np.zeros(slide.n_vars, dtype=bool))]
    assigned_count = (adata.obs["deep_doublet_status"] == "assigned").sum()
    print_row(
        f"{label}: {assigned_count} of {adata.obs['doublet'].sum()} pairs assigned",
        f"coordinates call {len(spatial_log2fc)}, doublets {len(doublet_genes)}, "
        f"both {doublet_genes.isin(spatial_log2fc.index).sum()}; "
        f"the same sign in {has_same_sign.sum()} of {len(has_same_sign)}; "
        f"doublets find {planted_genes.isin(doublet_genes).sum()} of {len(planted_genes)}; "
        f"others: {list(doublet_genes.difference(planted_genes))}",
    )


def compare_with_doublets(options):
    """Compare the genes from coordinates with those from sums of adjacent cells, which have no coordinates."""
    for (dataset_name, pair), case in itertools.product(PAIR_BY_DATASET.items(), ["real", "none", "planted"]):
        slide = options.read_dataset(dataset_name)
        if case != "real":
            slide = simulate_slide(slide, 0, pair, **SIMULATION_CASES[case])
        report_doublet_agreement(f"{dataset_name}, {case}", slide, pair)


def simulate_large_slide(n_cells, n_genes=500, n_types=20, n_distinct_cells=20_000):
    """Return `n_cells` at uniform coordinates, resampled from `n_distinct_cells` with Poisson counts."""
    rng = np.random.default_rng(0)
    type_codes = rng.integers(n_types, size=n_distinct_cells)
    type_rates = rng.lognormal(-2.3, 1.3, (n_types, n_genes))
    distinct_counts = sparse.csr_array(rng.poisson(type_rates[type_codes]), dtype=np.float32)
    cell_indices = rng.integers(n_distinct_cells, size=n_cells)
    cell_types = pd.Categorical(type_codes[cell_indices].astype(str))
    obs = pd.DataFrame({"cell_type": cell_types, "sample": "slide"}).rename(str)
    var = pd.DataFrame(index=[f"g{index}" for index in range(n_genes)])
    return anndata.AnnData(distinct_counts[cell_indices], obs, var, obsm={"spatial": rng.random((n_cells, 2))})


def measure_large_slide(_options):
    compile_kernels()
    adata = simulate_large_slide(1_000_000)
    report_call("a million cells, 500 genes, 20 types", compute_neighbor_genes, adata)
    print_row("significant genes", sd.get.neighbor_genes(adata)["significant"].sum())


SECTIONS = {
    "made": compare_with_wilcoxon,
    "peer": compare_with_cellneighborex,
    "real": evaluate_real_slides,
    "doublets": compare_with_doublets,
    "million": measure_large_slide,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
