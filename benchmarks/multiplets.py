"""Accuracy of the cell types that are called in multiplets, and of the gene tests under confounding."""

import numpy as np
import scanpy as sc
from measure import print_row
from scipy.optimize import nnls
from sections import run_sections
from simulated_multiplets import format_type_set, simulate_blood_pairs, simulate_random_multiplets

import scdecneo as sd

# Queries of `.obs`, to be formatted with a condition.
MONOCYTE_QUERY = "cell_type == 'CD14 Mono' and condition == {!r}"
T_CELL_QUERY = "cell_type == 'T' and condition == {!r}"
MEMORY_T_CELL_QUERY = "label == 'CD4 Memory T' and condition == {!r}"
# The least-squares baseline calls the types above a fraction, and is scored at the best of these thresholds.
FRACTION_THRESHOLDS = (0.02, 0.05, 0.1, 0.2)


def fit_least_squares(adata, is_multiplet):
    """Return the cell types and each multiplet's fractions of them, by non-negative least squares.

    The regressors are the types' mean profiles, and genes are weighted by the inverse of their Poisson SD.
    """
    type_totals = sc.get.aggregate(adata[~is_multiplet], "cell_type", "sum").to_df("sum")
    profiles = type_totals.div(type_totals.sum(axis=1), axis=0).to_numpy()
    gene_weights = 1 / np.sqrt(profiles.mean(axis=0) + 1e-6)
    design_matrix = (profiles * gene_weights).T
    multiplet_counts = adata.X[is_multiplet].toarray()
    coefficients = np.array([nnls(design_matrix, counts * gene_weights)[0] for counts in multiplet_counts])
    return type_totals.index, coefficients / coefficients.sum(axis=1, keepdims=True)


def read_sorted_wells(options):
    adata = options.read_dataset("cimseq_sorted")
    adata.obs["truth"] = [format_type_set(composition.split("-")) for composition in adata.obs["composition"]]
    return adata


def read_hashed_lines(options):
    adata = options.read_dataset("hashed_cell_lines")
    adata = adata[adata.obs["cell_type"] != "negative"].copy()
    hashtags = adata.obs["cell_type"].astype(str)
    adata.obs["truth"] = [format_type_set(hashtag.split("+")) for hashtag in hashtags]
    adata.obs["cell_type"] = hashtags.mask(hashtags.str.contains("+", regex=False), "doublet").astype("category")
    return adata


def compute_accuracy(called_types, truth):
    """Return the fraction of multiplets whose set of `called_types` equals their `truth`."""
    return np.mean([format_type_set(cell_types) for cell_types in called_types] == truth)


def report_type_accuracy(name, adata):
    sd.tl.doublet_pairs(adata)
    is_multiplet = adata.obs["doublet_pairs_types"].notna().to_numpy()
    obs = adata.obs[is_multiplet]
    accuracy = compute_accuracy([label.split("+") for label in obs["doublet_pairs_types"]], obs["truth"])
    cell_types, fractions = fit_least_squares(adata, is_multiplet)
    baseline_accuracy = max(
        compute_accuracy([cell_types[type_mask] for type_mask in fractions > threshold], obs["truth"])
        for threshold in FRACTION_THRESHOLDS
    )
    print_row(
        f"{name}, {len(obs)}",
        f"exact matches: {accuracy:.0%}; least squares at its best threshold: {baseline_accuracy:.0%}",
    )


def evaluate_cell_types(options):
    report_type_accuracy("sorted wells", read_sorted_wells(options))
    report_type_accuracy("hashed lines", read_hashed_lines(options))
    for dataset_name in ("mouse_pancreas", "human_skin"):
        report_type_accuracy(dataset_name, simulate_random_multiplets(options.read_dataset(dataset_name), seed=0))


def find_significant_genes(adata):
    sd.tl.neighbor_genes(adata, "cell_type", ["CD14 Mono", "T"])
    return sd.get.neighbor_genes(adata).query("significant")


def evaluate_interferon_response(options):
    """Pair an interferon-stimulated cell with a control cell, among control singlets."""
    blood = options.read_dataset("human_pbmc")
    for monocyte_condition, t_cell_condition in (("stim", "ctrl"), ("ctrl", "stim")):
        adata = simulate_blood_pairs(
            blood, 0, MONOCYTE_QUERY.format(monocyte_condition), T_CELL_QUERY.format(t_cell_condition)
        )
        upregulated = find_significant_genes(adata).query("effect == 'induced' and log2fc > 0")
        print_row(
            f"{monocyte_condition} monocytes, {t_cell_condition} T cells",
            f"{upregulated['partner'].value_counts().to_dict()} {upregulated['gene'].head(8).tolist()}",
        )


def evaluate_null_data(options):
    """Pair control cells, and count the runs with a significant gene of each effect."""
    blood = options.read_dataset("human_pbmc")
    for partner_name, partner_query in (("any T cell", T_CELL_QUERY), ("memory T cells", MEMORY_T_CELL_QUERY)):
        run_counts = {"induced": 0, "subtype": 0}
        for seed in range(options.run_count):
            adata = simulate_blood_pairs(blood, seed, MONOCYTE_QUERY.format("ctrl"), partner_query.format("ctrl"))
            effects = set(find_significant_genes(adata)["effect"])
            for effect in effects.intersection(run_counts):
                run_counts[effect] += 1
        print_row(f"control monocytes with {partner_name}", f"runs of {options.run_count} with any gene: {run_counts}")


SECTIONS = {"types": evaluate_cell_types, "responses": evaluate_interferon_response, "nulls": evaluate_null_data}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
