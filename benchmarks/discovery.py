"""Sensitivity and false positives of comberon discovery. The `--peers` environment needs hotspotsc and cnmf."""

import itertools
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from measure import print_row
from scipy import sparse, stats
from sections import run_sections
from simulated_modules import add_doublets, get_receptor_mask, score_modules, simulate_modules

import scdecneo as sd

BENCHMARK_DIRECTORY = Path(__file__).parent
# The data sets and cell types on which the method's constants were tuned.
TUNING_CASES = (("mouse_pancreas", "beta"), ("human_pbmc", "CD16 Mono"), ("human_skin", "keratinocyte"))
# Cases that were not used for tuning, with their arguments of `simulate_modules`.
HELD_OUT_CASES = (
    ("mouse_pancreas", "ductal", {}),
    ("human_skin", "fibroblast", {"module_sizes": ((4, 10), (8, 0), (30, 100))}),
    ("human_pbmc", "DC", {}),
    ("human_pbmc", "CD14 Mono", {"sigma": 0.3}),
    ("mouse_pancreas", "alpha", {"sigma": 1.0, "shape": 2}),
    ("mouse_pancreas", "delta", {"n_cells": 100}),
)
# Data set, cell type and number of simulated cells.
NULL_CASES = (
    ("mouse_pancreas", "beta", 50),
    ("human_skin", "fibroblast", 300),
    ("human_pbmc", "B", 3000),
    ("human_pbmc", "NK", 100_000),
)
N_SEEDS = 3
PEER_TOOLS = ("Hotspot", "cNMF")
BLOOD_CELL_TYPES = ("CD14 Mono", "CD16 Mono", "CD4 Naive T", "CD4 Memory T", "CD8 T", "B", "NK")


def discover_comberons(adata, group):
    """Return the table of comberons. Discovery uses neither the network nor the resamples, so few are drawn."""
    sd.tl.comberons(adata, group=group, n_bootstrap=19, network=None)
    return sd.get.combinations(adata)


def get_trusted_modules(comberon_table):
    return [set(genes) for genes in comberon_table.query("trusted")["genes"]]


def discover_trusted_modules(adata, group):
    return get_trusted_modules(discover_comberons(adata, group))


def score_peer(tool, peer_python, adata, group, planted_modules):
    """Return the `ModuleScore` of the best setting of `tool`, and its mean time per setting in seconds."""
    target = adata[adata.obs["cell_type"] == group].copy()
    target.var["receptor"] = get_receptor_mask(adata)
    target.obs = target.obs[["sample"]]
    with TemporaryDirectory() as directory:
        input_path = Path(directory, "cells.h5ad")
        target.write_h5ad(input_path)
        command = [peer_python, "-P", BENCHMARK_DIRECTORY / "module_peers.py", tool, input_path]
        output = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    scores = [score_modules(list(map(set, modules)), planted_modules) for modules in output["modules_by_setting"]]
    return max(scores), output["seconds"]


def report_planted_case(options, dataset_name, group, simulation_arguments):
    records_by_tool = defaultdict(list)
    for seed in range(100, 100 + N_SEEDS):
        adata, planted_modules = simulate_modules(
            options.read_dataset(dataset_name), group, seed, **simulation_arguments
        )
        score = score_modules(discover_trusted_modules(adata, group), planted_modules)
        records_by_tool["scdecneo"].append(score._asdict())
        if options.peer_python:
            for tool in PEER_TOOLS:
                score, seconds = score_peer(tool, options.peer_python, adata, group, planted_modules)
                records_by_tool[tool].append(score._asdict() | {"seconds": seconds})
    for tool, records in records_by_tool.items():
        runs = pd.DataFrame(records)
        summary = (
            f"F1 {runs['f1'].mean():.2f}, {runs['false_gene_count'].sum()} false of {runs['reported_gene_count'].sum()}"
        )
        if "seconds" in runs:
            summary += f", {runs['seconds'].mean():.1f} s"
        print_row(f"{group} {simulation_arguments or ''} | {tool}", summary)


def evaluate_tuning_cases(options):
    for dataset_name, group in TUNING_CASES:
        report_planted_case(options, dataset_name, group, {})


def evaluate_held_out_cases(options):
    for dataset_name, group, simulation_arguments in HELD_OUT_CASES:
        report_planted_case(options, dataset_name, group, simulation_arguments)


def evaluate_null_data(options):
    """Count the runs with a trusted comberon in Poisson, overdispersed and shuffled counts."""
    sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests"))
    from helpers import shuffle_genes

    for dataset_name, group, cell_count in NULL_CASES:
        adata = options.read_dataset(dataset_name)
        adata = adata[(adata.obs["cell_type"] == group) | (np.arange(adata.n_obs) % 20 == 0)]
        is_large = cell_count >= 10_000
        has_comberon = []
        for seed in range(1 if is_large else N_SEEDS):
            for shape in (None, 5, 0.5):
                simulated, _ = simulate_modules(adata, group, seed, module_sizes=(), shape=shape, n_cells=cell_count)
                has_comberon.append(bool(discover_trusted_modules(simulated, group)))
            if not is_large:
                has_comberon.append(bool(discover_trusted_modules(shuffle_genes(simulated, seed), group)))
        print_row(
            f"{cell_count:,} {group} cells", f"{sum(has_comberon)} of {len(has_comberon)} runs have a trusted comberon"
        )


