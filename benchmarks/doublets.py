"""Accuracy and time of doublet decomposition, and of the gene tests on doublets."""

import time

import anndata
import numpy as np
import pandas as pd
from measure import report_call
from scipy import sparse
from sections import run_sections

import scdecneo as sd
from scdecneo._doublets.states import StateSpace, compute_state_recovery

LIVER_PARTNERS = ["hepatocyte", "LEC"]
PARTNERS_BY_DATASET = {"mouse_pancreas": ["beta", "ductal"], "human_skin": ["keratinocyte", "fibroblast"]}
# The columns that name the singlet of each partner.
SINGLET_COLUMNS = ("cell_1", "cell_2")
N_REFERENCE_HEPATOCYTES = 1415
N_REFERENCE_LECS = 1203
# A smaller reference, which leaves LECs for held-out doublets.
N_REDUCED_REFERENCE_LECS = 800
# 20 epochs of 400,000 doublets, in batches of 4,096.
N_PAPER_TRAINING_STEPS = 20 * 400_000 / 4096


def split_liver_singlets(options, n_lecs, seed=0):
    """Return a random reference of `N_REFERENCE_HEPATOCYTES` hepatocytes and `n_lecs` LECs, and the held-out cells."""
    adata = options.read_dataset("mouse_liver_singlets")
    rng = np.random.default_rng(seed)
    hepatocyte_indices = rng.permutation(np.flatnonzero(adata.obs["cell_type"] == "hepatocyte"))
    lec_indices = rng.permutation(np.flatnonzero(adata.obs["cell_type"] == "LEC"))
    reference_indices = np.concatenate([hepatocyte_indices[:N_REFERENCE_HEPATOCYTES], lec_indices[:n_lecs]])
    held_out_indices = np.setdiff1d(np.arange(adata.n_obs), reference_indices)
    return adata[reference_indices].copy(), adata[held_out_indices].copy()


def simulate_doublets(adata, partners, n_doublets, **kwargs):
    return sd.pp.simulate_doublets(adata, "cell_type", partners, n_doublets=n_doublets, sample_key=False, **kwargs)


def concatenate_cells(singlets, doublets):
    return anndata.concat([singlets, doublets], join="outer")


def time_paper_training_step(reference):
    """Return the median time of three training steps with `preset="paper"`, in seconds."""
    from lightning import Callback

    step_end_times = []

    class StepTimer(Callback):
        def on_train_batch_end(self, *_):
            step_end_times.append(time.perf_counter())

    model = sd.model.DeepDoublet(reference, "cell_type", LIVER_PARTNERS, preset="paper")
    model.train(max_steps=4, callbacks=[StepTimer()])
    return np.median(np.diff(step_end_times))


def measure_training(options):
    """Time default training and prediction, and extrapolate the time of the paper's training from a few steps."""
    reference, _ = split_liver_singlets(options, N_REFERENCE_LECS)
    model = sd.model.DeepDoublet(reference, "cell_type", LIVER_PARTNERS)
    default_seconds = report_call("default training", model.train).seconds
    doublets = simulate_doublets(reference, LIVER_PARTNERS, 4602, rng=1)
    report_call("predict, 4,602 doublets", model.predict, doublets)
    adata = concatenate_cells(reference, doublets)
    for name, kwargs in (("trained model", {"model": model}), ("likelihood", {"method": "likelihood"})):
        label = f"tl.deep_doublet, {name}, 4,602 doublets"
        report_call(label, sd.tl.deep_doublet, adata, "cell_type", LIVER_PARTNERS, **kwargs)

    step_seconds = time_paper_training_step(reference)
    paper_seconds = step_seconds * N_PAPER_TRAINING_STEPS
    print(
        f"paper's preset: {step_seconds:.2f} s per step, extrapolated to {paper_seconds:,.0f} s, "
        f"{paper_seconds / default_seconds:.0f} times the default"
    )


