"""Input formats of the doublet tools.

Every variant is compared with the baseline object as a resolved input (`assert_equivalent_input`). One variant of each
read path also runs through every function that reads counts (`assert_baseline_outputs`), which shows that they use that
input.
"""

import subprocess
import sys
from functools import cache, partial

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from doublet_helpers import PARTNERS, run_decomposition, simulate_dataset
from helpers import ARRAY_TYPES, GENE_NAMING_CASES, PREPROCESSING_CASES, to_dense, write_and_read
from resolved_input import assert_same_input, resolve_input

import scdecneo as sd
from scdecneo._doublets import inputs
from scdecneo._doublets.composition.parameters import CompositionParameters, ContactParameters, DeconvolutionParameters
from scdecneo._doublets.decomposition.parameters import DecompositionParameters, EvaluationParameters
from scdecneo._io.matrix import Matrix
from scdecneo._parallel import memory
from scdecneo._stats.counts import DOUBLETS_PER_BLOCK

EVALUATION_OPTIONS = {"methods": "naive_bayes", "n_folds": 2, "n_doublets": 200}
# Each takes `adata` and `groupby`.
TOOLS = {
    "deep_doublet": partial(sd.tl.deep_doublet, partners=PARTNERS, method="likelihood"),
    "doublet_pairs": sd.tl.doublet_pairs,
    "evaluate_doublets": partial(sd.tl.evaluate_doublets, partners=PARTNERS, **EVALUATION_OPTIONS),
    "simulate_doublets": partial(sd.pp.simulate_doublets, partners=PARTNERS),
}
parametrize_tools = pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
GETTERS = (sd.get.deep_doublet, sd.get.neighbor_genes, sd.get.doublet_pairs, sd.get.evaluate_doublets)


@pytest.fixture(autouse=True)
def reduce_simulation_sizes(monkeypatch):
    """These tests check equality, not accuracy. Each simulation still spans two blocks, which threads can share."""
    doublet_count = DOUBLETS_PER_BLOCK + 20
    deconvolution = DeconvolutionParameters(training_sum_count=doublet_count)
    contacts = ContactParameters(min_null_multiplets=doublet_count, max_null_multiplets=doublet_count)
    composition = CompositionParameters(deconvolution=deconvolution, contacts=contacts)
    decomposition = DecompositionParameters(deconvolution=deconvolution, calibration_doublet_count=doublet_count)
    evaluation = EvaluationParameters(unseen_doublet_count=doublet_count)
    monkeypatch.setattr("scdecneo._doublets.composition.pipeline.CompositionParameters", lambda: composition)
    monkeypatch.setattr("scdecneo._doublets.decomposition.pipeline.DecompositionParameters", lambda: decomposition)
    monkeypatch.setattr("scdecneo._doublets.decomposition.evaluation_pipeline.EvaluationParameters", lambda: evaluation)


def extract_numbers(table):
    return table.select_dtypes("number").to_numpy(float)


def run_all_tools(adata, partners=PARTNERS, doublets="doublet", n_jobs=None):
    """Run every function that reads counts, and return the numeric output of each by name."""
    simulated_doublets = sd.pp.simulate_doublets(adata, "cell_type", partners, n_doublets=20)
    run_decomposition(adata, partners, doublets=doublets, n_jobs=n_jobs)
    sd.tl.neighbor_genes(adata)
    sd.tl.doublet_pairs(adata, "cell_type", doublets, n_jobs=n_jobs)
    sd.tl.evaluate_doublets(adata, "cell_type", partners, n_jobs=n_jobs, **EVALUATION_OPTIONS)
    return {
        **{getter.__name__: extract_numbers(getter(adata)) for getter in GETTERS},
        "simulate_doublets": to_dense(simulated_doublets.X),
        "split_doublets": to_dense(sd.get.split_doublets(adata).layers["partner_1"]),
    }


@cache
def get_baseline_outputs():
    return run_all_tools(simulate_dataset())


def assert_baseline_outputs(adata, **options):
    outputs = run_all_tools(adata, **options)
    for name, expected in get_baseline_outputs().items():
        np.testing.assert_array_equal(outputs[name], expected, err_msg=name)


def assert_equivalent_input(adata, expected):
    """Assert that `adata` resolves to exactly the counts, genes, labels and samples of `expected`."""
    resolved = resolve_input(adata, counts=True)
    assert_same_input(resolved, resolve_input(expected, counts=True))
    np.testing.assert_array_equal(resolved.values, to_dense(expected.X))
    return resolved


def assert_nothing_written(adata, original_columns):
    assert list(adata.obs) == original_columns
    assert not adata.uns
    assert not adata.obsp


