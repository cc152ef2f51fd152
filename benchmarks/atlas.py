"""Write a simulated atlas with a planted comberon to an h5ad file, and time its analysis from that file."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from measure import measure_call
from scipy import sparse

import scdecneo as sd

N_GENES = 20_000
N_RECEPTORS = 1200
N_PLANTED_RECEPTORS = 30
N_DOWNSTREAM_GENES = 200
N_OTHER_TYPES = 9
MEAN_DEPTH = 1050
CELLS_PER_BLOCK = 5000


def draw_gene_names(rng):
    """Return `N_GENES` human symbols, of which the first `N_RECEPTORS` are receptors."""
    receptors = rng.choice(sd.resources.receptors(), N_RECEPTORS, replace=False)
    symbols = sd.resources.gene_names()["symbol"].to_numpy(dtype=str)
    other_genes = rng.choice(np.setdiff1d(symbols, sd.resources.receptors()), N_GENES - N_RECEPTORS, replace=False)
    return [str(name) for name in (*receptors, *other_genes)]


def draw_count_block(gene_lookup, target_mask, rng):
    """Draw counts from one profile at log-normal depths, and add one gene program to the cells in `target_mask`.

    `gene_lookup` holds gene indices in the proportions of the profile, so a uniform draw from it samples a molecule.
    """
    cell_count = len(target_mask)
    size_factors = rng.lognormal(-0.045, 0.3, cell_count)
    # A csr_array keeps int64 indices if any of its index arrays has them, which would enlarge the file by half.
    indptr = np.append(0, np.cumsum((MEAN_DEPTH * size_factors).astype(int))).astype(np.int32)
    gene_indices = gene_lookup[rng.integers(len(gene_lookup), size=indptr[-1], dtype=np.int32)]
    cell_indices = np.repeat(np.arange(cell_count, dtype=np.int32), np.diff(indptr))
    # One sort orders the gene indices within every cell.
    gene_indices = np.sort(cell_indices * N_GENES + gene_indices) % N_GENES
    molecules = np.ones(len(gene_indices), np.float32)
    counts = sparse.csr_array((molecules, gene_indices, indptr), shape=(cell_count, N_GENES))
    counts.sum_duplicates()

    program_genes = np.r_[:N_PLANTED_RECEPTORS, N_RECEPTORS : N_RECEPTORS + N_DOWNSTREAM_GENES].astype(np.int32)
    program_rates = (size_factors * rng.lognormal(-1, 0.7, cell_count))[target_mask]
    program_shape = (len(program_rates), len(program_genes))
    program_counts = sparse.coo_array(rng.poisson(program_rates[:, None], program_shape).astype(np.float32))
    target_indices = np.flatnonzero(target_mask).astype(np.int32)
    coordinates = (target_indices[program_counts.row], program_genes[program_counts.col])
    return counts + sparse.csr_array((program_counts.data, coordinates), shape=counts.shape)


def write_atlas(path, n_other, n_target, n_samples):
    """Write the cells in random order. Every gene is near the 5% detection threshold, which is the slowest case."""
    rng = np.random.default_rng(0)
    gene_names = draw_gene_names(rng)
    profile = rng.lognormal(0, 0.4, N_GENES)
    profile[:N_RECEPTORS] += 0.5
    gene_lookup = rng.choice(N_GENES, 2**22, p=profile / profile.sum()).astype(np.int32)
    cell_count = n_other + n_target
    target_mask = rng.permutation(np.arange(cell_count) < n_target)
    obs = pd.DataFrame(
        {
            "cell_type": pd.Categorical(np.where(target_mask, "endothelial", "other")),
            "sample": pd.Categorical(rng.integers(n_samples, size=cell_count).astype(str)),
        },
        index=[f"cell{index}" for index in range(cell_count)],
    )
    temporary_path = path.with_suffix(".part.h5ad")
    anndata.AnnData(obs=obs, var=pd.DataFrame(index=gene_names)).write_h5ad(temporary_path)
    with h5py.File(temporary_path, "a") as file:
        for start in range(0, cell_count, CELLS_PER_BLOCK):
            block = draw_count_block(gene_lookup, target_mask[start : start + CELLS_PER_BLOCK], rng)
            if start == 0:
                anndata.io.write_elem(file, "X", block, dataset_kwargs={"indptr_dtype": "int64", "chunks": (2**18,)})
            else:
                anndata.io.sparse_dataset(file["X"]).append(block)
    temporary_path.rename(path)


def measure_analysis(adata, mode):
    """Run `sd.tl.comberons` on `adata` as `mode` specifies, and return the measurement."""
    if mode == "cluster":
        from distributed import Client

        with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
            return measure_call(sd.tl.comberons, adata, client=client)
    if mode == "each":
        other_labels = np.char.add("type ", (np.arange(adata.n_obs) % N_OTHER_TYPES).astype(str))
        is_other = adata.obs["cell_type"] == "other"
        adata.obs["cell_type"] = pd.Categorical(np.where(is_other, other_labels, "endothelial"))
        return measure_call(sd.tl.comberons, adata, group="each")
    return measure_call(sd.tl.comberons, adata)


def summarize_result(adata):
    gene_table = sd.get.comberons(adata, group="endothelial")
    is_planted = gene_table.index.isin(adata.var_names[:N_PLANTED_RECEPTORS])
    return {
        "member_count": int(gene_table["member"].sum()),
        "planted_member_count": int(gene_table["member"][is_planted].sum()),
        "gene_count": len(gene_table),
        "trusted_comberon_count": int(sd.get.combinations(adata)["trusted"].sum()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the directory of the atlas, which is written if it is missing")
    parser.add_argument("n_other", type=int, help="the number of cells outside the target type")
    parser.add_argument("n_target", type=int, help="the number of cells of the target type")
    parser.add_argument("n_samples", type=int, help="the number of samples")
    parser.add_argument("--mode", choices=["write", "backed", "lazy", "cluster", "each"], default="backed")
    arguments = parser.parse_args()
    path = arguments.directory / f"atlas_{arguments.n_other}_{arguments.n_target}_{arguments.n_samples}.h5ad"
    if not path.exists():
        write_atlas(path, arguments.n_other, arguments.n_target, arguments.n_samples)
    if arguments.mode == "write":
        return
    adata = anndata.experimental.read_lazy(path) if arguments.mode == "lazy" else anndata.read_h5ad(path, backed="r")
    measurement = measure_analysis(adata, arguments.mode)
    print(json.dumps(asdict(measurement) | summarize_result(adata)))


if __name__ == "__main__":
    main()