def evaluate_noise_free_mixtures(options):
    """Run the paper's noise-free benchmark, with its depth ratio."""
    reference, _ = split_liver_singlets(options, N_REFERENCE_LECS)
    depth_factors = np.where(reference.obs["cell_type"] == "hepatocyte", 5, 1)
    reference.X = sparse.csr_array(reference.X.multiply(depth_factors[:, None]))
    mixtures = simulate_doublets(reference, LIVER_PARTNERS, 20_000, mixing="paper", rng=1)
    predictions = sd.model.DeepDoublet(reference, "cell_type", LIVER_PARTNERS).train().predict(mixtures)
    for partner, column in zip(LIVER_PARTNERS, SINGLET_COLUMNS, strict=True):
        accuracy = (predictions[column].astype(str) == mixtures.obs[column].astype(str)).mean()
        print(f"accuracy, {partner}: {accuracy:.4f}")


def get_cell_counts(adata, cell_names):
    return sparse.csr_array(adata.X)[adata.obs_names.get_indexer(cell_names)]


def report_state_recovery(reference, held_out, partners):
    """Decompose sums of `held_out` cells against `reference`, and compare the matched states with the true ones."""
    doublets = simulate_doublets(held_out, partners, 2000, capture=1)
    adata = concatenate_cells(reference, doublets)
    for method in ("network", "likelihood"):
        # `min_fit=0` keeps the doublets that fit poorly in the evaluation.
        sd.tl.deep_doublet(adata, "cell_type", partners, method=method, min_fit=0)
        assignments = sd.get.deep_doublet(adata).dropna()
        truth = doublets.obs.loc[assignments.index]
        summaries = []
        for partner, column in zip(partners, SINGLET_COLUMNS, strict=True):
            state_space = StateSpace.fit(sparse.csr_array(reference[reference.obs["cell_type"] == partner].X))
            true_states = state_space.transform(get_cell_counts(held_out, truth[column]))
            matched_states = state_space.transform(get_cell_counts(reference, assignments[column]))
            summaries.append(f"{partner} {compute_state_recovery(true_states, matched_states):.3f}")
        fraction_error = (assignments["fraction"] - truth["fraction"]).abs().mean()
        print(
            f"state recovery, {method}: {', '.join(summaries)}; "
            f"fraction error {fraction_error:.3f}; {len(assignments)} assigned"
        )


def evaluate_held_out_liver(options):
    """Measure state recovery on sums of liver singlets that are not in the reference."""
    reference, held_out = split_liver_singlets(options, N_REDUCED_REFERENCE_LECS)
    report_state_recovery(reference, held_out, LIVER_PARTNERS)


def evaluate_other_tissues(options):
    """Measure state recovery in other tissues, with a quarter of the singlets held out."""
    for dataset_name, partners in PARTNERS_BY_DATASET.items():
        adata = options.read_dataset(dataset_name)
        adata = adata[adata.obs["cell_type"].isin(partners)]
        reference_mask = np.random.default_rng(0).random(adata.n_obs) < 0.75
        report_state_recovery(adata[reference_mask].copy(), adata[~reference_mask].copy(), partners)


def plant_twofold_genes(adata, cell_mask, gene_indices, rng):
    """Return a copy of `adata` with Poisson(count) added to each count of `gene_indices` in `cell_mask`."""
    counts = adata.X.toarray()
    entries = np.ix_(cell_mask, gene_indices)
    counts[entries] += rng.poisson(counts[entries])
    planted = adata.copy()
    planted.X = sparse.csr_array(counts)
    return planted