def log_normalize(adata):
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def assign_gene_symbols(adata):
    adata.var_names = ["KDR", *sd.resources.ligands()[: adata.n_vars - 1]]


@pytest.mark.parametrize("array_type", ARRAY_TYPES)
def test_array_types(doublet_adata, array_type):
    original = doublet_adata.copy()
    doublet_adata.X = ARRAY_TYPES[array_type](doublet_adata.X)
    assert_equivalent_input(doublet_adata, original)
    if array_type == "csr":
        # Rows are read as float32 CSR, so only this format could be aliased and modified in place.
        assert_baseline_outputs(doublet_adata)
    matrix = doublet_adata.X.compute() if "dask" in array_type else doublet_adata.X
    np.testing.assert_array_equal(to_dense(matrix), to_dense(original.X))


@pytest.mark.parametrize(
    "open_file", [partial(anndata.read_h5ad, backed="r"), anndata.experimental.read_lazy], ids=["backed", "lazy"]
)
def test_data_on_disk(doublet_adata, open_file, tmp_path):
    path = tmp_path / "doublets.h5ad"
    doublet_adata.write_h5ad(path)
    assert_baseline_outputs(open_file(path))


def test_the_parent_of_a_view_is_not_modified(doublet_adata):
    original_columns = list(doublet_adata.obs)
    assert_baseline_outputs(doublet_adata[:])
    assert_nothing_written(doublet_adata, original_columns)


def test_copy_does_not_modify_the_input(doublet_adata):
    first_copy = TOOLS["deep_doublet"](doublet_adata, "cell_type", key_added="custom", copy=True)
    second_copy = sd.tl.neighbor_genes(first_copy, key="custom", copy=True)
    assert list(doublet_adata.uns) == []
    assert list(first_copy.uns) == ["custom"]
    assert list(second_copy.uns) == ["custom", "neighbor_genes"]
    assert "custom_fit" in first_copy.obs


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_results_do_not_depend_on_n_jobs_and_the_global_rng_is_unchanged(doublet_adata, n_jobs):
    rng_state = np.random.get_state()[1].copy()  # noqa: NPY002
    assert_baseline_outputs(doublet_adata, n_jobs=n_jobs)
    np.testing.assert_array_equal(np.random.get_state()[1], rng_state)  # noqa: NPY002


@pytest.mark.parametrize("offset", [0, -1], ids=["log-normalized", "scaled"])
def test_counts_are_read_from_a_layer_if_x_is_transformed(doublet_adata, offset):
    doublet_adata.layers["counts"] = doublet_adata.X.copy()
    doublet_adata.X = to_dense(log_normalize(doublet_adata).X) + offset
    assert_baseline_outputs(doublet_adata)
    assert doublet_adata.uns["deep_doublet"]["params"]["layer"] == "counts"


def test_counts_are_read_from_raw_if_genes_are_subset(doublet_adata):
    doublet_adata.raw = doublet_adata.copy()
    adata = doublet_adata[:, :50].copy()
    assert_baseline_outputs(adata)
    assert adata.uns["deep_doublet"]["params"]["use_raw"]


def test_x_normalized_after_the_decomposition(analyzed_doublets):
    expected = sd.get.neighbor_genes(analyzed_doublets)
    analyzed_doublets.layers["counts"] = analyzed_doublets.X.copy()
    sd.tl.neighbor_genes(log_normalize(analyzed_doublets))
    pd.testing.assert_frame_equal(sd.get.neighbor_genes(analyzed_doublets), expected)
    del analyzed_doublets.layers["counts"]
    for function in (sd.tl.neighbor_genes, sd.get.split_doublets, sd.pl.neighbor_genes):
        with pytest.raises(ValueError, match="needs raw counts"):
            function(analyzed_doublets)


@parametrize_tools
def test_missing_counts_are_rejected(doublet_adata, tool):
    doublet_adata.layers["spliced"] = doublet_adata.X.copy()
    with pytest.raises(ValueError, match=r"needs raw counts.*`layer=`.*'spliced'"):
        tool(log_normalize(doublet_adata), "cell_type")


@parametrize_tools
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_values_are_rejected(doublet_adata, tool, value):
    doublet_adata.X.data[5] = value
    with pytest.raises(ValueError, match="NaN or infinite"):
        tool(doublet_adata, "cell_type")
    assert not doublet_adata.uns


@parametrize_tools
def test_misspelled_groupby_gets_a_suggestion(doublet_adata, tool):
    with pytest.raises(KeyError, match="Did you mean 'cell_type'"):
        tool(doublet_adata, "celltype")


