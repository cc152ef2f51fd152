"""Accuracy in unseen donors, depth equalization, and the time and memory of `tl.target_combinations`."""

import time

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from measure import measure_call, print_row
from scipy import sparse
from sections import run_sections

import scdecneo as sd
from scdecneo._io.limits import MAX_GENES
from scdecneo.resources._files import load_surface_genes

TARGET = "Endothelial"
DONOR_COLUMNS = {"human_colorectal": "donor", "human_heart_atlas": "sample"}
MIN_DONOR_CELLS = 10


def measure_pair(adata, genes, donor_column):
    """Return the coverage and the margin of `genes` under "and", from plain detection and without the package."""
    is_positive = pd.Series((adata[:, genes].X > 0).toarray().all(axis=1), adata.obs_names)
    is_target = adata.obs["cell_type"] == TARGET
    by_donor = is_positive[is_target].groupby(adata.obs[donor_column], observed=True).agg(["mean", "size"])
    coverage = by_donor["mean"][by_donor["size"] >= MIN_DONOR_CELLS].mean()
    by_type = is_positive[~is_target].groupby(adata.obs["cell_type"], observed=True).agg(["mean", "size"])
    return coverage, coverage - by_type["mean"][by_type["size"] >= MIN_DONOR_CELLS].max()


def rank_markers(adata):
    """Return all genes in the order of `rank_genes_groups` with its defaults."""
    normalized = anndata.AnnData(adata.X.astype(np.float32), adata.obs[["cell_type"]], adata.var[[]])
    sc.pp.normalize_total(normalized, target_sum=1e4)
    sc.pp.log1p(normalized)
    sc.tl.rank_genes_groups(normalized, "cell_type", groups=[TARGET])
    return sc.get.rank_genes_groups_df(normalized, TARGET)["names"]


def evaluate_unseen_donors(options):
    """Give the call a random half of the donors, and measure its combinations in the other half."""
    surface_receptors = load_surface_genes().intersection(sd.resources.receptors())
    for name, donor_column in DONOR_COLUMNS.items():
        adata = options.read_dataset(name)
        donors = adata.obs[donor_column].unique().tolist()
        runs = []
        for seed in range(options.run_count):
            is_input = adata.obs[donor_column].isin(np.random.default_rng(seed).permutation(donors)[::2])
            input_half = adata[is_input].copy()
            unseen_half = adata[~is_input].copy()
            sd.tl.target_combinations(input_half, "cell_type", TARGET, donor_key=donor_column, rng=seed)
            table = sd.get.target_combinations(input_half).head(10)
            coverages, margins = np.array(
                [measure_pair(unseen_half, genes, donor_column) for genes in table["genes"]]
            ).T
            markers = rank_markers(input_half)
            receptor_markers = markers[markers.isin(surface_receptors)]
            # Most of scanpy's markers are not surface receptors, so this gives the search the same choice of genes.
            expressed_genes = input_half.var_names[np.argsort(-input_half.X.getnnz(axis=0))[:MAX_GENES]].tolist()
            sd.tl.target_combinations(
                input_half, "cell_type", TARGET, genes=expressed_genes, donor_key=donor_column, rng=seed
            )
            unrestricted_pair = sd.get.target_combinations(input_half)["genes"][0]
            runs.append(
                {
                    "error": (table["coverage"] - coverages).mean(),
                    "absolute error": (table["coverage"] - coverages).abs().mean(),
                    "in interval": (table["coverage_low"].le(coverages) & table["coverage_high"].ge(coverages)).mean(),
                    "margin": margins[0],
                    "unrestricted margin": measure_pair(unseen_half, unrestricted_pair, donor_column)[1],
                    "receptors": measure_pair(unseen_half, receptor_markers[:2].tolist(), donor_column)[1],
                    "genes": measure_pair(unseen_half, markers[:2].tolist(), donor_column)[1],
                }
            )
            print_row(f"{name}, split {seed}", f"{table['genes'][0]}; scanpy {markers[:2].tolist()}")
        results = pd.DataFrame(runs)
        means = results.mean()
        print_row(
            f"{name}, reported minus unseen coverage of the top ten",
            f"{means['error']:+.3f} (standard error {results['error'].sem():.3f}), absolute "
            f"{means['absolute error']:.3f}, {means['in interval']:.0%} within the interval",
        )
        for column, kind in (("margin", "receptors"), ("margin", "genes"), ("unrestricted margin", "genes")):
            print_row(
                f"{name}, {column} of the top pair against scanpy's two best {kind}",
                f"{means[column]:.3f} against {means[kind]:.3f}; at least as good in "
                f"{(results[column] >= results[kind]).sum()} of {len(results)} splits",
            )


