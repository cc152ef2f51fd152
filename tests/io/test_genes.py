"""Resolving the genes of an analysis from symbols, ids, duplicate columns and other features."""

import numpy as np
import pandas as pd
import pytest
from analysis_runners import (
    add_half_column,
    assert_baseline_input,
    assert_baseline_result,
    assert_rejected,
    compute_cell_scores,
    compute_comberons,
    corrupt_matrix,
    parametrize_analyses,
)
from anndata import AnnData, concat
from helpers import GENE_NAMING_CASES, assert_same_comberons, rename_to_mouse, run_comberons, to_dense
from resolved_input import assert_same_input, resolve_input

import scdecneo as sd


@pytest.fixture
def adata(adata):
    return add_half_column(adata)


def rename_mouse_genes(adata, naming):
    """Return `adata` with mouse genes in the convention `naming`, and the arguments that it requires."""
    mouse = rename_to_mouse(adata)
    match naming:
        case "upper" | "lower":
            # These symbols equal their human homologs' except for case, so the species can't be detected.
            mouse.var_names = getattr(mouse.var_names.str, naming)()
            return mouse, {"species": "mouse"}
        case "ensembl":
            mouse.var_names = rename_to_mouse(adata, "ensembl").var_names
        case "versioned":
            mouse.var_names = rename_to_mouse(adata, "ensembl").var_names + ".12"
        case column:
            mouse.var[column] = mouse.var_names
            mouse.var_names = [f"row{index}" for index in range(mouse.n_vars)]
    return mouse, {}


@pytest.mark.parametrize("naming", ["upper", "lower", "ensembl", "versioned", "feature_name", "gene_symbols"])
def test_mouse_genes_are_resolved_in_every_naming_convention(adata, naming):
    renamed, arguments = rename_mouse_genes(adata, naming)
    mouse = rename_to_mouse(adata)
    resolved = resolve_input(renamed, **arguments)
    assert_same_input(resolved, resolve_input(mouse))
    assert resolved.species == "mouse"
    assert resolved.symbols == list(mouse.var_names.str.upper())


@parametrize_analyses
def test_analyses_resolve_versioned_mouse_ids(adata, run_analysis):
    renamed, _ = rename_mouse_genes(adata, "versioned")
    pd.testing.assert_frame_equal(run_analysis(renamed), run_analysis(rename_to_mouse(adata)))


@parametrize_analyses
def test_a_wrong_species_and_unknown_ids_are_rejected(adata, run_analysis):
    assert_rejected(run_analysis, rename_to_mouse(adata), "look mouse", species="zebrafish")
    adata.var_names = [f"probe{index}" for index in range(adata.n_vars)]
    assert_rejected(run_analysis, adata, "Only 0 of the .* `gene_symbols=`|No known pair")


def test_ids_in_raw_are_aligned_with_symbols_in_x(adata):
    mouse = rename_to_mouse(adata)
    expected = compute_cell_scores(mouse)
    mixed = rename_to_mouse(adata, "ensembl")
    mixed.raw = mixed.copy()
    mixed.var_names = mouse.var_names
    pd.testing.assert_frame_equal(compute_cell_scores(corrupt_matrix(mixed, "scaled")), expected)
    pd.testing.assert_frame_equal(mixed.varm["comberons"], mouse.varm["comberons"])


def test_a_targeted_panel_is_accepted(adata):
    assert len(compute_comberons(adata[:, np.r_[:30, 150:220]].copy())) == 30


@pytest.mark.parametrize("case", GENE_NAMING_CASES)
def test_non_gene_features_and_name_variants_resolve_to_the_baseline(adata, case):
    assert_baseline_input(GENE_NAMING_CASES[case](adata))


@parametrize_analyses
def test_analyses_use_merged_renamed_and_filtered_columns(adata, run_analysis):
    for case in ("outer_join", "antibodies", "cell_ranger_prefix"):
        adata = GENE_NAMING_CASES[case](adata)
    assert_baseline_result(run_analysis, adata)


def test_a_suffixed_gene_that_is_detected_in_the_same_cells_is_not_merged(adata):
    adata.var_names = [*adata.var_names[:-1], "KDR-1"]
    assert len(resolve_input(adata).symbols) == adata.n_vars


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_a_duplicate_receptor_is_analyzed_once(adata, analyzed_adata):
    values = to_dense(adata.X)
    moved_counts = values[:, :1] // 2
    var = pd.DataFrame(index=[*adata.var_names, adata.var_names[0]])
    duplicated = AnnData(np.hstack([values[:, :1] - moved_counts, values[:, 1:], moved_counts]), adata.obs, var)
    run_comberons(duplicated)
    np.testing.assert_allclose(sd.get.distances(duplicated), sd.get.distances(analyzed_adata), rtol=1e-5)
    assert duplicated.varm["comberons"]["member"].iloc[[0, -1]].tolist() == [True, False]


def test_an_outer_join_of_previous_and_current_symbols_is_summed(pancreas):
    is_first_sample = (pancreas.obs["sample"] == "mouse1").to_numpy()
    outdated = pancreas[~is_first_sample].copy()
    outdated.var_names = outdated.var_names.where(outdated.var_names != "Adgrl4", "Eltd1")
    joined = concat([pancreas[is_first_sample], outdated], join="outer")
    assert_same_comberons(run_comberons(joined, n_bootstrap=100), pancreas)


def test_the_genes_argument_accepts_symbols_ids_and_homologs(adata):
    mouse = rename_to_mouse(adata)
    ensembl_ids = rename_to_mouse(adata, "ensembl").var_names
    human_symbols = sd.pp.map_homologs(mouse, copy=True).var["human_symbol"]
    for names in (mouse.var_names, mouse.var_names.str.lower(), ensembl_ids, human_symbols):
        run_comberons(mouse, genes=list(names)[:40], n_bootstrap=0, network=None)
        assert set(sd.get.comberons(mouse).index) == set(mouse.var_names[:40])


def test_gene_lists_in_results_use_symbols_for_ensembl_ids(adata):
    by_id = run_comberons(rename_to_mouse(adata, "ensembl"))
    by_symbol = run_comberons(rename_to_mouse(adata))
    assert sd.get.comberons(by_id).index.str.startswith("ENSMUSG").all()
    for name in ("enrichment", "recurrent_peaks", "split_validation"):
        run_tool = getattr(sd.tl, name)
        get_table = getattr(sd.get, name)
        actual = get_table(run_tool(by_id, copy=True))
        expected = get_table(run_tool(by_symbol, copy=True))
        assert actual["genes"].tolist() == expected["genes"].tolist()
    assert sd.get.peaks(by_id)["members"].tolist() == sd.get.peaks(by_symbol)["members"].tolist()