@parametrize_tools
def test_insufficient_memory_is_detected_before_reading(doublet_adata, tool, monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1000)
    monkeypatch.setattr(Matrix, "take", None)
    with pytest.raises(MemoryError, match="needs about"):
        tool(doublet_adata, "cell_type")


@pytest.mark.parametrize(("limit", "message"), [("MAX_SINGLETS", "has 100 singlets"), ("MAX_DOUBLETS", "80 doublets")])
def test_cell_count_limits(doublet_adata, monkeypatch, limit, message):
    monkeypatch.setattr(inputs, limit, 50)
    with pytest.raises(ValueError, match=f"{message}, and the limit is 50"):
        run_decomposition(doublet_adata)


@pytest.mark.parametrize("labels", [[1, 2, 3, 4, 5], ["A/1", "B/$2$", "C/3", "D/4", "pair/s"]])
def test_integer_and_special_character_labels_round_trip(doublet_adata, labels, tmp_path):
    adata = doublet_adata
    relabeled = adata.obs["cell_type"].map(dict(zip([*"ABCD", "doublet"], labels, strict=True)))
    unused_label = labels[0] * 9
    adata.obs["cell_type"] = pd.Categorical(relabeled, [*labels, unused_label])
    assert_baseline_outputs(adata, partners=labels[:2], doublets=labels[-1])
    for suffix in ("h5ad", "zarr"):
        loaded = write_and_read(adata, tmp_path, suffix)
        for getter in GETTERS:
            pd.testing.assert_frame_equal(
                getter(loaded), getter(adata), check_dtype=False, check_index_type=False, check_column_type=False
            )
        assert (loaded.obsp["deep_doublet_scores"] != adata.obsp["deep_doublet_scores"]).nnz == 0
        sd.tl.neighbor_genes(loaded)
        np.testing.assert_array_equal(sd.get.neighbor_genes(loaded)["pvalue"], sd.get.neighbor_genes(adata)["pvalue"])
        sd.pl.neighbor_genes(loaded).canvas.draw()


@pytest.mark.parametrize("doublets", [[("A+B", 10), ("C+D", 5)], [("C+D", 5)]])
def test_unassigned_doublets_and_derived_objects_round_trip(doublets, tmp_path):
    adata = run_decomposition(simulate_dataset(doublets=doublets))
    derived_objects = [sd.get.split_doublets(adata), TOOLS["simulate_doublets"](adata, "cell_type")]
    for suffix in ("h5ad", "zarr"):
        assert sd.get.deep_doublet(write_and_read(adata, tmp_path, suffix))["cell_1"].isna().sum() == 10
        for derived in derived_objects:
            assert list(write_and_read(derived, tmp_path, suffix).obs) == list(derived.obs)


def test_unlabeled_cells_are_excluded(doublet_adata):
    unlabeled = simulate_dataset(seed=1)[:30].copy()
    unlabeled.obs_names = "extra" + unlabeled.obs_names
    unlabeled.obs["cell_type"] = None
    assert_baseline_outputs(anndata.concat([doublet_adata, unlabeled]))


def test_empty_cells_constant_genes_and_degenerate_samples(doublet_adata):
    counts = to_dense(doublet_adata.X)
    counts[:, 298] = 0
    counts[:, 299] = 1
    counts[[0, 60, 110, -1]] = 0
    doublet_adata.X = counts
    obs = doublet_adata.obs
    obs.loc[obs.index[[1, -2]], "sample"] = None
    obs.loc[obs.index[[2, -3]], "sample"] = ["one singlet", "one doublet"]
    outputs = run_all_tools(doublet_adata)
    assert all(np.isfinite(values).all() for name, values in outputs.items() if name != "deep_doublet")
    table = sd.get.deep_doublet(doublet_adata)
    assert table["status"].iloc[-1] == "poor fit"
    assert table["fit"].iloc[-1] == 0
    assert np.isnan(doublet_adata.obs["deep_doublet_fraction"].iloc[-1])
    assert table.iloc[:-1].notna().all(axis=None)
    assert list(doublet_adata.uns["neighbor_genes"]["samples"].index) == ["s1", "s2"]


def test_duplicate_gene_names(doublet_adata):
    doublet_adata.var_names = ["g1", *doublet_adata.var_names[1:]]
    assert_baseline_outputs(doublet_adata)
    assert sd.get.neighbor_genes(doublet_adata)["gene"].is_unique


def test_tables_are_unchanged_by_subsetting_and_reordering_genes(analyzed_doublets):
    for getter in GETTERS:
        pd.testing.assert_frame_equal(getter(analyzed_doublets[:, ::-7]), getter(analyzed_doublets))


