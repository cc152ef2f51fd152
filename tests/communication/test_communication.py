"""`tl.communication` on planted ligand and receptor modules, shuffled pair tables and real data."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import rename_to_mouse, simulate_tissue, write_and_read

import scdecneo as sd
from scdecneo._comberons import engine
from scdecneo._comberons.stored_analyses import load_comberons
from scdecneo._communication import map_statistics
from scdecneo._communication.known_pairs import resolve_pairs
from scdecneo._communication.ligand_receptor_tests import link_comberons
from scdecneo._communication.parameters import CommunicationThresholds
from scdecneo._io.input import InputArguments, resolve_input

GENE_NAMES = simulate_tissue(n_receptors=200, n_genes=500).var_names.to_numpy()
RECEPTORS = GENE_NAMES[:200]
LIGANDS = GENE_NAMES[260:460]
PLANTED_RECEPTORS = RECEPTORS[:20]
PLANTED_LIGANDS = LIGANDS[:20]
THRESHOLDS = CommunicationThresholds()
DEFAULT_OPTIONS = {
    "sender": "fibroblast",
    "receiver": "endothelial",
    "ligands": LIGANDS,
    "receptors": RECEPTORS,
    "network": None,
    "n_bootstrap": 15,
    "n_permutations": 199,
}
# For the tests that check no p-value.
FAST_OPTIONS = {"n_bootstrap": 10, "n_permutations": 19}


def simulate_signaling(seed=0):
    """Simulate `PLANTED_LIGANDS` on one factor in fibroblasts, and `PLANTED_RECEPTORS` on one in endothelial cells."""
    adata = simulate_tissue(seed, n_receptors=200, n_genes=500, n_other=40)
    rng = np.random.default_rng(seed)
    sender_mask = (adata.obs["cell_type"] == "fibroblast").to_numpy()
    ligand_rates = rng.lognormal(1.8, 0.8, (sender_mask.sum(), 1))
    counts = adata.X.toarray()
    counts[np.ix_(sender_mask, range(260, 280))] = rng.poisson(ligand_rates, (len(ligand_rates), 20))
    adata.X = counts
    return adata


def run_communication(data, pairs, **options):
    sd.tl.communication(data, pairs=pairs, **DEFAULT_OPTIONS | options)
    return data


def get_planted_mask(pair_table):
    return pair_table["ligand"].isin(PLANTED_LIGANDS) & pair_table["receptor"].isin(PLANTED_RECEPTORS)


@pytest.fixture(scope="module")
def pairs():
    rng = np.random.default_rng(0)
    # As in real tables, most pairs have a gene that is absent from the data.
    absent_genes = [f"ABSENT{index}" for index in range(400)]
    ligands = [*rng.choice(PLANTED_LIGANDS, 40), *rng.choice([*LIGANDS, *absent_genes], 1200)]
    receptors = [*rng.choice(PLANTED_RECEPTORS, 40), *rng.choice([*RECEPTORS, *absent_genes], 1200)]
    return pd.DataFrame({"ligand": ligands, "receptor": receptors}).drop_duplicates()


@pytest.fixture(scope="module")
def mapped_adata(pairs):
    """The planted modules, analyzed with `DEFAULT_OPTIONS`. Tests must not modify it."""
    return sd.tl.communication(simulate_signaling(), pairs=pairs, copy=True, **DEFAULT_OPTIONS)


def test_planted_modules_are_the_top_region(mapped_adata, pairs):
    top_region = sd.get.communication(mapped_adata, table="regions").iloc[0]
    assert set(PLANTED_LIGANDS) <= set(top_region["ligands"])
    assert set(PLANTED_RECEPTORS) <= set(top_region["receptors"])
    assert max(len(top_region["ligands"]), len(top_region["receptors"])) < 70
    assert top_region["supported"]
    tests = sd.get.communication(mapped_adata, table="tests").set_index("test")
    assert tests.loc["top_region", "pvalue"] == top_region["pvalue"] < 0.01

    pair_table = sd.get.communication(mapped_adata)
    map_values = sd.get.communication(mapped_adata, table="map")
    in_region = pair_table["ligand"].isin(top_region["ligands"]) & pair_table["receptor"].isin(top_region["receptors"])
    assert (pair_table["in_region"] == in_region).all()
    expected_scores = [map_values.loc[pair.ligand, pair.receptor] for pair in pair_table.itertuples()]
    np.testing.assert_allclose(pair_table["score"], expected_scores)
    is_mapped = pairs["ligand"].isin(map_values.index) & pairs["receptor"].isin(map_values.columns)
    assert len(pair_table) == is_mapped.sum()


def build_map_axis(comberons, pair_genes):
    return map_statistics.build_axis(
        [(leaf_index,) for leaf_index in comberons.genes.locate(pair_genes).tolist()],
        comberons.analysis.orders,
        comberons.calls.scores[0],
        window=50,
        min_frequency=THRESHOLDS.min_neighbor_frequency,
    )


def test_shuffled_pair_tables_give_uniform_map_pvalues(mapped_adata, pairs):
    rng = np.random.default_rng(0)
    ligand_axis = build_map_axis(load_comberons(mapped_adata, "communication", "ligands"), pairs["ligand"])
    receptor_axis = build_map_axis(load_comberons(mapped_adata, "communication", "receptors"), pairs["receptor"])
    pvalues = []
    for seed in range(300):
        shuffled_axis = receptor_axis._replace(entity_by_pair=rng.permutation(receptor_axis.entity_by_pair))
        statistics = map_statistics.compute_permutation_statistics(
            ligand_axis, shuffled_axis, n_permutations=39, seed=seed, n_jobs=1
        )
        pvalues.append([map_statistics.compute_permutation_pvalue(values[0], values[1:]) for values in statistics.T])
    false_positive_rates = np.mean(np.array(pvalues) <= 0.05, axis=0)
    assert (np.abs(false_positive_rates - 0.05) < 0.035).all()


@pytest.mark.parametrize("table_format", ["liana", "resource", "cellphonedb"])
def test_complexes_require_all_their_subunits(pairs, table_format):
    separator = "+" if table_format == "cellphonedb" else "_"
    extra_pairs = [
        (LIGANDS[0], separator.join(RECEPTORS[:2])),
        (LIGANDS[1], separator.join([RECEPTORS[0], "OR1A1"])),
        ("HLA-E", "KLRC1"),
    ]
    input_pairs = pd.DataFrame([*extra_pairs, *pairs.to_numpy()], columns=["ligand", "receptor"])
    if table_format == "liana":
        input_pairs = input_pairs.add_suffix("_complex").assign(ligand="x", receptor="y", source="z")
    elif table_format == "cellphonedb":
        interactors = input_pairs["ligand"] + "-" + input_pairs["receptor"]
        input_pairs = pd.DataFrame({"partner_a": "P1", "partner_b": "P2", "interactors": interactors})
    pair_table = sd.get.communication(run_communication(simulate_signaling(), input_pairs, **FAST_OPTIONS))
    complex_pairs = pair_table[pair_table["receptor"].str.contains("_")]
    assert complex_pairs[["receptor", "in_region"]].to_numpy().tolist() == [["KDR_FLT1", True]]


def test_each_of_several_cell_types_is_analyzed_once(mapped_adata, pairs, monkeypatch):
    analysis_spy = Mock(wraps=engine.compute_analysis)
    monkeypatch.setattr(engine, "compute_analysis", analysis_spy)
    cell_types = ["fibroblast", "endothelial"]
    adata = run_communication(simulate_signaling(), pairs, sender=cell_types, receiver=[*cell_types, cell_types])
    assert len(analysis_spy.call_args_list) == 5
    tests = sd.get.communication(adata, table="tests").query("test == 'top_region'")
    assert len(tests) == 6
    assert tests.query("qvalue < 0.05 and supported")["sender"].unique().tolist() == ["fibroblast"]
    map_values = sd.get.communication(adata, table="map", sender="fibroblast", receiver="endothelial")
    pd.testing.assert_frame_equal(map_values, sd.get.communication(mapped_adata, table="map"))
    assert "top region" in sd.pl.communication(adata).axes[0].get_title()
    with pytest.raises(ValueError, match="several senders"):
        sd.get.communication(adata, table="map")


def test_several_species_add_conservation(pairs):
    mdata = sd.pp.pair_species({"mouse": rename_to_mouse(simulate_signaling(1)), "human": simulate_signaling()})
    run_communication(mdata, pairs, **FAST_OPTIONS)
    assert "conservation" in sd.get.communication(mdata["mouse"], table="ligands")
    top_regions = sd.get.communication(mdata, table="regions").query("region == 0").set_index("modality")
    assert "Kdr" in top_regions.loc["mouse", "receptors"]
    assert "KDR" in top_regions.loc["human", "receptors"]


def test_enrichment_accepts_a_region(mapped_adata):
    adata = mapped_adata.copy()
    sd.tl.enrichment(adata, {"planted": [*PLANTED_LIGANDS, *PLANTED_RECEPTORS]}, region=0)
    assert sd.get.enrichment(adata)[["n_overlap", "supported"]].iloc[0].tolist() == [40, True]
    assert len(sd.get.enrichment(adata, table="genes")) == sum(sd.get.communication(adata, table="map").shape)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_result_is_unchanged_by_a_round_trip_and_gene_subsetting(mapped_adata, tmp_path, suffix):
    reloaded = write_and_read(mapped_adata.copy(), tmp_path, suffix)[:, ::-2]
    for table_name in ("pairs", "regions", "tests", "map", "ligands", "receptors"):
        actual = sd.get.communication(reloaded, table=table_name)
        expected = sd.get.communication(mapped_adata, table=table_name)
        assert actual.astype(str).to_dict() == expected.astype(str).to_dict()
    assert sd.pl.communication(reloaded, region=0).axes


def test_planted_comberons_are_the_top_link(mapped_adata, pairs):
    top_link = sd.get.communication(mapped_adata, table="combinations").iloc[0]
    assert set(top_link["ligands"]) == set(PLANTED_LIGANDS)
    assert set(top_link["receptors"]) == set(PLANTED_RECEPTORS)
    assert top_link["significant"]
    assert top_link["n_pairs"] == get_planted_mask(pairs).sum()


def test_shuffled_pair_tables_give_uniform_link_pvalues(mapped_adata, pairs):
    rng = np.random.default_rng(0)
    inputs = resolve_input(mapped_adata, InputArguments())
    known_pairs = resolve_pairs(pairs, inputs.genes)
    senders = [load_comberons(mapped_adata, "communication", "ligands")]
    receivers = [load_comberons(mapped_adata, "communication", "receptors")]
    pvalues = []
    for _ in range(400):
        receptors = [known_pairs.receptors[index] for index in rng.permutation(len(known_pairs.receptors))]
        shuffled_pairs = replace(known_pairs, receptors=receptors).drop_incomplete_pairs()
        links = link_comberons(senders, receivers, shuffled_pairs, inputs, contacts=None, thresholds=THRESHOLDS)
        pvalues += links["pvalue"].tolist()
    assert 0.02 < np.mean(np.array(pvalues) < 0.05) < 0.08


def test_pair_is_significant_when_ligand_and_receptor_are_both_specific(mapped_adata):
    pair_table = sd.get.communication(mapped_adata)
    planted_mask = get_planted_mask(pair_table)
    # One planted ligand has about the same expression in the other cell type.
    assert pair_table["significant"][planted_mask & (pair_table["specificity"] > 0.75)].all()
    assert pair_table["significant"][planted_mask].mean() > 0.85
    assert pair_table["significant"][~planted_mask].mean() < 0.02
    assert pair_table["rank"].tolist() == list(range(1, len(pair_table) + 1))
    assert planted_mask[:30].all()


def test_pair_statistics_are_the_same_without_maps(mapped_adata, pairs):
    expected = sd.get.communication(mapped_adata)
    adata = sd.tl.communication(simulate_signaling(), pairs=pairs, maps=False, copy=True)
    pair_table = sd.get.communication(adata, sender="fibroblast", receiver="endothelial")
    columns = ["label", "expression", "specificity", "pvalue"]
    pd.testing.assert_frame_equal(pair_table[columns].head(30), expected[columns].head(30))
    assert sd.get.communication(adata).query("significant")["sender"].mode().tolist() == ["fibroblast"]
    assert expected["label"][0] in [label.get_text() for label in sd.pl.communication(adata).axes[0].get_yticklabels()]
    with pytest.raises(ValueError, match="maps=True"):
        sd.get.communication(adata, table="map", sender="fibroblast", receiver="fibroblast")


def test_vascular_pairs_rank_first_in_skin(load_shared_data):
    adata = load_shared_data("human_skin")
    sd.tl.communication(adata, maps=False)
    top_pairs = sd.get.communication(adata).query("rank <= 10")
    labels_by_direction = top_pairs.groupby(["sender", "receiver"], observed=True)["label"]
    assert {"DLL4 → NOTCH3", "EDN1 → EDNRA"} <= set(labels_by_direction.get_group(("endothelial", "pericyte")))
    assert "ANGPT1 → TEK" in set(labels_by_direction.get_group(("pericyte", "endothelial")))
    assert top_pairs["label"].value_counts().max() <= labels_by_direction.ngroups / 3
    sd.tl.communication(adata, sender="fibroblast", receiver="endothelial", **FAST_OPTIONS)
    assert sd.get.communication(adata, table="tests")["statistic"].min() > 0


def test_small_sender_is_skipped_unless_it_is_the_only_one(pairs, read_log):
    adata = simulate_signaling()
    adata.obs["cell_type"] = ["rare", *adata.obs["cell_type"][1:]]
    run_communication(adata, pairs, sender=["rare", "fibroblast"], **FAST_OPTIONS)
    [skipped] = sd.get.communication(adata, table="skipped").itertuples()
    assert (skipped.role, skipped.group) == ("sender", "rare")
    assert "at least 50" in skipped.reason
    assert set(sd.get.communication(adata)["sender"]) == {"fibroblast"}
    assert "(rare)" in read_log()[-1]
    with pytest.raises(ValueError, match="at least 50"):
        run_communication(adata, pairs, sender="rare")


def test_region_covering_most_of_the_map_is_not_significant():
    adata = sc.datasets.pbmc68k_reduced()
    sd.tl.communication(adata, "bulk_labels", sender="CD8+ Cytotoxic T", receiver="Dendritic", n_bootstrap=20)
    assert sd.get.communication(adata, table="regions")["area"][0] > sd.get.communication(adata, table="map").size / 2
    assert not sd.get.communication(adata, table="tests").query("test == 'top_region'")["significant"].any()
