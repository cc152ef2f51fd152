"""Modules that are planted in real, otherwise unaltered cells."""

import anndata
import numpy as np
from scipy import sparse
from simulated_modules import get_receptor_mask

# Each module's number of receptors, and of other genes.
MODULE_SIZES = ((5, 20), (8, 0), (10, 30))
FACTOR_KINDS = ("lognormal", "overlapping", "rare")
MIN_MEAN_COUNT = 0.15


def draw_module_genes(cells, module_sizes, shared_count, rng):
    """Return each module's receptor columns, and all of its columns. Neighbors share `shared_count` receptors."""
    is_expressed = np.asarray(cells.X.mean(axis=0)).ravel() > MIN_MEAN_COUNT
    receptor_mask = get_receptor_mask(cells)
    receptors = rng.permutation(np.flatnonzero(is_expressed & receptor_mask)).tolist()
    other_genes = rng.permutation(np.flatnonzero(is_expressed & ~receptor_mask)).tolist()
    receptor_sets = []
    gene_sets = []
    for receptor_count, other_count in module_sizes:
        shared = receptor_sets[-1][-shared_count:] if receptor_sets and shared_count else []
        receptor_sets.append(shared + [receptors.pop() for _ in range(receptor_count - len(shared))])
        gene_sets.append(receptor_sets[-1] + [other_genes.pop() for _ in range(other_count)])
    return receptor_sets, gene_sets


def multiply_genes(cells, factors, gene_sets, rng):
    """Multiply each gene set by its factor per cell: binomial thinning below 1, and added Poisson counts above."""
    counts = sparse.csc_array(cells.X)
    columns = np.unique(np.concatenate(gene_sets))
    original = counts[:, columns].toarray()
    values = original.astype(int)
    depths = counts.sum(axis=1)
    for factor, genes in zip(factors, gene_sets, strict=True):
        indices = columns.searchsorted(genes)
        expected = np.outer(depths, values[:, indices].sum(axis=0)) / depths.sum()
        thinned = rng.binomial(values[:, indices], np.minimum(factor, 1)[:, None])
        values[:, indices] = thinned + rng.poisson(np.maximum(factor - 1, 0)[:, None] * expected)
    scatter = sparse.eye_array(cells.n_vars, format="csr")[columns]
    planted = sparse.csr_array(counts + sparse.csr_array(values - original) @ scatter, dtype=np.float32)
    planted.eliminate_zeros()
    return anndata.AnnData(planted, cells.obs, cells.var)


def plant_modules(adata, group, cell_count, factor_kind, seed):
    """Return `cell_count` cells of `group` with `MODULE_SIZES`, and each module's receptors; or None."""
    rng = np.random.default_rng([seed, cell_count, FACTOR_KINDS.index(factor_kind)])
    rows = np.flatnonzero(adata.obs["cell_type"] == group)
    if len(rows) < cell_count:
        return None
    cells = adata[np.sort(rng.choice(rows, cell_count, replace=False))].copy()
    try:
        receptor_sets, gene_sets = draw_module_genes(cells, MODULE_SIZES, 3 if factor_kind == "overlapping" else 0, rng)
    except IndexError:
        # The cells express too few receptors.
        return None
    shape = (len(MODULE_SIZES), cell_count)
    factors = np.where(rng.random(shape) < 0.08, 4.0, 1.0) if factor_kind == "rare" else rng.lognormal(0, 0.6, shape)
    return multiply_genes(cells, factors, gene_sets, rng), [set(cells.var_names[genes]) for genes in receptor_sets]
