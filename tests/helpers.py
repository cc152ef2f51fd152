"""Simulated data, input variants and assertions that several test modules share."""

from functools import cache
from pathlib import Path

import anndata
import dask.array
import mudata
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import scdecneo as sd

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"


def to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def _mix_index_dtypes(matrix):
    matrix = sparse.csr_array(matrix, copy=True)
    matrix.indptr = matrix.indptr.astype(np.int64)
    return matrix


def _add_explicit_zeros(matrix):
    values = to_dense(matrix)
    rows, columns = np.nonzero((values != 0) | (np.arange(values.shape[1]) % 3 == 0))
    return sparse.csr_array((values[rows, columns], (rows, columns)), shape=values.shape)


def _reverse_index_order(matrix):
    reversed_matrix = sparse.csr_array(to_dense(matrix)[:, ::-1])
    return sparse.csr_array(
        (reversed_matrix.data, matrix.shape[1] - 1 - reversed_matrix.indices, reversed_matrix.indptr),
        shape=matrix.shape,
    )


def _to_dense_dask(matrix):
    return dask.array.from_array(to_dense(matrix), chunks=(97, 211))


def _to_sparse_dask(matrix, chunk_type=sparse.csr_array):
    return dask.array.from_array(chunk_type(matrix), chunks=(97, -1), asarray=False)


# Each converts a count matrix with values below 256 to another representation of the same values.
ARRAY_TYPES = {
    "dense": to_dense,
    "matrix": lambda matrix: sparse.csr_matrix(matrix).todense(),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_matrix,
    "csr_array": sparse.csr_array,
    "csc_array": sparse.csc_array,
    "uint8": lambda matrix: sparse.csr_array(matrix).astype(np.uint8),
    "int64": lambda matrix: to_dense(matrix).astype(np.int64),
    "float16": lambda matrix: to_dense(matrix).astype(np.float16),
    "float64": lambda matrix: sparse.csr_array(matrix).astype(np.float64),
    "mixed_index_dtypes": _mix_index_dtypes,
    "stored_zeros": _add_explicit_zeros,
    "unsorted_indices": _reverse_index_order,
    "dask": _to_dense_dask,
    "dask_csr_array": _to_sparse_dask,
    "dask_csr_matrix": lambda matrix: _to_sparse_dask(matrix, sparse.csr_matrix),
}

PAPER_RECEPTORS = "PTPRB TEK TIE1 CD93 PECAM1 ENG RAMP2 ADGRL4 CDH5 KDR ESAM ADGRF5 FLT1".split()


def shuffle_genes(adata, seed):
    """Shuffle every gene across the cells of each type and sample."""
    rng = np.random.default_rng(seed)
    values = to_dense(adata.X).copy()
    for cell_indices in adata.obs.groupby(["cell_type", "sample"], observed=True).indices.values():
        values[cell_indices] = rng.permuted(values[cell_indices], axis=0)
    return AnnData(sparse.csr_array(values), obs=adata.obs.copy(), var=adata.var.copy())


def redraw_counts(adata, seed):
    """Draw every cell from the mean profile of its type and sample, keeping its total count."""
    rng = np.random.default_rng(seed)
    values = to_dense(adata.X).astype(np.int64)
    for cell_indices in adata.obs.groupby(["cell_type", "sample"], observed=True).indices.values():
        profile = values[cell_indices].sum(axis=0)
        values[cell_indices] = rng.multinomial(values[cell_indices].sum(axis=1), profile / profile.sum())
    return AnnData(sparse.csr_array(values), obs=adata.obs.copy(), var=adata.var.copy())


@cache
def _select_gene_names(n_receptors, n_genes):
    """Return receptors, then 30 network neighbors of the first 20, then other genes.

    Every gene has a mouse homolog whose symbol differs only in case.
    """
    rng = np.random.default_rng(0)
    homologs = sd.resources.homologs("mouse")
    edges = sd.resources.network()
    shared_symbols = set(homologs["human_symbol"][homologs["symbol"].str.upper() == homologs["human_symbol"]])
    degrees = edges.stack().value_counts()
    candidates = sorted(shared_symbols & set(degrees.index[degrees.between(10, 300)]))

    anchors = ["KDR", "FLT1"]
    paper_receptors = set(sd.resources.receptors(paper=True))
    default_receptors = set(sd.resources.receptors())
    other_receptors = [gene for gene in candidates if gene in paper_receptors and gene not in anchors]
    receptors = [*anchors, *rng.permutation(other_receptors)]
    receptors = [gene for gene in receptors if gene in default_receptors][:n_receptors]

    non_receptors = [gene for gene in candidates if gene not in paper_receptors and gene not in default_receptors]
    edge_counts = edges[edges.isin(receptors[:20]).any(axis=1)].stack().value_counts()
    neighbors = sorted(non_receptors, key=lambda gene: -edge_counts.get(gene, 0))[:30]
    return [*receptors, *neighbors, *rng.permutation(sorted(set(non_receptors) - set(neighbors)))][:n_genes]


