"""Analyses of all cell types, of conditions and of signaling. The `--peers` environment needs pydeseq2 and liana."""

import numpy as np
from external_tools import run_external_tool
from measure import measure_call
from sections import run_sections

import scdecneo as sd

INTERACTION_COLUMNS = ["sender", "receiver", "ligand", "receptor"]
KNOWN_VASCULAR_INTERACTIONS = [
    ("endothelial", "pericyte", "DLL4", "NOTCH3"),
    ("endothelial", "pericyte", "EDN1", "EDNRA"),
    ("pericyte", "endothelial", "ANGPT1", "TEK"),
]


def measure_all_cell_types(options):
    """Compare the time of one call for all cell types with that of one call per type."""
    adata = options.read_dataset("human_pbmc")
    # Compile the kernels before the timed calls.
    sd.tl.comberons(adata, group="NK", n_bootstrap=10)
    joint_seconds = measure_call(sd.tl.comberons, adata).seconds
    comberon_table = sd.get.combinations(adata).query("trusted")
    separate_seconds = sum(
        measure_call(sd.tl.comberons, adata, group=group).seconds for group in adata.obs["cell_type"].unique()
    )
    print(
        f"{len(comberon_table)} comberons in {comberon_table['group'].nunique()} types; "
        f"{joint_seconds:.0f} s, {joint_seconds / separate_seconds:.2f} times the time of separate calls"
    )


def compare_genes(adata, group):
    """Return the table of all genes of `sd.tl.compare_groups` between the conditions in the cell type `group`."""
    sd.tl.compare_groups(adata, "condition", group=group, n_bootstrap=0, network=None)
    return sd.get.compare_groups(adata, table="genes")


def report_pydeseq2_agreement(adata, group, peer_python):
    """Compare the genes that both tools call higher in the second condition, and their fold changes."""
    scdecneo_table = compare_genes(adata, group)
    target = adata[adata.obs["cell_type"] == group].copy()
    pydeseq2_table = run_external_tool(peer_python, "pydeseq2", target).reindex(scdecneo_table.index)
    for min_log2fc in (0, 1):
        scdecneo_mask = scdecneo_table["significant"] & (scdecneo_table["log2fc"] > min_log2fc)
        pydeseq2_mask = (pydeseq2_table["padj"] < 0.05) & (pydeseq2_table["log2FoldChange"] > min_log2fc)
        jaccard_index = (scdecneo_mask & pydeseq2_mask).sum() / (scdecneo_mask | pydeseq2_mask).sum()
        print(
            f"{group}, log2fc > {min_log2fc}: {scdecneo_mask.sum()} and {pydeseq2_mask.sum()} genes, "
            f"Jaccard {jaccard_index:.2f}"
        )
    correlation = scdecneo_table["log2fc"].corr(pydeseq2_table["log2FoldChange"])
    print(f"{group}: the log2 fold changes correlate at {correlation:.2f}")


def compare_with_pydeseq2(options):
    adata = options.read_dataset("human_pbmc")
    for group in ("CD14 Mono", "B", "NK"):
        report_pydeseq2_agreement(adata, group, options.peer_python)


