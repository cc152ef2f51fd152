"""Time `decneo` 1.0.7 on the tables that `baselines.py` writes, and print the measurements as JSON.

This script runs in the environment of `decneo`, so it must support Python 3.11, pandas 1.5 and scipy 1.11.
"""

import argparse
import json
import os
import resource
import time

import matplotlib
import pandas as pd
from scipy import sparse


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", help="the directory with cells.csv, genes.csv, values.npz and PCN.txt")
    parser.add_argument("n_resamples", type=int, help="the number of bootstrap resamples")
    arguments = parser.parse_args()

    from decneo.analysisPipeline import Analysis

    matplotlib.use("agg")
    os.chdir(arguments.directory)
    cells = pd.read_csv("cells.csv")
    genes = pd.read_csv("genes.csv", keep_default_na=False)
    columns = pd.MultiIndex.from_frame(cells[["batch", "cell"]])
    expression = pd.DataFrame(sparse.load_npz("values.npz").toarray().T, index=list(genes["gene"]), columns=columns)
    target_mask = cells["target"].to_numpy()
    analysis = Analysis(
        workingDir="work/",
        otherCaseDir="work/",
        PCNpath=".",
        genesOfInterest=list(genes["gene"][genes["receptor"]]),
        knownRegulators=["KDR", "FLT1"],
        panels=["fraction", "binomial"],
        nBootstrap=arguments.n_resamples,
        nCPUs=os.cpu_count(),
    )
    start_time = time.perf_counter()
    analysis.prepareDEG(expression.loc[:, target_mask], expression.loc[:, ~target_mask])
    analysis.preparePerBatchCase(exprCutoff=0.05)
    setup_end_time = time.perf_counter()
    analysis.prepareBootstrapExperiments(allDataToo=False)
    # One dendrogram and its measures per resample, without figures, which is less than decneo's pipeline computes.
    for resample_number in range(1, arguments.n_resamples + 1):
        output_directory = f"work/bootstrap/Experiment {resample_number}"
        analysis.analyzeCase(
            None, toggleCalculateMajorMetric=False, noPlot=True, saveDir=output_directory, printStages=False
        )
    measurements = {
        "setup_seconds": setup_end_time - start_time,
        "seconds_per_resample": (time.perf_counter() - setup_end_time) / arguments.n_resamples,
        "peak_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }
    print(json.dumps(measurements))


if __name__ == "__main__":
    main()
