"""Counts that are simulated from real cells, with planted gene modules or without any."""

from typing import NamedTuple

import anndata
import numpy as np
from scipy import sparse

import scdecneo as sd

# For each module, the number of receptors and the number of other genes.
MODULE_SIZES = ((5, 40), (10, 0), (20, 40))
CELLS_PER_BLOCK = 2000


class ModuleScore(NamedTuple):
    """The agreement of reported modules with planted ones."""

    # The mean, over the planted modules, of the F1 score of the best-matching reported module.
    f1: float
    false_gene_count: int
    reported_gene_count: int


def get_receptor_mask(adata):
    symbols = sd.pp.map_homologs(adata, copy=True).var["human_symbol"]
    return symbols.isin(sd.resources.receptors()).to_numpy()


def compute_expected_counts(counts, samples):
    """Return each cell's depth times the mean profile of its sample, for dense `counts`."""
    expected = np.zeros(counts.shape, dtype=np.float32)
    for sample in np.unique(samples):
        cell_mask = samples == sample
        sample_counts = counts[cell_mask]
        expected[cell_mask] = np.outer(sample_counts.sum(axis=1), sample_counts.sum(axis=0)) / sample_counts.sum()
    return expected


def simulate_modules(adata, group, seed, module_sizes=MODULE_SIZES, sigma=0.6, shape=5, n_cells=None):
    """Redraw the cells of type `group` from a gamma-Poisson model with planted modules.

    The count of gene g in cell c is Poisson(m[c, g] * e[c, g] * f[c, module(g)]). Here m is the expected count,
    e ~ Gamma(`shape`, 1 / `shape`) is 1 if `shape` is None, and f is log-normal with mean 1 and log-scale SD `sigma`,
    or 1 for genes outside the modules. `n_cells` resamples the cells of `group` to that number.

    Return the data, in which the other cell types are unchanged, and the set of receptors of each module.
    """
    rng = np.random.default_rng(seed)
    target_mask = (adata.obs["cell_type"] == group).to_numpy()
    target = adata[target_mask]
    expected = compute_expected_counts(target.X.toarray().astype(np.float64), target.obs["sample"].to_numpy(str))
    if n_cells is None:
        cell_indices = np.arange(target.n_obs)
    else:
        cell_indices = rng.choice(target.n_obs, n_cells, replace=n_cells > target.n_obs)

    is_expressed = expected.mean(axis=0) > 0.1
    is_receptor = get_receptor_mask(adata)
    unused_receptors = list(rng.permutation(np.flatnonzero(is_expressed & is_receptor)))
    unused_other_genes = list(rng.permutation(np.flatnonzero(is_expressed & ~is_receptor)))
    module_receptors = []
    module_genes = []
    for receptor_count, other_gene_count in module_sizes:
        receptors = [unused_receptors.pop() for _ in range(receptor_count)]
        other_genes = [unused_other_genes.pop() for _ in range(other_gene_count)]
        module_receptors.append(set(adata.var_names[receptors]))
        module_genes.append(receptors + other_genes)

    count_blocks = []
    block_count = -(-len(cell_indices) // CELLS_PER_BLOCK)
    for block_indices in np.array_split(cell_indices, block_count):
        rates = expected[block_indices]
        if shape is not None:
            rates *= rng.standard_gamma(shape, rates.shape, np.float32) / shape
        for gene_indices in module_genes:
            rates[:, gene_indices] *= rng.lognormal(-(sigma**2) / 2, sigma, (len(block_indices), 1))
        count_blocks.append(sparse.csr_array(rng.poisson(rates), dtype=np.float32))
    obs = target.obs.iloc[cell_indices].set_axis([f"drawn{index}" for index in range(len(cell_indices))])
    simulated = anndata.AnnData(sparse.vstack(count_blocks, "csr"), obs, adata.var)
    return anndata.concat([simulated, adata[~target_mask]]), module_receptors


def compute_f1(first_genes, second_genes):
    return 2 * len(first_genes & second_genes) / (len(first_genes) + len(second_genes))


def score_modules(reported_modules, planted_modules):
    """Compare two lists of gene sets. `f1` is NaN if `planted_modules` is empty."""
    best_f1_scores = [
        max((compute_f1(planted, reported) for reported in reported_modules), default=0) for planted in planted_modules
    ]
    reported_genes = set().union(*reported_modules)
    return ModuleScore(
        f1=float(np.mean(best_f1_scores)) if best_f1_scores else np.nan,
        false_gene_count=len(reported_genes.difference(*planted_modules)),
        reported_gene_count=len(reported_genes),
    )


def add_doublets(adata, group, fraction, seed):
    """Add the counts of a cell of another type, from the same sample, to `fraction` of the cells of type `group`."""
    rng = np.random.default_rng(seed)
    target_mask = (adata.obs["cell_type"] == group).to_numpy()
    samples = adata.obs["sample"].to_numpy(str)
    eligible_indices = np.flatnonzero(target_mask & np.isin(samples, samples[~target_mask]))
    cell_indices = rng.choice(eligible_indices, int(fraction * target_mask.sum()), replace=False)
    partner_indices = [rng.choice(np.flatnonzero(~target_mask & (samples == samples[index]))) for index in cell_indices]
    weights = np.ones(len(cell_indices), np.float32)
    partner_matrix = sparse.csr_array((weights, (cell_indices, partner_indices)), shape=(adata.n_obs, adata.n_obs))
    counts = sparse.csr_array(adata.X)
    return anndata.AnnData(counts + partner_matrix @ counts, adata.obs.copy(), adata.var.copy())