def simulate_tissue(seed=0, *, n_samples=6, n_target=40, n_other=30, n_receptors=120, n_genes=400, strength=0.8):
    """Simulate Poisson counts with a planted comberon.

    In endothelial cells, the first 20 receptors and their 30 network neighbors have the log rate 0.8 + `strength` * z,
    with one standard normal z per cell. `n_target` and `n_other` are cell counts per sample.
    """
    rng = np.random.default_rng(seed)
    genes = _select_gene_names(n_receptors, n_genes)
    is_target = np.tile(np.arange(n_target + n_other) < n_target, n_samples)
    log_rate = np.tile(rng.normal(-1.2, 0.7, n_genes), (len(is_target), 1))
    log_rate[:, n_receptors:] += 1
    program_genes = np.r_[:20, n_receptors : n_receptors + 30]
    log_rate[np.ix_(is_target, program_genes)] = 0.8 + strength * rng.normal(size=(is_target.sum(), 1))
    counts = rng.poisson(np.exp(log_rate + rng.normal(0, 0.3, (len(is_target), 1)))).clip(max=255)
    obs = pd.DataFrame(
        {
            "cell_type": pd.Categorical(np.where(is_target, "endothelial", "fibroblast")),
            "sample": pd.Categorical(np.repeat([f"s{i}" for i in range(n_samples)], n_target + n_other)),
        },
        index=[f"cell{i}" for i in range(len(is_target))],
    )
    var = pd.DataFrame({"planted": np.arange(n_genes) < 20}, index=[str(gene) for gene in genes])
    return AnnData(sparse.csr_array(counts.astype(np.float32)), obs=obs, var=var)


def rename_to_mouse(adata, column="symbol"):
    """Rename each human gene to `column` of the mouse homolog with the same symbol, and drop genes without one."""
    homologs = sd.resources.homologs("mouse").query("ensembl != ''")
    homologs = homologs[homologs["symbol"].str.upper() == homologs["human_symbol"]]
    names = homologs.drop_duplicates("human_symbol").set_index("human_symbol")[column]
    mouse = adata[:, adata.var_names.isin(names.index)].copy()
    mouse.var_names = names.loc[mouse.var_names].tolist()
    return mouse


def run_comberons(adata, **options):
    sd.tl.comberons(adata, **{"n_bootstrap": 12, **options})
    return adata