def evaluate_planted_genes(options):
    """Plant 50 two-fold genes, or none, in the hepatocytes of 400 doublets."""
    records = []
    for seed in range(50):
        reference, held_out = split_liver_singlets(options, N_REDUCED_REFERENCE_LECS, seed)
        rng = np.random.default_rng(seed)
        hepatocyte_mask = (held_out.obs["cell_type"] == "hepatocyte").to_numpy()
        expressed_indices = np.flatnonzero(sparse.csr_array(held_out.X)[hepatocyte_mask].mean(axis=0) >= 0.2)
        planted_counts = (0, 50) if seed < 10 else (0,)
        methods = ("artificial", "selection") if seed < 5 else ("artificial",)
        for planted_count in planted_counts:
            planted_indices = rng.choice(expressed_indices, planted_count, replace=False)
            source_cells = plant_twofold_genes(held_out, hepatocyte_mask, planted_indices, rng)
            doublets = simulate_doublets(source_cells, LIVER_PARTNERS, 400, capture=1, rng=seed)
            adata = concatenate_cells(reference, doublets)
            sd.tl.deep_doublet(adata, "cell_type", LIVER_PARTNERS, method="likelihood")
            for method in methods:
                sd.tl.neighbor_genes(adata, method=method, sample_key=False)
                significant_genes = sd.get.neighbor_genes(adata).query("significant")["gene"]
                is_planted = significant_genes.isin(adata.var_names[planted_indices])
                records.append(
                    {
                        "method": method,
                        "planted_count": planted_count,
                        "true_positives": is_planted.sum(),
                        "false_positives": (~is_planted).sum(),
                    }
                )
    for (method, planted_count), runs in pd.DataFrame(records).groupby(["method", "planted_count"]):
        error_free_count = (runs["false_positives"] == 0).sum()
        print(f"{method}, {planted_count} planted: {error_free_count} of {len(runs)} runs have no false positive")
        print(
            f"  true positives {runs['true_positives'].head(10).tolist()}, "
            f"false positives {runs['false_positives'].head(10).tolist()} (first ten runs)"
        )


def report_species_fractions(adata):
    """Compare the estimated fractions of human-mouse doublets with their fractions of human counts."""
    sd.tl.deep_doublet(adata, "cell_type", ["HEK293T", "NIH3T3"], method="likelihood")
    doublets = adata[adata.obs["cell_type"] == "doublet"]
    true_fractions = sparse.csr_array(doublets.layers["human"]).sum(axis=1) / sparse.csr_array(doublets.X).sum(axis=1)
    fraction_error = (doublets.obs["deep_doublet_fraction"] - true_fractions).abs().mean()
    print(f"barnyard: mean error of the fraction {fraction_error:.4f}")


def report_hashtag_agreement(adata):
    """Compare the called pairs of cell lines with the hashtags, in the heterotypic doublets."""
    adata = adata[adata.obs["cell_type"] != "negative"].copy()
    hashtags = adata.obs["cell_type"].astype(str)
    sd.tl.doublet_pairs(adata, "cell_type", [hashtag for hashtag in hashtags.unique() if "+" in hashtag])
    is_heterotypic = hashtags.map(lambda hashtag: len(set(hashtag.split("+"))) == 2)
    is_correct = (adata.obs["doublet_pairs"].astype(str) == hashtags)[is_heterotypic]
    is_clear = adata.obs["doublet_pairs_clear"][is_heterotypic]
    print(
        f"hashed lines: {is_correct.sum()} of {len(is_correct)} agree ({is_correct.mean():.3f}); "
        f"of the {is_clear.sum()} clear ones, {is_correct[is_clear].mean():.3f}"
    )


def evaluate_real_doublets(options):
    report_species_fractions(options.read_dataset("barnyard"))
    report_hashtag_agreement(options.read_dataset("hashed_cell_lines"))