def permute_conditions(obs, rng):
    """Return conditions in which both samples of a random half of the paired donors are exchanged.

    The unpaired donors have tumors only, so a random half of those is relabelled as well.
    """
    donors = obs["donor"].cat.categories
    is_exchanged = obs["donor"].isin(rng.permutation(donors)[: len(donors) // 2])
    return np.where((obs["condition"] == "Tumor") ^ is_exchanged, "b", "a")


def evaluate_partial_pairing(options):
    """Compare tumor with normal endothelium of the colon, where 10 of 23 donors have both."""
    adata = options.read_dataset("human_colorectal")
    is_paired = adata.obs.groupby("donor", observed=True)["condition"].transform("nunique") == 2
    for name, subset in (("all donors", adata), ("paired donors", adata[is_paired].copy())):
        print(f"{name}: {compare_genes(subset, 'Endothelial')['significant'].sum()} genes differ")
    report_pydeseq2_agreement(adata[is_paired].copy(), "Endothelial", options.peer_python)
    significant_run_count = 0
    for seed in range(options.run_count):
        adata.obs["arm"] = permute_conditions(adata.obs, np.random.default_rng(seed))
        sd.tl.compare_groups(adata, "arm", group="Endothelial", n_bootstrap=0, network=None)
        significant_run_count += count_significant_differences(adata) > 0
    print(f"conditions permuted: {significant_run_count} of {options.run_count} runs have a significant difference")


def swap_conditions(obs, rng):
    """Return the mask of the stimulated cells, inverted in 2 to 6 random donors."""
    donors = obs["donor"].cat.categories
    swapped_donors = donors[rng.permutation(len(donors)) < rng.integers(2, 7)]
    return (obs["condition"] == "stim") ^ obs["donor"].isin(swapped_donors)


def split_cells(obs, rng):
    """Return the mask of a random half of the cells."""
    return rng.random(len(obs)) < 0.5


def split_donors(obs, rng):
    """Return the mask of the cells of four random donors."""
    return obs["donor"].isin(rng.permutation(obs["donor"].cat.categories)[:4])


def count_significant_differences(adata):
    gene_count = sd.get.compare_groups(adata, table="genes").filter(like="significant").to_numpy().sum()
    test_count = sd.get.compare_groups(adata, table="tests").filter(like="significant").to_numpy().sum()
    specific_count = (sd.get.compare_groups(adata, table="specificity")["pattern"] == "specific").sum()
    return gene_count + test_count + specific_count


def evaluate_null_data(options):
    """Count the runs in which `sd.tl.compare_groups` reports a difference between two random groups."""
    blood = options.read_dataset("human_pbmc")
    controls = blood[blood.obs["condition"] == "ctrl"].copy()
    for name, adata, draw_group_mask in (
        ("conditions swapped in 2 to 6 donors", blood, swap_conditions),
        ("control cells split", controls, split_cells),
        ("control donors split", controls, split_donors),
    ):
        significant_run_count = 0
        for seed in range(options.run_count):
            adata.obs["arm"] = np.where(draw_group_mask(adata.obs, np.random.default_rng(seed)), "b", "a")
            sd.tl.compare_groups(adata, "arm", group="CD14 Mono", n_bootstrap=0, network=None)
            significant_run_count += count_significant_differences(adata) > 0
        print(f"{name}: {significant_run_count} of {options.run_count} runs have a significant difference")


def compare_with_liana(adata, peer_python):
    type_sizes = adata.obs["cell_type"].value_counts().drop("unassigned")
    cell_types = type_sizes.index[type_sizes >= 100].tolist()
    # The second call is timed, to exclude compilation.
    for _ in range(2):
        measurement = measure_call(sd.tl.communication, adata, sender=cell_types, receiver=cell_types, maps=False)
    scdecneo_table = sd.get.communication(adata).assign(seconds=measurement.seconds)
    adata.uns = {"pairs": sd.resources.pairs().astype(object)}
    liana_table = run_external_tool(peer_python, "liana", adata)
    liana_table = liana_table[liana_table["sender"].isin(cell_types) & liana_table["receiver"].isin(cell_types)]
    for tool, table in (("scdecneo", scdecneo_table), ("LIANA", liana_table)):
        ranks = table.set_index(INTERACTION_COLUMNS)["rank"].reindex(KNOWN_VASCULAR_INTERACTIONS).tolist()
        max_top_ten_count = table.query("rank <= 10").groupby(["ligand", "receptor"]).size().max()
        seconds = table["seconds"].iloc[0]
        print(f"{tool}: ranks {ranks}; a pair is in at most {max_top_ten_count} top-ten lists; {seconds:.2f} s")
    print(f"{scdecneo_table['significant'].sum()} of {len(scdecneo_table)} pairs are significant")


def report_shuffled_labels(adata, run_count=20):
    """Count the runs with a significant ligand-receptor pair after shuffling the cell types within samples."""
    rng = np.random.default_rng(0)
    significant_run_count = 0
    for _ in range(run_count):
        labels_by_sample = adata.obs.groupby("sample", observed=True)["cell_type"]
        adata.obs["shuffled"] = labels_by_sample.transform(lambda labels: rng.permutation(labels.to_numpy()))
        sd.tl.communication(adata, "shuffled", maps=False)
        significant_run_count += sd.get.communication(adata)["significant"].any()
    print(f"labels shuffled: {significant_run_count} of {run_count} runs have a significant pair")


def evaluate_communication(options):
    adata = options.read_dataset("human_skin")
    compare_with_liana(adata, options.peer_python)
    report_shuffled_labels(adata)


SECTIONS = {
    "each": measure_all_cell_types,
    "conditions": compare_with_pydeseq2,
    "pairing": evaluate_partial_pairing,
    "nulls": evaluate_null_data,
    "signals": evaluate_communication,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
