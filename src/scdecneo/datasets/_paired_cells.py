"""Simulated pairs of attached cells."""

import numpy as np
import pandas as pd
from anndata import AnnData, concat
from scipy.sparse import csr_array

from .._io.sparse_output import to_anndata_sparse
from .._stats.counts import compute_depths, select_detected_genes
from .._stats.sums import log_normalize
from ._tissues import pancreas

_PAIRS_PER_SAMPLE = 40
_PLANTED_FOLD_CHANGE = 3
_PCA_GENE_COUNT = 3000
_PCA_COMPONENT_COUNT = 20
# Well-expressed genes of one partner each. The choice is arbitrary, and says nothing about real islets.
_PLANTED_GENES = {
    "beta": ("Scg2", "Igf1r", "Prlr", "Vgf", "G6pc2", "Pam"),
    "endothelial": ("Kdr", "Flt1", "Nrp1", "Egfl7", "Sparc", "Plvap"),
}


def paired_cells() -> AnnData:
    """Load simulated pairs of a beta and an endothelial cell, with a planted effect, among real singlets.

    The pairs are not measurements. Each is the sum of two cells of one sample of :func:`pancreas`, and those cells
    are removed from the singlets. Six genes in each partner are first raised threefold, with count noise. A few
    of the endothelial cells had a stellate cell attached when they were sequenced, so some pairs hold that type too.

    Returns
    -------
    Counts in `X`, and a PCA in ``.obsm["X_pca"]``. ``.obs["cell_type"]`` is ``"doublet"`` for the 80 pairs, and
    ``.obs["true_fraction"]`` is the beta cell's fraction of their molecules. ``.var["planted"]`` names the partner
    in which a gene was raised.
    """
    cells = pancreas()
    rng = np.random.default_rng(0)
    partner_rows = []
    partner_counts = []
    for partner, genes in _PLANTED_GENES.items():
        rows = _draw_rows_per_sample(cells, partner, rng)
        counts = cells.X[rows].toarray()
        columns = cells.var_names.get_indexer(genes)
        counts[:, columns] += rng.poisson((_PLANTED_FOLD_CHANGE - 1) * counts[:, columns]).astype(counts.dtype)
        partner_rows.append(rows)
        partner_counts.append(csr_array(counts))

    beta_counts, endothelial_counts = partner_counts
    pair_counts = beta_counts + endothelial_counts
    pair_obs = pd.DataFrame(
        {
            "cell_type": "doublet",
            "sample": cells.obs["sample"].to_numpy()[partner_rows[0]],
            "true_fraction": compute_depths(beta_counts) / compute_depths(pair_counts),
        },
        index=[f"simulated_pair_{index}" for index in range(pair_counts.shape[0])],
    )
    singlets = cells[np.setdiff1d(np.arange(cells.n_obs), partner_rows)]
    adata = concat(
        [singlets, AnnData(to_anndata_sparse(pair_counts), obs=pair_obs, var=cells.var)], join="outer", merge="same"
    )
    adata.strings_to_categoricals()
    partner_by_gene = {gene: partner for partner, genes in _PLANTED_GENES.items() for gene in genes}
    adata.var["planted"] = pd.Categorical([partner_by_gene.get(gene) for gene in adata.var_names])
    adata.obsm["X_pca"] = _compute_pca(csr_array(adata.X, dtype=np.float32))
    adata.uns["description"] = "Singlets from Baron et al. 2016; the doublets and their planted effect are simulated."
    return adata


def _draw_rows_per_sample(cells: AnnData, cell_type: str, rng: np.random.Generator) -> np.ndarray:
    """Draw `_PAIRS_PER_SAMPLE` row indices of `cell_type` from each sample, without replacement."""
    type_rows = np.flatnonzero(cells.obs["cell_type"] == cell_type)
    rows_by_sample = pd.Series(type_rows).groupby(cells.obs["sample"].to_numpy()[type_rows])
    return np.concatenate([rng.choice(rows, _PAIRS_PER_SAMPLE, replace=False) for _, rows in rows_by_sample])


def _compute_pca(counts: csr_array) -> np.ndarray:
    """Return the principal components of log(1 + counts per 10,000), over the most often detected genes."""
    from sklearn.decomposition import PCA

    # `log_normalize` works in place, and `astype` copies.
    log_counts = log_normalize(counts.astype(np.float32), 1e4)[:, select_detected_genes([counts], _PCA_GENE_COUNT)]
    return PCA(_PCA_COMPONENT_COUNT, svd_solver="randomized", random_state=0).fit_transform(log_counts.toarray())