def simulate_random_pairs(adata, seed):
    """Replace 40% of each sample's cells by their sums in random pairs."""
    rng = np.random.default_rng(seed)
    cell_types = adata.obs["cell_type"].astype(str).to_numpy()
    indices_by_sample = adata.obs.groupby("sample", observed=True).indices
    pairs = np.vstack(
        [rng.choice(indices, (len(indices) // 5, 2), replace=False) for indices in indices_by_sample.values()]
    )
    first_indices, second_indices = pairs.T
    obs = pd.DataFrame(
        {
            "cell_type": "doublet",
            "sample": adata.obs["sample"].to_numpy()[first_indices],
            "first_type": cell_types[first_indices],
            "second_type": cell_types[second_indices],
        },
        index=[f"pair{index}" for index in range(len(pairs))],
    )
    doublets = anndata.AnnData(adata.X[first_indices] + adata.X[second_indices], obs=obs, var=adata.var)
    return concatenate_cells(adata[np.setdiff1d(np.arange(adata.n_obs), pairs)], doublets)


def assign_random_pairs(adata, partners):
    """Decompose the doublets of `simulate_random_pairs`; return each one's true kind and whether it is assigned."""
    sd.tl.deep_doublet(adata, "cell_type", partners, method="likelihood")
    obs = adata.obs.query("cell_type == 'doublet'")
    has_other_type = ~obs[["first_type", "second_type"]].isin(partners).all(axis=1)
    is_homotypic = obs["first_type"] == obs["second_type"]
    kinds = np.select([has_other_type, is_homotypic], ["other type", "one partner"], "true pair")
    return pd.DataFrame({"kind": kinds, "assigned": obs["deep_doublet_status"] == "assigned"})


def evaluate_random_pairs(options):
    """Count the false enrichments among random pairs, and the fraction of each kind of pair that is assigned."""
    run_count = 20
    for dataset_name, partners in PARTNERS_BY_DATASET.items():
        singlets = options.read_dataset(dataset_name)
        significant_run_count = 0
        assignment_tables = []
        for seed in range(run_count):
            adata = simulate_random_pairs(singlets, seed)
            sd.tl.doublet_pairs(adata, "cell_type")
            significant_run_count += sd.get.doublet_pairs(adata)["significant"].any()
            partner_mask = adata.obs["cell_type"].isin([*partners, "doublet"])
            for has_other_singlets, subset in ((True, adata), (False, adata[partner_mask])):
                assignments = assign_random_pairs(subset.copy(), partners)
                assignment_tables.append(assignments.assign(has_other_singlets=has_other_singlets))
        print(f"{dataset_name}: {significant_run_count} of {run_count} runs call an enriched pair. Fraction assigned:")
        print(pd.concat(assignment_tables).pivot_table("assigned", "has_other_singlets", "kind").round(2))


def measure_evaluation(options):
    """Run `sd.tl.evaluate_doublets` with its defaults."""
    reference, _ = split_liver_singlets(options, N_REFERENCE_LECS)
    report_call("evaluate_doublets", sd.tl.evaluate_doublets, reference, "cell_type", LIVER_PARTNERS)
    print(sd.get.evaluate_doublets(reference).round(4).to_string())


def simulate_large_dataset(options, singlets_per_partner=20_000, n_doublets=50_000):
    """Return singlets that are resampled from the liver cells with Poisson noise, and doublets of the liver cells."""
    liver = options.read_dataset("mouse_liver_singlets")
    rng = np.random.default_rng(0)
    partner_indices = [np.flatnonzero(liver.obs["cell_type"] == partner) for partner in LIVER_PARTNERS]
    cell_indices = np.concatenate([rng.choice(indices, singlets_per_partner) for indices in partner_indices])
    counts = liver.X[cell_indices].astype(np.float32)
    counts.data = rng.poisson(counts.data).astype(np.float32)
    counts.eliminate_zeros()
    obs = pd.DataFrame(
        {"cell_type": np.repeat(LIVER_PARTNERS, singlets_per_partner)},
        index=[f"cell{index}" for index in range(len(cell_indices))],
    )
    singlets = anndata.AnnData(counts, obs=obs, var=liver.var)
    return concatenate_cells(singlets, simulate_doublets(liver, LIVER_PARTNERS, n_doublets))


def measure_large_dataset(options):
    """Time every step except the network on the large data set. The peak memory includes the input."""
    adata = simulate_large_dataset(options)
    report_call("deep_doublet, likelihood", sd.tl.deep_doublet, adata, "cell_type", LIVER_PARTNERS, method="likelihood")
    report_call("split_doublets", sd.get.split_doublets, adata)
    report_call("neighbor_genes, selection", sd.tl.neighbor_genes, adata, method="selection")
    report_call("neighbor_genes", sd.tl.neighbor_genes, adata)
    report_call("doublet_pairs", sd.tl.doublet_pairs, adata, "cell_type")
    report_call("pl.neighbor_genes", sd.pl.neighbor_genes, adata)


def measure_large_network(options):
    """Time the network on the large data set."""
    adata = simulate_large_dataset(options)
    report_call("deep_doublet, network", sd.tl.deep_doublet, adata, "cell_type", LIVER_PARTNERS)


SECTIONS = {
    "training": measure_training,
    "exact": evaluate_noise_free_mixtures,
    "unseen": evaluate_held_out_liver,
    "tissues": evaluate_other_tissues,
    "genes": evaluate_planted_genes,
    "real": evaluate_real_doublets,
    "chance": evaluate_random_pairs,
    "evaluation": measure_evaluation,
    "large": measure_large_dataset,
    "large_network": measure_large_network,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