@pytest.mark.parametrize(
    ("tool_name", "interrupted_function"),
    [
        ("deep_doublet", "decomposition.status.DoubletStatusClassifier._flag_better_substitutions"),
        ("doublet_pairs", "composition.contacts.gammainc"),
        ("evaluate_doublets", "decomposition.evaluation.compute_error_rates"),
    ],
)
def test_keyboard_interrupt_writes_no_partial_result(doublet_adata, tool_name, interrupted_function, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"scdecneo._doublets.{interrupted_function}", raise_interrupt)
    original_columns = list(doublet_adata.obs)
    with pytest.raises(KeyboardInterrupt):
        TOOLS[tool_name](doublet_adata, "cell_type")
    assert_nothing_written(doublet_adata, original_columns)


def test_lightning_is_required_only_by_the_network(doublet_adata, tmp_path):
    path = tmp_path / "doublets.h5ad"
    doublet_adata.write_h5ad(path)
    script = """
import sys, anndata, scdecneo as sd
adata = anndata.read_h5ad(sys.argv[1])
sd.tl.deep_doublet(adata, "cell_type", ["A", "B"], method="likelihood")
print("lightning" in sys.modules)
sys.modules["lightning"] = None
sd.tl.deep_doublet(adata, "cell_type", ["A", "B"])
"""
    process = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert process.stdout.strip() == "False"
    assert "pip install torch lightning" in process.stderr


@pytest.mark.parametrize("case", ["times_0.97", "per_volume", "log_only"])
def test_rescaled_and_log_transformed_counts_are_restored(doublet_adata, case):
    original = doublet_adata.copy()
    preprocess, _ = PREPROCESSING_CASES[case]
    doublet_adata.X = preprocess(doublet_adata.X)
    assert_equivalent_input(doublet_adata, original)


@parametrize_tools
def test_one_log_normalized_sample_is_rejected(doublet_adata, tool):
    doublet_adata.X = anndata.concat([doublet_adata[:240], log_normalize(doublet_adata[240:].copy())]).X
    with pytest.raises(ValueError, match="log-normalised values in 's2'"):
        tool(doublet_adata, "cell_type")


@pytest.mark.parametrize("case", GENE_NAMING_CASES)
def test_non_gene_features_and_gene_name_formats(doublet_adata, case):
    assign_gene_symbols(doublet_adata)
    resolved = assert_equivalent_input(GENE_NAMING_CASES[case](doublet_adata.copy()), doublet_adata)
    assert resolved.gene_labels == list(doublet_adata.var_names)


def test_analyses_use_merged_renamed_and_filtered_columns(doublet_adata):
    assign_gene_symbols(doublet_adata)
    symbols = set(doublet_adata.var_names)
    adata = doublet_adata
    for case in ("outer_join", "antibodies", "cell_ranger_prefix"):
        adata = GENE_NAMING_CASES[case](adata)
    assert_baseline_outputs(adata)
    assert set(sd.get.neighbor_genes(adata)["gene"]) <= symbols


def test_the_rna_modality_of_a_mudata_is_used(doublet_adata):
    mdata = mudata.MuData({"prot": doublet_adata[:, 100:120].copy(), "rna": doublet_adata})
    assert_baseline_outputs(mdata)
    assert sd.pl.neighbor_genes(mdata).axes


@pytest.mark.parametrize(
    ("doublet_call", "singlet_calls"),
    [
        ("DBL", ["SNG", "AMB"]),
        ("DBL-a-b-0.500", ["SNG-a"]),
        ("Doublet_hi", ["Singlet"]),
        ("Doublet", [*"abcdefg", "Negative"]),
    ],
)
def test_doublet_calls_of_other_tools(doublet_adata, doublet_call, singlet_calls):
    is_doublet = doublet_adata.obs["cell_type"] == "doublet"
    doublet_adata.obs["call"] = np.where(is_doublet, doublet_call, np.resize(singlet_calls, doublet_adata.n_obs))
    if doublet_call == "Doublet":
        assert_baseline_outputs(doublet_adata, doublets="call")
    else:
        # All tools parse the calls with the same function, so testing the decomposition is sufficient.
        table = sd.get.deep_doublet(run_decomposition(doublet_adata, doublets="call"))
        np.testing.assert_array_equal(extract_numbers(table), get_baseline_outputs()["deep_doublet"])


def test_the_label_unknown_is_not_a_cell_type(doublet_adata):
    doublet_adata.obs["cell_type"] = doublet_adata.obs["cell_type"].replace({"D": "unknown", "doublet": "Doublet"})
    sd.tl.doublet_pairs(doublet_adata)
    assert list(doublet_adata.uns["doublet_pairs"]["types"]) == ["A", "B", "C"]
