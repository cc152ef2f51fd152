"""Results that a release stored must open in every later one. Never rewrite the files in `stored/`.

`results_N_tables.json.gz` has every table that the release of format N read from `results_N.h5ad`; see
`scripts/export_stored_tables.py`.
"""

import gzip
import json
from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path

import anndata
import pandas as pd
import pytest
from table_encoding import encode_result

import scdecneo as sd
from scdecneo._io.migrations import FORMAT_VERSION
from scdecneo._io.store import to_storable
from scdecneo._report.text import TEXT_BY_RESULT_TYPE
from scdecneo.resources._files import load_surface_genes

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
FORMAT_VERSIONS = range(1, FORMAT_VERSION + 1)
# The column that decides `significant`, for each table of tests in format 1.
SIGNIFICANCE_COLUMNS = {
    "communication.tests": "qvalue",
    "compare_groups.tests": "qvalue",
    "compare_results": "pvalue",
    "enrichment.terms": "qvalue",
    "permutation_test.genes": "pvalue_corrected",
    "proximity_test": "pvalue",
    "split_validation": "pvalue",
}


@cache
def read_results(version):
    """Return the stored object. All tests share one instance, which must not be modified."""
    return anndata.read_h5ad(STORED_DIRECTORY / f"results_{version}.h5ad")


def iter_released_tables():
    for version in FORMAT_VERSIONS:
        path = STORED_DIRECTORY / f"results_{version}_tables.json.gz"
        for record in json.loads(gzip.decompress(path.read_bytes())):
            name = "-".join(map(str, [version, record["function"], *record["arguments"].values()]))
            yield pytest.param(version, record, id=name)


def apply_intended_changes(version, name, expected):
    """Change a release's table where the current one differs by design, including the columns that were added since."""
    columns = expected["columns"]
    row_count = len(expected["index"])

    def add_constants(**values):
        columns.update({column: [value] * row_count for column, value in values.items()})

    if version <= 1:
        # Format 1 stored no decision: a test is significant if it is supported and below 0.05.
        if pvalue_column := SIGNIFICANCE_COLUMNS.get(name):
            rows = zip(columns[pvalue_column], columns["supported"], strict=True)
            columns["significant"] = [supported and value is not None and value < 0.05 for value, supported in rows]
        match name:
            case "comberons":
                add_constants(qvalue=None, specificity=None)
                columns["comberon"] = [0 if member else -1 for member in columns["member"]]
                # `surface` annotates the symbol from the bundled resources, and is not stored.
                surface_genes = load_surface_genes()
                columns["surface"] = [symbol in surface_genes for symbol in columns["symbol"]]
            case "peaks":
                add_constants(artifact="")
            case "deep_doublet":
                expected["index_names"] = ["doublet"]
    if version <= 2:
        match name:
            case "combinations":
                columns["peak"] = [0 if comberon == 0 else -1 for comberon in columns["comberon"]]
            case "communication.pairs":
                add_constants(expression=None, fraction=None, specificity=None, pvalue=None, qvalue=None)
                add_constants(significant=False)
                # The stored files have one sender and one receiver.
                columns["rank"] = list(range(1, row_count + 1))
            case "communication.regions":
                columns["area"] = columns.pop("n_cells")
            case "compare_groups.specificity":
                add_constants(group="endothelial")
                # A specific member now needs a test, which these formats did not store.
                columns["pattern"] = ["undetermined" if value == "specific" else value for value in columns["pattern"]]
            case "compare_groups.groups":
                add_constants(cell_type="endothelial")
                columns["n_comberons"] = [int(supported) for supported in columns["supported"]]
            case "compare_groups.skipped":
                add_constants(cell_type="endothelial")
            case "compare_groups.tests":
                add_constants(group="endothelial", level_log2fc=None, level_pvalue=None, level_qvalue=None)
                add_constants(level_significant=False)
                columns["comberon"] = columns["peak"]
            case "compare_groups.samples":
                add_constants(group="endothelial", level=None)
                columns["comberon"] = columns["peak"]
            case "neighbor_genes":
                add_constants(effect="", pair="endothelial+fibroblast")
                neighbors = {"endothelial": "fibroblast", "fibroblast": "endothelial"}
                columns["neighbor"] = [neighbors.get(partner, "either") for partner in columns["partner"]]