def evaluate_thinned_copy(options):
    """Add the target cells again under another label, at a quarter of their depth."""
    for name, donor_column in DONOR_COLUMNS.items():
        adata = options.read_dataset(name)
        thinned = adata[adata.obs["cell_type"] == TARGET].copy()
        thinned.X.data = np.random.default_rng(0).binomial(thinned.X.data.astype(np.int64), 0.25).astype(adata.X.dtype)
        thinned.obs["cell_type"] = "copy"
        combined = anndata.concat([adata, thinned], keys=["original", "copy"], index_unique="-")
        for size, gate in ((2, "and"), (3, "and"), (2, "or")):
            sd.tl.target_combinations(combined, "cell_type", TARGET, size=size, gate=gate, donor_key=donor_column)
            table = sd.get.target_combinations(combined).head(10)
            shares = sd.get.target_combinations(combined, table="cell_types").query("cell_type == 'copy'")
            ratios = shares["off_target"].to_numpy()[:10] / table["coverage"]
            print_row(
                f"{name}, {size} genes, {gate}",
                f"the copy is the worst type in {(table['off_target_type'] == 'copy').sum()} of the top ten, at "
                f"{ratios[0]:.0%} of the first one's coverage (mean {ratios.mean():.0%}, minimum {ratios.min():.0%})",
            )


def resample_heart(options, cell_count, receptor_count):
    """Return `cell_count` draws of the heart's cells, and the receptors that most of them have."""
    adata = options.read_dataset("human_heart_atlas")
    detection = pd.Series(adata.X.getnnz(axis=0), adata.var_names)
    receptors = detection[detection.index.isin(sd.resources.receptors())].nlargest(receptor_count).index
    rows = np.random.default_rng(0).integers(adata.n_obs, size=cell_count)
    obs = adata.obs[["cell_type", "sample"]].iloc[rows].set_axis(np.arange(cell_count).astype(str))
    return anndata.AnnData(adata.X[rows], obs, adata.var[[]]), receptors.tolist()


def simulate_dense_tissue(options, cell_count, receptor_count):
    """Return ten types that each have every receptor in 5% of their cells or more, so that no gene is filtered."""
    rng = np.random.default_rng(0)
    receptors = sd.resources.receptors()[:receptor_count]
    rates = 0.06 + rng.lognormal(-2.5, 1, receptor_count) * rng.lognormal(0, 0.5, (10, receptor_count))
    blocks = [sparse.csr_array(rng.poisson(row, (cell_count // 10, receptor_count)), dtype=np.float32) for row in rates]
    columns = {
        "cell_type": np.repeat([TARGET, *"ABCDEFGHI"], cell_count // 10),
        "sample": rng.integers(20, size=cell_count).astype(str),
    }
    obs = pd.DataFrame(columns, np.arange(cell_count).astype(str), dtype="category")
    return anndata.AnnData(sparse.vstack(blocks, "csr"), obs, pd.DataFrame(index=receptors)), receptors


def measure_triples(options, create_input):
    sd.tl.target_combinations(sd.datasets.pancreas(), size=3)
    adata, receptors = create_input(options, cell_count=100_000, receptor_count=1_500)
    for label, gate in (("and, with the comberons", "and"), ("and", "and"), ("or", "or")):
        start = time.process_time()
        measurement = measure_call(sd.tl.target_combinations, adata, size=3, gate=gate, genes=receptors, n_jobs=2)
        print_row(
            label,
            f"{time.process_time() - start:.1f} CPU s, {measurement}, {measurement.added_gigabytes:.2f} GB added; "
            f"{adata.uns['target_combinations']['params']['n_candidates']:,} genes expressed",
        )


SECTIONS = {
    "donors": evaluate_unseen_donors,
    "depth": evaluate_thinned_copy,
    "heart": lambda options: measure_triples(options, resample_heart),
    "dense": lambda options: measure_triples(options, simulate_dense_tissue),
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
