"""Split the counts of decomposed doublets between the partners.

Under the mixture of `matching`, with fractions f and fitted profiles p, partner k's expected count of gene g is::

    x_kg = x_g * f_k * p_kg / sum_j f_j * p_jg
"""

import numpy as np
from anndata import AnnData
from scipy.sparse import csr_array, vstack

from ..._io.features import load_frame
from ..._io.input import Input
from ..._io.sparse_output import to_anndata_sparse
from ..._parallel.threads import split_range
from ..._stats.counts import DOUBLETS_PER_BLOCK
from ..inputs import read_row_groups
from ..mixture import compute_entry_rates, split_counts
from .result import CellTypeModel, Decomposition, select_present_cells

# With a larger fraction of genes that the decomposition lacks, the genes are taken to have been renamed.
_MAX_NEW_GENE_FRACTION = 0.5
# The log rate of a gene that the decomposition lacks. It is equal in all partners, so the fractions split that gene.
_NEW_GENE_LOG_RATE = -10


def split_doublet_counts(inputs: Input, decomposition: Decomposition) -> AnnData:
    """Return the doublets that are in `inputs`, with one layer of expected counts per partner."""
    doublets = select_present_cells(inputs.adata, decomposition.doublets, "doublets")
    [counts] = read_row_groups(inputs.matrix, [doublets.rows])
    gene_indices = _locate_genes(inputs, decomposition, counts.shape[1])
    doublet_indices = decomposition.doublets.index.get_indexer(doublets.table.index)
    models = [_align_model(model, gene_indices, doublet_indices) for model in decomposition.partners.values()]
    fractions = decomposition.get_fractions(doublets.table)

    blocks: list[list[csr_array]] = []
    for rows in split_range(counts.shape[0], DOUBLETS_PER_BLOCK):
        block = counts[rows]
        rates = [
            compute_entry_rates(block, model.intercept, model.loadings, model.coordinates[rows]) for model in models
        ]
        blocks.append(split_counts(block, np.array(rates), fractions[rows]))
    layers = {}
    for number, partner_blocks in enumerate(zip(*blocks, strict=True), start=1):
        layers[f"partner_{number}"] = vstack(partner_blocks, format="csr")
    return AnnData(
        to_anndata_sparse(counts),
        obs=load_frame(inputs.adata.obs).iloc[doublets.rows].copy(),
        var=inputs.matrix.var.copy(),
        layers={name: to_anndata_sparse(layer) for name, layer in layers.items()},
        uns={"partners": list(decomposition.partners)},
    )


def _locate_genes(inputs: Input, decomposition: Decomposition, gene_count: int) -> np.ndarray:
    """Return the index in `decomposition.genes` of each of the `gene_count` genes of `inputs`, or -1."""
    columns = inputs.genes.locate_exact(decomposition.genes)
    is_present = columns >= 0
    gene_indices = np.full(gene_count, -1)
    gene_indices[columns[is_present]] = np.flatnonzero(is_present)
    if (gene_indices < 0).mean() > _MAX_NEW_GENE_FRACTION:
        raise ValueError(
            "Most genes have other names than when the doublets were decomposed. Run `sd.tl.deep_doublet` again."
        )
    return gene_indices


def _align_model(model: CellTypeModel, gene_indices: np.ndarray, doublet_indices: np.ndarray) -> CellTypeModel:
    """Return `model` for the genes and doublets at these indices. A gene index of -1 gets a constant rate."""
    is_new = gene_indices < 0
    return model._replace(
        intercept=np.where(is_new, _NEW_GENE_LOG_RATE, model.intercept[gene_indices]),
        loadings=np.where(is_new[:, None], 0, model.loadings[gene_indices]),
        coordinates=model.coordinates[doublet_indices],
    )
