"""Time and memory of the comberon analyses. The `--peers` environment needs decneo 1.0.7."""

import json
import os
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from baselines import N_DENDROGRAMS, measure_decneo, measure_scipy_baseline, time_matrix_products
from functions import load_large_inputs, load_small_inputs, measure_all_functions
from measure import measure_call, print_row, report_call
from scipy import sparse, stats
from sections import run_sections

import scdecneo as sd


class AtlasSize(NamedTuple):
    """The positional arguments of `atlas.py`."""

    n_other: int
    n_target: int
    n_samples: int


BENCHMARK_DIRECTORY = Path(__file__).parent
FULL_ATLAS_SIZE = AtlasSize(900_000, 100_000, 200)
# Each is ten times smaller than the full atlas in the dimension that its key names.
REDUCED_ATLAS_SIZES = {
    "cells": AtlasSize(90_000, 10_000, 200),
    "samples": AtlasSize(900_000, 100_000, 20),
    "other cells": AtlasSize(90_000, 100_000, 200),
}
# The order of the rows of the `every_function` section.
NAMESPACE_ORDER = ("tl", "pl", "pp", "report", "get")


def run_python(*arguments, env=None):
    """Run this interpreter with `arguments`, and return its standard output."""
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True, env=env)


def compile_kernels():
    sd.tl.comberons(sd.datasets.pancreas(), n_bootstrap=2)


def compare_with_baselines(options):
    compile_kernels()
    adata = options.read_dataset("mouse_tabula_muris")
    runs = [
        (measure_call(sd.tl.comberons, adata), time_matrix_products(n_receptors=931, n_genes=16_613)) for _ in range(3)
    ]
    # Report the run with the median ratio of the two times.
    measurement, product_seconds = sorted(runs, key=lambda run: run[0].seconds / run[1])[1]
    print_row("`sd.tl.comberons`", measurement)
    print_row(
        f"{N_DENDROGRAMS} products",
        f"{product_seconds:.2f} s; scdecneo takes {measurement.seconds / product_seconds:.2f} times that",
    )
    function_by_baseline = {"plain scipy": measure_scipy_baseline}
    if options.peer_python:
        function_by_baseline["decneo 1.0.7"] = partial(measure_decneo, peer_python=options.peer_python)
    for name, measure_baseline in function_by_baseline.items():
        baseline = measure_baseline(adata)
        total_seconds = baseline.extrapolate_seconds()
        print_row(
            name,
            f"{baseline.setup_seconds:.0f} s once and {baseline.seconds_per_resample:.1f} s per resample, "
            f"{baseline.peak_gigabytes:.1f} GB; "
            f"extrapolated {total_seconds:,.0f} s, {total_seconds / measurement.seconds:.0f} times scdecneo",
        )


def compute_frequencies(adata, group, *, exact_resamples, seed):
    sd.tl.comberons(adata, group=group, method=sd.Method(exact_resamples=exact_resamples), rng=seed)
    return sd.get.comberons(adata)["frequency"]


def evaluate_count_sketch(options):
    """Compare the error in the frequencies from sketched resamples with the difference between two seeds."""
    for dataset_name, group in (("mouse_tabula_muris", None), ("human_lung", None), ("human_pbmc", "CD14 Mono")):
        adata = options.read_dataset(dataset_name)
        exact_frequencies = compute_frequencies(adata, group, exact_resamples=True, seed=0)
        for label, exact_resamples, seed in (("count sketch", False, 0), ("another seed", True, 1)):
            frequencies = compute_frequencies(adata, group, exact_resamples=exact_resamples, seed=seed)
            correlation = frequencies.corr(exact_frequencies)
            rms_difference = np.sqrt(((frequencies - exact_frequencies) ** 2).mean())
            print_row(
                f"{dataset_name}, {label}",
                f"correlation {correlation:.3f}, root mean square difference {rms_difference:.4f}",
            )


def measure_startup(options):
    """Time imports and commands, starting from an empty numba cache."""
    input_path = options.data_directory / "mouse_tabula_muris.h5ad"
    with TemporaryDirectory() as directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": directory}
        arguments_by_label = {
            "`import scdecneo`": ("-c", "import scdecneo"),
            "`import scanpy`, for comparison": ("-c", "import scanpy"),
            "`scdecneo --help`": ("-m", "scdecneo", "--help"),
            "`scdecneo demo`, first run": ("-m", "scdecneo", "demo", "--out", directory),
            "`scdecneo demo`, later runs": ("-m", "scdecneo", "demo", "--out", directory),
            "`scdecneo comberons`": ("-m", "scdecneo", "comberons", input_path, "--out", directory),
        }
        for label, arguments in arguments_by_label.items():
            seconds = measure_call(run_python, *arguments, env=environment).seconds
            # This is the maximum over all child processes so far, so it is an upper bound for the last one.
            peak_gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
            print_row(label, f"{seconds:.2f} s, at most {peak_gigabytes:.2f} GB")


