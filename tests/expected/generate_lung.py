"""Write `lung_fractions.csv` and `lung_distances.csv.gz`: what `decneo` 1.0.7 computes on the bundled lung.

The target cells are the capillary endothelial cells of the four samples that have at least 10 of them, normalised to
10,000 counts and log1p-transformed. No pseudo-batches are drawn and nothing is resampled, so the values are
deterministic. The genes of interest are every second receptor of the paper. The matrix A (the Euclidean distances
between their profiles of median correlation with all genes) is the one that the original exports with its dendrogram.

The expression cutoff is 0.3. At the default of 0.05, one cell of a 16-cell sample is enough, so many genes correlate
perfectly; the original drops those correlations, and scdecneo keeps them (see `docs/from_the_originals.md`).

Run it in a separate Python 3.11 environment:

    pip install decneo==1.0.7 pandas==1.5.3 "numpy<2" "scipy<1.12" "matplotlib<3.8" adjustText==0.7.3 h5py
    python tests/expected/generate_lung.py
"""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from decneo.analysisPipeline import Analysis
from scipy import sparse

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
PACKAGE_DIRECTORY = OUTPUT_DIRECTORY.parents[1] / "src" / "scdecneo"


def read_strings(element):
    if isinstance(element, h5py.Dataset):
        return element.asstr()[:]
    if "codes" in element:
        return read_strings(element["categories"])[element["codes"][:]]
    return read_strings(element["values"])


def read_lung():
    """Return log-normalised genes x cells, and each cell's type."""
    with h5py.File(PACKAGE_DIRECTORY / "datasets" / "lung.h5ad") as file:
        csr_components = tuple(file["X"][name][:] for name in ("data", "indices", "indptr"))
        counts = sparse.csr_array(csr_components, shape=tuple(file["X"].attrs["shape"])).toarray().astype(float)
        genes = read_strings(file["var"][file["var"].attrs["_index"]])
        cells = read_strings(file["obs"][file["obs"].attrs["_index"]])
        columns = pd.MultiIndex.from_arrays([read_strings(file["obs/sample"]), cells], names=["batch", "cell"])
        cell_types = read_strings(file["obs/cell_type"])
    log_values = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)
    return pd.DataFrame(log_values.T, genes, columns), cell_types


def main():
    expression, cell_types = read_lung()
    is_target = cell_types == "capillary endothelial cell"
    samples = expression.columns.get_level_values("batch")
    has_enough_cells = samples.map(samples[is_target].value_counts()) >= 10
    paper_receptors = (PACKAGE_DIRECTORY / "resources/data/decneo_receptors.txt").read_text().split()
    receptors = expression.index.intersection(paper_receptors)
    with tempfile.TemporaryDirectory() as working_directory:
        analysis = Analysis(
            workingDir=f"{working_directory}/",
            otherCaseDir=f"{working_directory}/",
            genesOfInterest=list(receptors[::2]),
            knownRegulators=["KDR", "FLT1"],
            nBootstrap=0,
            minBatches=4,
        )
        analysis.prepareDEG(
            expression.loc[:, is_target & has_enough_cells], expression.loc[:, ~is_target & has_enough_cells]
        )
        analysis.preparePerBatchCase(exprCutoff=0.3)
        analysis.prepareBootstrapExperiments(allDataToo=True)
        distances = pd.read_hdf(f"{working_directory}/byBatches/dendrogram-heatmap-correlation-data.h5", "df_M")
        fractions = pd.read_hdf(f"{working_directory}/bootstrap/All/perGeneStats.h5", "df_fraction")
    fractions[distances.columns].rename("mean_fraction").to_csv(
        OUTPUT_DIRECTORY / "lung_fractions.csv", index_label="gene", float_format="%.7g"
    )
    distances.to_csv(
        OUTPUT_DIRECTORY / "lung_distances.csv.gz",
        index_label="gene",
        float_format="%.7g",
        compression={"method": "gzip", "mtime": 0},
    )


if __name__ == "__main__":
    main()