def assert_same_comberons(first, second, by="symbol"):
    tables = [sd.get.comberons(adata).set_index(by) for adata in (first, second)]
    pd.testing.assert_frame_equal(*tables, check_dtype=False, check_index_type=False, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(sd.get.distances(first), sd.get.distances(second), rtol=1e-4)


def write_and_read(data, directory, suffix):
    path = directory / f"stored.{suffix}"
    is_mudata = isinstance(data, mudata.MuData)
    if suffix == "zarr":
        data.write_zarr(path)
        return mudata.read_zarr(path) if is_mudata else anndata.read_zarr(path)
    data.write(path)
    return mudata.read_h5mu(path) if is_mudata else anndata.read_h5ad(path)


def _scale_rows(matrix, factors):
    return sparse.csr_array(sparse.diags_array(factors) @ matrix, dtype=np.float32)


def _compute_totals(matrix):
    return np.maximum(np.asarray(matrix.sum(axis=1)).ravel(), 1)


def _normalize_totals(counts, target_sum):
    return _scale_rows(counts, target_sum / _compute_totals(counts))


def _apply_log1p(matrix, base=np.e):
    return matrix.log1p() / np.float32(np.log(base))


def _subtract_ambient(counts):
    """Subtract the expected ambient part from each count, as SoupX does, which gives non-integer values."""
    ambient_profile = np.asarray(counts.sum(axis=0)).ravel() / counts.sum()
    corrected = counts.tocoo().astype(np.float32)
    ambient_counts = 0.1 * _compute_totals(counts)[corrected.row] * ambient_profile[corrected.col]
    corrected.data = np.maximum(corrected.data - ambient_counts, 0)
    return corrected.tocsr()


def _scale_entries(counts):
    """Multiply each count by an independent random fraction, as decontX does."""
    scaled = counts.astype(np.float32)
    scaled.data *= np.random.default_rng(0).beta(8, 1, counts.nnz).astype(np.float32)
    return scaled


def _simulate_size_factors(counts):
    totals = _compute_totals(counts)
    return totals / totals.mean() * np.random.default_rng(0).lognormal(0, 0.25, counts.shape[0])


def _simulate_scran(counts):
    return _apply_log1p(_scale_rows(counts, 1 / _simulate_size_factors(counts)), 2)


def _simulate_sctransform(counts):
    corrected = _normalize_totals(counts, np.median(_compute_totals(counts)))
    corrected.data = np.random.default_rng(0).poisson(corrected.data).astype(np.float32)
    return _apply_log1p(corrected)


# A transformation of CSR counts by a common pipeline, and the kind of values that must be detected in its output.
PREPROCESSING_CASES = {
    "times_0.97": (lambda counts: counts * np.float32(0.97), "fractional counts"),
    "per_volume": (lambda counts: _scale_rows(counts, 1 / 500 / _simulate_size_factors(counts)), "fractional counts"),
    "soupx": (_subtract_ambient, "fractional counts"),
    "decontx": (_scale_entries, "fractional counts"),
    "log_only": (_apply_log1p, "logged counts"),
    "log2_only": (lambda counts: _apply_log1p(counts, 2), "logged counts"),
    "per_10k": (lambda counts: _normalize_totals(counts, 1e4), "normalised"),
    "log_per_10k": (lambda counts: _apply_log1p(_normalize_totals(counts, 1e4)), "log-normalised"),
    "log2_per_million": (lambda counts: _apply_log1p(_normalize_totals(counts, 1e6), 2), "log-normalised"),
    "scran": (_simulate_scran, "log-normalised"),
    "sct": (_simulate_sctransform, "log-normalised"),
    "soupx_log_per_10k": (
        lambda counts: _apply_log1p(_normalize_totals(_subtract_ambient(counts), 1e4)),
        "log-normalised",
    ),
    "decontx_scran": (lambda counts: _simulate_scran(_scale_entries(counts)), "log-normalised"),
}


def _simulate_seurat_disk_export(adata):
    """Scale a subset of the genes in `.X`, and keep the counts in a `.raw` whose gene names are in a column."""
    raw = AnnData(adata.X, var=pd.DataFrame({"_index": adata.var_names}, np.arange(adata.n_vars).astype(str)))
    adata = adata[:, :250].copy()
    adata.X = to_dense(adata.X) - 0.5
    adata.raw = raw
    return adata


def _filter_features(adata):
    """Set two thirds of the genes to 0 in `.X` and flag them, as CELLxGENE does. `.raw` keeps the counts."""
    adata.raw = adata.copy()
    is_filtered = np.arange(adata.n_vars) % 3 > 0
    adata.X = np.where(is_filtered, 0, to_dense(adata.X))
    adata.var["feature_is_filtered"] = is_filtered
    adata.var["feature_type"] = "protein_coding"
    return adata


def _format_gene_names(adata, template):
    adata.var_names = [template.format(name=name, index=index) for index, name in enumerate(adata.var_names)]
    return adata


def _split_first_gene(adata, duplicate_name, first_moved_cell):
    """Move the first gene's counts, from row `first_moved_cell` on, to a new column named `duplicate_name`."""
    values = np.pad(to_dense(adata.X), [(0, 0), (0, 1)])
    values[first_moved_cell:, -1] = values[first_moved_cell:, 0]
    values[first_moved_cell:, 0] = 0
    var = pd.DataFrame(index=[*adata.var_names, duplicate_name])
    return AnnData(sparse.csr_array(values), adata.obs, var)


def add_non_gene_features(adata, column, kind):
    """Add 30 abundant features of type `kind`, which is recorded in ``.var[column]`` unless `column` is None."""
    values = np.random.default_rng(0).poisson(50, (adata.n_obs, 30))
    names = [f"chr1:{index + 1}000-{index + 1}500" if kind == "Peaks" else f"tag{index}" for index in range(30)]
    var = pd.DataFrame(index=[*adata.var_names, *names])
    if column:
        var[column] = ["Gene Expression"] * adata.n_vars + [kind] * 30
    return AnnData(sparse.csr_array(np.hstack([to_dense(adata.X), values]), dtype=np.float32), adata.obs, var)


# Each changes how the genes of an object are stored or named. The first gene must be KDR.
GENE_NAMING_CASES = {
    "seurat_disk": _simulate_seurat_disk_export,
    "feature_is_filtered": _filter_features,
    "cell_ranger_prefix": lambda adata: _format_gene_names(adata, "GRCh38___{name}"),
    "seurat_prefix": lambda adata: _format_gene_names(adata, "GRCh38-{name}"),
    "symbol_and_id": lambda adata: _format_gene_names(adata, "{name} (ENSG{index:011})"),
    "outer_join": lambda adata: _split_first_gene(adata, "ENSG00000128052", adata.n_obs // 2),
    "numbered_copy": lambda adata: _split_first_gene(adata, "KDR-1", 0),
    "antibodies": lambda adata: add_non_gene_features(adata, "feature_types", "Antibody Capture"),
    "guides": lambda adata: add_non_gene_features(adata, "feature_type", "CRISPR Guide Capture"),
    "proteins": lambda adata: add_non_gene_features(adata, "modality", "ADT"),
    "peaks": lambda adata: add_non_gene_features(adata, None, "Peaks"),
}