def evaluate_doublet_contamination(options):
    for (dataset_name, group), doublet_fraction in itertools.product(TUNING_CASES, (0.02, 0.05, 0.1)):
        adata, planted_modules = simulate_modules(options.read_dataset(dataset_name), group, seed=0)
        comberon_table = discover_comberons(add_doublets(adata, group, doublet_fraction, seed=0), group)
        reported_modules = get_trusted_modules(comberon_table)
        score = score_modules(reported_modules, planted_modules)
        planted_genes = set().union(*planted_modules)
        false_module_count = sum(len(module & planted_genes) < len(module) / 2 for module in reported_modules)
        print_row(
            f"{group}, {doublet_fraction:.0%} doublets",
            f"F1 {score.f1:.2f}, {score.false_gene_count} false genes of {score.reported_gene_count}; "
            f"{false_module_count} false comberons; {(~comberon_table['trusted']).sum()} untrusted",
        )


def compute_leave_one_out_z(values, samples, depths):
    """Return, for each column of `values`, the z-score of its rank correlation with the sum of the other columns.

    Ranks are computed within each sample, and a quadratic in log depth is regressed out. Then z = r * sqrt(n_cells).
    """
    residual_blocks = []
    for sample in np.unique(samples):
        cell_mask = samples == sample
        ranks = stats.rankdata(values[cell_mask], axis=0)
        log_depths = np.log(depths[cell_mask])
        design_matrix = np.vander(log_depths - log_depths.mean(), 3)
        coefficients = np.linalg.lstsq(design_matrix, ranks)[0]
        residual_blocks.append((ranks - design_matrix @ coefficients) / len(ranks))
    residuals = np.vstack(residual_blocks)
    residuals /= np.maximum(np.linalg.norm(residuals, axis=0), 1e-9)
    other_sums = residuals.sum(axis=1, keepdims=True) - residuals
    correlations = (residuals * other_sums).sum(axis=0) / np.maximum(np.linalg.norm(other_sums, axis=0), 1e-9)
    return correlations * np.sqrt(len(residuals))


def evaluate_replication(options):
    """Discover comberons in half of the donors, and test each gene in the other half with independent code."""
    adata = options.read_dataset("human_pbmc")
    is_even_donor = adata.obs["donor"].cat.codes.to_numpy() % 2 == 0
    z_score_blocks = []
    for group, discovery_mask in itertools.product(BLOOD_CELL_TYPES, (is_even_donor, ~is_even_donor)):
        held_out = adata[~discovery_mask & (adata.obs["cell_type"] == group)]
        depths = sparse.csr_array(held_out.X).sum(axis=1)
        samples = held_out.obs["sample"].to_numpy(str)
        for genes in discover_trusted_modules(adata[discovery_mask].copy(), group):
            counts = held_out[:, sorted(genes)].X.toarray()
            z_score_blocks.append(compute_leave_one_out_z(counts / depths[:, None], samples, depths))
    z_scores = np.concatenate(z_score_blocks)
    print_row(
        f"{len(z_scores)} genes",
        f"{np.mean(z_scores > 0):.0%} keep their sign, {np.mean(z_scores > 1.645):.0%} at p < 0.05",
    )


def correlate_with_proteins(options):
    """Print the three surface proteins that correlate most strongly with each comberon's score."""
    adata = options.read_dataset("citeseq_pbmc")
    type_sizes = adata.obs["cell_type"].value_counts()
    for group in type_sizes.index[type_sizes >= 100]:
        comberon_table = discover_comberons(adata, group)
        cell_mask = (adata.obs["cell_type"] == group).to_numpy()
        log_proteins = np.log1p(pd.DataFrame(adata.obsm["protein"])[cell_mask])
        centered_proteins = log_proteins.sub(log_proteins.mean(axis=1), axis=0)
        for row in comberon_table.itertuples():
            sd.tl.score_cells(adata, comberon=row.comberon)
            correlations = centered_proteins.corrwith(adata.obs["comberon_score"][cell_mask], method="spearman")
            top_proteins = correlations.abs().nlargest(3).index
            print_row(
                f"{group}: {' '.join(row.genes[:8])} {row.artifact}",
                ", ".join(f"{protein} {correlations[protein]:+.2f}" for protein in top_proteins),
            )


def compare_seeds(_options):
    adata = sd.datasets.pancreas()
    gene_tables = (sd.get.comberons(sd.tl.comberons(adata, rng=seed, copy=True)) for seed in range(5))
    member_sets = [set(table.query("member").index) for table in gene_tables]
    jaccard_indices = [
        len(first & second) / len(first | second) for first, second in itertools.combinations(member_sets, 2)
    ]
    print_row(
        f"{[len(members) for members in member_sets]} members",
        f"Jaccard {np.mean(jaccard_indices):.2f}, minimum {min(jaccard_indices):.2f}",
    )


SECTIONS = {
    "design": evaluate_tuning_cases,
    "unseen": evaluate_held_out_cases,
    "nulls": evaluate_null_data,
    "doublets": evaluate_doublet_contamination,
    "replication": evaluate_replication,
    "proteins": correlate_with_proteins,
    "seeds": compare_seeds,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
