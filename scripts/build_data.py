"""Rebuild the bundled reference data and example data from the source tables that docs/data.md lists.

Usage: python scripts/build_data.py RESOURCES_DIRECTORY DATA_DIRECTORY
"""

import gzip
import shutil
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from scdecneo.resources._files import get_current_symbol

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "src" / "scdecneo"
COPIED_FILES = (
    "ligands.txt",
    "pairs_ramilowski2015.tsv",
    "pairs_connectomedb2020.tsv",
    "go_biological_process.gmt.gz",
    "go_locations.tsv.gz",
    "surface_proteins.tsv.gz",
    "drugs_gtopdb.tsv.gz",
)
# Cell types that match this pattern are not subsampled.
UNSAMPLED_TYPES_PATTERN = "endothel|stellate|fibroblast|pericyte|smooth muscle|adventitial"


def read_table(path, header=0):
    return pd.read_csv(path, sep="\t", header=header, dtype=str, keep_default_na=False)


def write_table(table, path):
    path.write_bytes(gzip.compress(table.to_csv(sep="\t", index=False).encode(), mtime=0))


def write_receptor_complexes(interactors, path):
    """Write the receptors with several subunits among CellPhoneDB's `interactors`, such as "VEGFA-FLT1+KDR"."""
    receptors = {entry.rpartition("-")[2] for entry in interactors}
    path.write_text("".join(f"{receptor}\n" for receptor in sorted(receptors) if "+" in receptor))


def build_resources(source_directory, output_directory):
    for name in COPIED_FILES:
        shutil.copyfile(source_directory / name, output_directory / name)
    shutil.copyfile(source_directory / "receptors.txt", output_directory / "decneo_receptors.txt")
    interactors = read_table(source_directory / "pairs_cellphonedb5.tsv.gz")["interactors"]
    write_receptor_complexes(interactors, output_directory / "receptor_complexes.txt")
    hgnc = read_table(source_directory / "hgnc.tsv.gz").rename(
        columns={
            "prev_symbols": "previous",
            "alias_symbols": "aliases",
            "ensembl_gene_id": "ensembl",
            "entrez_id": "entrez",
        }
    )
    write_table(hgnc, output_directory / "hgnc.tsv.gz")

    homologs = read_table(source_directory / "homologs.tsv.gz").rename(columns={"support_n": "support"})
    # The Ensembl id is stable when a symbol changes.
    symbol_by_id = hgnc[hgnc["ensembl"] != ""].drop_duplicates("ensembl").set_index("ensembl")["symbol"]
    is_outdated = ~homologs["human_symbol"].isin(hgnc["symbol"])
    updated_symbols = homologs["human_ensembl"].map(symbol_by_id).where(is_outdated)
    homologs["human_symbol"] = updated_symbols.fillna(homologs["human_symbol"])
    homologs = homologs.replace({"NA": "", "-": ""})
    for species, table in homologs[homologs["human_symbol"] != ""].groupby("species"):
        write_table(
            table[["symbol", "ensembl", "human_symbol", "support"]], output_directory / f"homologs_{species}.tsv.gz"
        )

    edges = read_table(source_directory / "network_biogrid_string.tsv.gz").to_numpy(dtype=str)
    write_network(edges, output_directory / "network_biogrid_string.npz")
    # PCNet has the symbols of 2018. `get_current_symbol` reads the hgnc.tsv.gz that was written above.
    edges = read_table(source_directory / "pcnet.tsv.gz", header=None).map(get_current_symbol).to_numpy(dtype=str)
    write_network(edges, output_directory / "network_pcnet.npz")


def write_network(edges, path):
    """Write an edges x 2 array of gene symbols as an undirected network without self-loops or duplicate edges."""
    genes, gene_indices = np.unique(edges[edges[:, 0] != edges[:, 1]], return_inverse=True)
    edge_list = np.unique(np.sort(gene_indices.reshape(-1, 2), axis=1), axis=0).astype(np.uint16)
    # Differences between sorted edges compress far better than the edges; they wrap around in uint16.
    deltas = np.diff(edge_list, axis=0, prepend=np.zeros((1, 2), np.uint16)).T
    np.savez_compressed(path, genes=genes, steps=np.ascontiguousarray(deltas))


def build_dataset(source_path, output_path, max_cells):
    """Write a subsample with at most `max_cells` cells per cell type and sample."""
    adata = anndata.read_h5ad(source_path)
    if "sample" not in adata.obs:
        adata.obs["sample"] = pd.Categorical(
            "donor" + adata.obs["donor"].astype(str) + "_" + adata.obs["assay"].astype(str)
        )
    shuffled_obs = adata.obs.sample(frac=1, random_state=0)
    rank_in_group = shuffled_obs.groupby(["cell_type", "sample"], observed=True).cumcount().reindex(adata.obs_names)
    adata = adata[adata.obs["cell_type"].str.contains(UNSAMPLED_TYPES_PATTERN) | (rank_in_group < max_cells)]
    adata = adata[:, adata.X.count_nonzero(axis=0) > 0].copy()
    counts = sparse.csr_array(adata.X).sorted_indices()
    adata.X = None
    adata.write_h5ad(output_path, compression="gzip")
    with h5py.File(output_path, "a") as file:
        anndata.io.write_elem(
            file, "X", counts, dataset_kwargs={"compression": "gzip", "compression_opts": 9, "shuffle": True}
        )


if __name__ == "__main__":
    resources_directory, data_directory = map(Path, sys.argv[1:])
    build_resources(resources_directory, PACKAGE_DIRECTORY / "resources" / "data")
    build_dataset(data_directory / "mouse_pancreas.h5ad", PACKAGE_DIRECTORY / "datasets" / "pancreas.h5ad", 250)
    build_dataset(data_directory / "human_lung.h5ad", PACKAGE_DIRECTORY / "datasets" / "lung.h5ad", 60)
