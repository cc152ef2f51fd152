"""Run PyDESeq2, LIANA or CellNeighborEX on `input.h5ad` in a directory, and write `output.csv` there.

`run_external_tool` starts this script in the tools' environment, so it must support Python 3.11 and older versions
of scipy.
"""

import argparse
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import numpy as np
import pandas as pd

INPUT_FILE_NAME = "input.h5ad"
OUTPUT_FILE_NAME = "output.csv"


def run_external_tool(peer_python, tool, adata):
    """Return the table that `FUNCTION_BY_TOOL[tool]` computes from `adata` under the interpreter `peer_python`."""
    if peer_python is None:
        raise ValueError(f"Running {tool} requires `--peers`, the Python interpreter of an environment that has it.")
    with TemporaryDirectory() as directory:
        adata.write_h5ad(Path(directory, INPUT_FILE_NAME))
        subprocess.run([peer_python, __file__, tool, directory], check=True, capture_output=True)
        return pd.read_csv(Path(directory, OUTPUT_FILE_NAME), index_col=0)


def run_pydeseq2(adata):
    """Test the second condition against the first in pseudobulk counts, paired by donor."""
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    labels = adata.obs[["donor", "condition"]].astype(str)
    pseudobulk = adata.to_df().groupby([labels["donor"], labels["condition"]]).sum().astype(int)
    metadata = pseudobulk.index.to_frame(index=False).rename(str)
    dataset = DeseqDataSet(
        counts=pseudobulk.loc[:, pseudobulk.sum() >= 10].set_axis(metadata.index),
        metadata=metadata,
        design="~donor + condition",
        quiet=True,
    )
    dataset.deseq2()
    reference, condition = adata.obs["condition"].cat.categories
    statistics = DeseqStats(dataset, contrast=["condition", condition, reference], quiet=True)
    statistics.summary()
    return statistics.results_df


def run_liana(adata):
    """Rank the ligand-receptor pairs in `.uns["pairs"]` by specificity, for each sender and receiver."""
    import liana as li
    import scanpy as sc

    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    # The second call is timed, as for scdecneo, to exclude compilation.
    for _ in range(2):
        start_time = time.perf_counter()
        li.mt.rank_aggregate(adata, "cell_type", resource=adata.uns["pairs"], use_raw=False)
    seconds = time.perf_counter() - start_time
    table = adata.uns["liana_res"].rename(
        columns={"source": "sender", "target": "receiver", "ligand_complex": "ligand", "receptor_complex": "receptor"}
    )
    ranks = table.groupby(["sender", "receiver"])["specificity_rank"].rank(method="first")
    return table.assign(seconds=seconds, rank=ranks)


def run_cellneighborex(adata):
    """Run version 0.0.3 on segmented cells, with its tutorial's cutoffs. File output and plots are not timed."""
    import scanpy as sc
    from CellNeighborEX import DEanalysis, neighbors

    max_pvalue = 0.01
    max_qvalue = 0.05
    min_log_ratio = 0.4
    target_type, neighbor_type = adata.uns["pair"]
    # The offset prevents neighbors across samples.
    sample_offsets = 1e6 * adata.obs["sample"].cat.codes.to_numpy()
    adata.obsm["spatial"] = adata.obsm["spatial"][:, :2] + sample_offsets[:, None]
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)

    start_time = time.perf_counter()
    cells = neighbors.create_dataframe(adata, "spatial", "cell_type")
    # 3 is the true number of neighbors in the simulation.
    graph = neighbors.detect_neighbors(adata, "spatial", "generic", 3, None, False)
    cells = neighbors.process_dataframe(cells, graph, neighbors.get_neighbors(graph), save=False)
    cells = cells[(cells["celltype1"] == target_type) & cells["celltype2"].isin([target_type, neighbor_type])]
    # 1 marks heterotypic contacts, and 2 homotypic ones.
    contact_labels = np.where(cells["celltype2"] == neighbor_type, 1, 2)
    expression = pd.DataFrame(adata[cells["barcode"]].X.T.toarray())
    gene_names = pd.DataFrame(adata.var_names.to_list())
    inputs = ("Image", f"{target_type}+{neighbor_type}", [1, 2], contact_labels, [], expression, gene_names)
    *_, log_ratios, pvalues, qvalues = DEanalysis.find_contactDEGs(
        *inputs, max_pvalue, max_qvalue, min_log_ratio, None, None, None, "up", False
    )
    is_significant = (abs(log_ratios) > min_log_ratio) & (pvalues < max_pvalue) & (qvalues < max_qvalue)
    return pd.DataFrame({"significant": is_significant, "seconds": time.perf_counter() - start_time})


FUNCTION_BY_TOOL = {"pydeseq2": run_pydeseq2, "liana": run_liana, "cellneighborex": run_cellneighborex}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=FUNCTION_BY_TOOL)
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    adata = anndata.read_h5ad(arguments.directory / INPUT_FILE_NAME)
    table = FUNCTION_BY_TOOL[arguments.tool](adata)
    table.to_csv(arguments.directory / OUTPUT_FILE_NAME)


if __name__ == "__main__":
    main()