def compare_with_libraries(options):
    """Compare the package's DBSCAN and Mann-Whitney test with those of scikit-learn and scipy."""
    from sklearn.cluster import DBSCAN

    from scdecneo._communication.map_statistics import label_dense_clusters
    from scdecneo._doublets.genes.selection import compute_rank_sum_pvalues

    radius = 10
    min_pixels = 50
    pixel_mask = np.add.outer(np.arange(800), np.arange(650)) < 500
    report_call(
        "DBSCAN of a map that is a quarter dense, scdecneo", label_dense_clusters, pixel_mask, radius, min_pixels
    )
    report_call("scikit-learn", DBSCAN(eps=radius, min_samples=min_pixels).fit, np.argwhere(pixel_mask))

    counts = sparse.csr_array(options.read_dataset("mouse_liver_singlets").X, dtype=np.float32)
    is_selected = np.arange(counts.shape[0]) % 3 == 0
    # Compile the kernels before the timed call.
    compute_rank_sum_pvalues(counts[:9], is_selected[:9])
    report_call(f"Mann-Whitney on {counts.shape}, scdecneo", compute_rank_sum_pvalues, counts, is_selected)
    report_call("scipy", lambda: stats.mannwhitneyu(counts[is_selected].toarray(), counts[~is_selected].toarray()))


def format_time_and_added_memory(measurement):
    return f"{measurement.seconds:.3f} s, {1000 * measurement.added_gigabytes:.0f} MB"


def measure_public_functions(options):
    # The first pass compiles the kernels and loads the resources.
    measure_all_functions(load_small_inputs())
    small_inputs = load_small_inputs()
    large_inputs = load_large_inputs(options.read_dataset)
    small_measurements = measure_all_functions(small_inputs)
    large_measurements = measure_all_functions(large_inputs)
    for label in sorted(small_measurements, key=lambda label: (NAMESPACE_ORDER.index(label.split(".")[0]), label)):
        small_summary = format_time_and_added_memory(small_measurements[label])
        large_summary = format_time_and_added_memory(large_measurements[label])
        print_row(f"`{label}`", f"{small_summary} | {large_summary}")


def run_atlas_script(directory, size, mode):
    """Return the JSON output of `atlas.py`. A separate process writes the atlas, to keep it out of the peak memory."""
    arguments = (BENCHMARK_DIRECTORY / "atlas.py", directory, *size)
    run_python(*arguments, "--mode", "write")
    return json.loads(run_python(*arguments, "--mode", mode))


def measure_atlas_scaling(options):
    with TemporaryDirectory() as temporary_directory:
        directory = options.scratch_directory or temporary_directory
        output_by_mode = {}
        for mode in ("backed", "lazy", "cluster", "each"):
            output = run_atlas_script(directory, FULL_ATLAS_SIZE, mode)
            output_by_mode[mode] = output
            print_row(
                mode,
                f"{output['seconds']:.0f} s, {output['peak_gigabytes']:.2f} GB in this process; "
                f"{output['planted_member_count']} planted among {output['member_count']} members; "
                f"{output['trusted_comberon_count']} trusted comberons",
            )
        for dimension, size in REDUCED_ATLAS_SIZES.items():
            output = run_atlas_script(directory, size, "backed")
            time_ratio = output_by_mode["backed"]["seconds"] / output["seconds"]
            memory_ratio = output_by_mode["backed"]["peak_gigabytes"] / output["peak_gigabytes"]
            print_row(
                f"ten times the {dimension}", f"{time_ratio:.1f} times the time, {memory_ratio:.2f} times the memory"
            )


def evaluate_null_data(options):
    """Count the supported peaks in data without co-expression."""
    sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests"))
    from helpers import redraw_counts, shuffle_genes

    for dataset_name in ("mouse_pancreas", "human_lung", "mouse_tabula_muris"):
        adata = options.read_dataset(dataset_name)
        adata.obs["cell_type"] = np.where(adata.obs["cell_type"].str.contains("endothel"), "endothelial", "other")
        if "sample" not in adata.obs:
            adata.obs["sample"] = adata.obs["donor"].astype(str) + adata.obs["assay"].astype(str)
        for null_name, simulate_null in (("shuffled genes", shuffle_genes), ("redrawn counts", redraw_counts)):
            peaks = pd.concat(
                sd.get.peaks(sd.tl.comberons(simulate_null(adata, seed), rng=seed, copy=True))
                for seed in range(options.run_count)
            )
            print_row(
                f"{dataset_name}, {null_name}",
                f"{peaks['supported'].sum()} of {len(peaks)} peaks supported in {options.run_count} runs; "
                f"minimum p {peaks['pvalue'].min():.2f}, maximum z {peaks['z'].max():.1f}",
            )


SECTIONS = {
    "floor": compare_with_baselines,
    "folding": evaluate_count_sketch,
    "startup": measure_startup,
    "libraries": compare_with_libraries,
    "every_function": measure_public_functions,
    "atlas": measure_atlas_scaling,
    "nulls": evaluate_null_data,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
