"""Mapping gene names to current human symbols."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import run_comberons

import scdecneo as sd


def map_names(names, **options):
    adata = AnnData(np.ones((1, len(names))), var=pd.DataFrame(index=names))
    sd.pp.map_homologs(adata, **options)
    return adata


def map_to_symbols(names, **options):
    """Return the human symbol of each name, or "" if it is not mapped."""
    return map_names(names, **options).var["human_symbol"].astype(object).fillna("").tolist()


def test_previous_symbols_and_ids_are_mapped():
    assert map_to_symbols(["Eltd1", "Gpr116", "ENSMUSG00000062960.3"], species="mouse") == ["ADGRL4", "ADGRF5", "KDR"]
    assert map_to_symbols(["ELTD1", "gpr116", "ENSG00000128052"], species="human") == ["ADGRL4", "ADGRF5", "KDR"]


def test_a_shared_cosmx_probe_maps_to_its_first_gene():
    assert map_to_symbols(["CCL3/L1/L3", "FCGR3A/B", "KDR"], species="human") == ["CCL3", "FCGR3A", "KDR"]


def test_homologs_come_from_the_table_not_from_upper_case():
    assert map_to_symbols(["Fcgr4", "Trp53"], species="mouse") == ["FCGR3A", "TP53"]
    assert map_to_symbols(["Kdr", "Ly6a", "Il26"], species="mouse") == ["KDR", "", ""]


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_duplicates_and_paralogs_are_flagged():
    adata = map_names(["Eltd1", "Adgrl4", "Kdr", "Kdr", "Gm7298", "A2m", "Nothing1"], species="mouse")
    expected_statuses = ["duplicate", "mapped", "mapped", "duplicate", "paralog", "mapped", "unmapped"]
    assert adata.var["homolog_status"].tolist() == expected_statuses
    assert sd.get.homologs(adata).loc["mouse", ["mapped", "duplicate", "paralog", "unmapped"]].tolist() == [3, 2, 1, 1]


@pytest.mark.parametrize("species", ["mouse", "rat", "macaque", "pig", "zebrafish"])
@pytest.mark.parametrize("column", ["symbol", "ensembl"])
def test_species_are_detected_and_mapped_one_to_one(species, column):
    adata = map_names(sorted(set(sd.resources.homologs(species)[column]) - {""}))
    human_symbols = adata.var["human_symbol"].dropna()
    assert adata.uns["homologs"]["species"] == species
    assert human_symbols.is_unique
    assert {"KDR", "FLT1"} <= set(human_symbols)


def test_the_mapping_of_real_mouse_names_is_case_insensitive():
    names = sd.datasets.pancreas().var_names
    expected = map_to_symbols(list(names))
    assert map_to_symbols(list(names.str.upper())) == expected
    assert map_to_symbols(list(names.str.lower())) == expected


def test_many_to_many_homologs_map_to_the_best_supported_pair():
    rows = [("a", "KDR", 3), ("b", "KDR", 9), ("b", "FLT1", 4), ("c", "TEK", 2), ("c", "TIE1", 2), ("d", "TIE1", 2)]
    table = pd.DataFrame(rows, columns=["symbol", "human_symbol", "support"])
    assert map_to_symbols(list("dcba"), table=table) == ["TIE1", "TEK", "KDR", ""]


def test_analyses_use_a_custom_homolog_table(adata, analyzed_adata):
    table = pd.DataFrame({"axolotl": [f"amex{index}" for index in range(adata.n_vars)], "human": adata.var_names})
    adata.var_names = table["axolotl"].tolist()
    with pytest.raises(ValueError, match="table="):
        sd.pp.map_homologs(adata)
    sd.pp.map_homologs(adata, table=table, species="axolotl")
    run_comberons(adata)
    assert sd.get.comberons(adata)["symbol"].tolist() == sd.get.comberons(analyzed_adata)["symbol"].tolist()
    sd.tl.split_validation(adata)
    assert sd.get.split_validation(adata)["supported"].item()


def test_dots_genome_prefixes_and_appended_ids_are_normalized():
    assert map_to_symbols(["HLA.A", "HLA.DRA", "KDR"]) == ["HLA-A", "HLA-DRA", "KDR"]
    assert map_to_symbols(["KDR_ENSG00000128052", "ENSG00000102755|FLT1"]) == ["KDR", "FLT1"]
    mixed_species_names = ["GRCh38_KDR", "GRCh38_TP53", "mm10___Kdr", "mm10___Trp53"]
    assert map_to_symbols(mixed_species_names, species="human") == ["KDR", "TP53", "", ""]
    assert map_to_symbols(mixed_species_names, species="mouse") == ["", "", "KDR", "TP53"]