def assert_same_values(actual, expected, name):
    """Compare floats with a relative tolerance of 1e-6, and all other values exactly, types included."""
    assert [type(value) for value in actual] == [type(value) for value in expected], name
    approximate = [pytest.approx(value, rel=1e-6, abs=0) if isinstance(value, float) else value for value in expected]
    assert actual == approximate, name


@pytest.mark.parametrize(("version", "record"), list(iter_released_tables()))
def test_every_column_equals_the_released_table(version, record):
    function = getattr(sd.get, record["function"])
    arguments = record["arguments"]
    if "error" in record:
        # The stored result lacks this table, and no migration may synthesize it.
        with pytest.raises(ValueError, match=r"no contacts|needs two species|`table` is 'conditions'"):
            function(read_results(version), **arguments)
        return
    actual = encode_result(function(read_results(version), **arguments))
    expected = deepcopy(record["result"])
    name = f"{record['function']}.{arguments['table']}" if "table" in arguments else record["function"]
    apply_intended_changes(version, name, expected)
    assert actual["index_names"] == expected["index_names"]
    assert_same_values(actual["index"], expected["index"], "index")
    assert set(actual["columns"]) == set(expected["columns"])
    for column, values in expected["columns"].items():
        assert_same_values(actual["columns"][column], values, column)


def iter_key_paths(value, prefix=()):
    """Yield the path of every entry of nested mappings, and of every column of their tables."""
    if isinstance(value, Mapping | pd.DataFrame):
        for key, item in value.items():
            yield (*prefix, key)
            yield from iter_key_paths(item, (*prefix, key))


def test_stored_keys_do_not_change_within_the_format_version():
    adata = read_results(FORMAT_VERSION)
    # `ResultWriter` adds these to the entries of every result.
    writer_keys = {"kind", "format_version", "id", "source"}
    # A type that only presents another's entries, as `SpeciesComparison` does, reads the same key.
    actual_paths = defaultdict(set)
    for result_type in TEXT_BY_RESULT_TYPE:
        for _, _, key in result_type.iter_stored_results(adata):
            actual_paths[key].update(iter_key_paths(to_storable(result_type.load(adata, key).to_stored())))
    assert set(actual_paths) == {key for key, entries in adata.uns.items() if "format_version" in entries}
    expected_paths = {
        key: {path for path in iter_key_paths(adata.uns[key]) if path[0] not in writer_keys} for key in actual_paths
    }
    missing_paths = [(key, *path) for key, paths in expected_paths.items() for path in paths - actual_paths[key]]
    assert missing_paths == []


@pytest.mark.parametrize("version", FORMAT_VERSIONS)
def test_results_of_every_format_are_read_reported_and_used_as_reference(version, tmp_path, adata):
    stored_adata = read_results(version).copy()
    expected_tables = stored_adata.uns.pop("expected")
    assert len(expected_tables) >= 12
    for name, expected in expected_tables.items():
        actual = getattr(sd.get, name)(stored_adata).select_dtypes("number")
        assert actual[expected.columns].to_numpy() == pytest.approx(expected.to_numpy(), nan_ok=True), name
    assert sd.report(stored_adata, tmp_path / "report.html").stat().st_size > 100_000
    sd.tl.comberons(adata, reference=stored_adata, n_bootstrap=10)
    assert sd.get.conserved(adata)["conserved"].sum() >= 15


def test_the_members_of_format_1_are_migrated_to_one_comberon():
    adata = read_results(1)
    table = sd.get.combinations(adata)
    assert table["comberon"].tolist() == [0]
    # Format 1 had no table of combinations, so `trusted` is migrated from `supported` of the main peak.
    assert table["trusted"].tolist() == adata.uns["comberons"]["peaks"]["supported"].tolist() == [True]
    assert set(table["genes"][0]) == set(adata.var_names[adata.varm["comberons"]["member"]])
    with pytest.raises(ValueError, match=r"Run `sd\.tl\.comberons` again"):
        sd.pl.combinations(adata, comberon=0)


def test_a_saved_model_of_format_1_reproduces_its_scores():
    adata = read_results(1).copy()
    model = sd.model.DeepDoublet.load(STORED_DIRECTORY / "model_1.pt")
    predictions = model.predict(adata[adata.obs["cell_type"] == "doublet"])
    expected = adata.obs["saved_model_score"].dropna().to_numpy()
    assert predictions["score_1"].to_numpy() == pytest.approx(expected, rel=1e-3)
