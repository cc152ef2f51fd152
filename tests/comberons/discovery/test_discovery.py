"""Comberon discovery: planted modules are recovered, and noise and artifacts are not trusted."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from helpers import run_comberons, to_dense, write_and_read
from scipy import sparse

import scdecneo as sd

N_TARGET_CELLS = 600
N_PERICYTES = 120
N_GENES = 500
N_QUERY_GENES = 100
GENE_NAMES = np.array([f"gene{index}" for index in range(N_GENES)], dtype=object)
# The query genes come first, so each of these index arrays includes some.
PERICYTE_MARKERS = np.r_[90:96, 460:500]
PLANTED_MODULES = (np.r_[0:5, 100:130], np.r_[10:20])
CONFOUNDED_GENES = np.r_[30:40, 200:220]


def simulate_modules(seed=0, modules=PLANTED_MODULES, add_effect=None, gamma_shape=5, gene_names=GENE_NAMES):
    """Simulate six samples of target cells and pericytes. `add_effect` modifies the rates and `.obs` in place."""
    rng = np.random.default_rng(seed)
    n_cells = N_TARGET_CELLS + N_PERICYTES
    target_mask = np.arange(n_cells) < N_TARGET_CELLS
    obs = pd.DataFrame(
        {
            "cell_type": np.where(target_mask, "target", "pericyte"),
            "sample": [f"s{cell % 6}" for cell in range(n_cells)],
        },
        index=[f"cell{cell}" for cell in range(n_cells)],
    )
    rates = np.tile(rng.lognormal(0, 0.6, N_GENES), (n_cells, 1))
    rates[:, PERICYTE_MARKERS] *= np.where(target_mask, 0.01, 6)[:, None]
    for module in modules:
        rates[:N_TARGET_CELLS, module] *= rng.lognormal(0, 0.6, (N_TARGET_CELLS, 1))
    rates *= rng.lognormal(0, 0.3, (n_cells, 1)) * rng.gamma(gamma_shape, 1 / gamma_shape, rates.shape)
    if add_effect:
        add_effect(rates, obs, rng)
    return AnnData(sparse.csr_array(rng.poisson(rates).astype(np.float32)), obs, pd.DataFrame(index=gene_names))


def add_doublets(rates, obs, rng):
    rates[:40] += rates[N_TARGET_CELLS + np.arange(40)]


def add_ambient_rna(rates, obs, rng):
    ambient_fractions = rng.uniform(0, 0.25, (N_TARGET_CELLS, 1))
    ambient_rates = ambient_fractions * rates[N_TARGET_CELLS:].mean(axis=0) / 1.5
    rates[:N_TARGET_CELLS] = (1 - ambient_fractions) * rates[:N_TARGET_CELLS] + ambient_rates


def add_module_in_one_sample(rates, obs, rng):
    rates[:N_TARGET_CELLS:6, CONFOUNDED_GENES] *= rng.lognormal(0, 1, (N_TARGET_CELLS // 6, 1))


def add_column_effect(rates, obs, rng, *, column):
    obs[column] = rng.choice(["a", "b"], len(obs))
    rates[np.ix_(obs[column] == "a", CONFOUNDED_GENES)] *= 3


def run_discovery(adata, **options):
    """Analyze `adata` in place, and return its table of comberons."""
    run_comberons(adata, group="target", genes=list(adata.var_names[:N_QUERY_GENES]), network=None, **options)
    return sd.get.combinations(adata)


def select_comberons_with_gene(combinations, gene):
    return combinations[combinations["genes"].map(lambda genes: gene in genes)]


def assert_only_planted_modules_are_trusted(combinations):
    planted_sets = [set(GENE_NAMES[module[module < N_QUERY_GENES]]) for module in PLANTED_MODULES]
    trusted_sets = combinations.query("trusted")["genes"].map(set)
    for planted in planted_sets:
        jaccard_indices = [len(planted & trusted) / len(planted | trusted) for trusted in trusted_sets]
        assert max(jaccard_indices) >= 0.8
    assert len(set().union(*trusted_sets) - set().union(*planted_sets)) <= 1


@pytest.fixture(scope="module")
def module_adata():
    """The planted modules, analyzed. Tests must not modify it."""
    adata = simulate_modules()
    run_discovery(adata)
    return adata


@pytest.fixture
def null_adata():
    adata = simulate_modules(modules=())
    run_discovery(adata)
    return adata


def test_each_planted_module_is_a_comberon_with_its_statistics(module_adata):
    combinations = sd.get.combinations(module_adata)
    assert_only_planted_modules_are_trusted(combinations)
    comberon = select_comberons_with_gene(combinations, "gene0").iloc[-1]
    assert set(comberon["program"]) <= set(GENE_NAMES[100:130])
    assert len(comberon["program"]) == 20
    assert comberon["samples_agreeing"] == comberon["n_samples"] == 6
    detection_mask = to_dense(module_adata[:N_TARGET_CELLS, comberon["genes"]].X) > 0
    assert comberon["cells_with_all"] == pytest.approx(detection_mask.all(axis=1).mean())

    genes = sd.get.comberons(module_adata)
    members = genes.query("member")
    assert set(members.index) == set(combinations["genes"].iloc[0])
    assert (members["qvalue"] < 0.05).all()
    assert (members["coexpression"] > 0).all()
    assert genes.loc["gene0", "specificity"] > 0.5


@pytest.mark.parametrize("gamma_shape", [1000, 5, 0.5])
@pytest.mark.parametrize("seed", range(2))
def test_noise_has_no_trusted_comberon(gamma_shape, seed):
    adata = simulate_modules(seed, modules=(), gamma_shape=gamma_shape)
    assert not run_discovery(adata)["trusted"].any()
    assert not sd.get.comberons(adata)["member"].any()


@pytest.mark.parametrize(
    ("add_effect", "artifact_pattern"),
    [
        (add_doublets, "doublets with pericyte"),
        (add_ambient_rna, "pericyte"),
        (add_module_in_one_sample, r"one sample \(s0\)"),
        (partial(add_column_effect, column="sorting_day"), "the batch in column 'sorting_day'"),
    ],
    ids=["doublets", "ambient", "one-sample", "batch"],
)
def test_artifact_is_labeled_and_planted_modules_remain_trusted(add_effect, artifact_pattern):
    combinations = run_discovery(simulate_modules(add_effect=add_effect))
    assert combinations.query("not trusted")["artifact"].str.contains(artifact_pattern).any()
    assert_only_planted_modules_are_trusted(combinations)


def test_dissociation_stress_is_labeled():
    gene_names = GENE_NAMES.copy()
    gene_names[100:112] = "FOS FOSB JUN JUNB EGR1 ATF3 DUSP1 ZFP36 HSPA1A HSPA1B DNAJB1 IER2".split()
    combinations = run_discovery(simulate_modules(modules=[np.r_[0:4, 100:112]], gene_names=gene_names))
    assert combinations["artifact"].tolist() == ["dissociation stress"]


def test_subtype_module_is_trusted_unless_regressed_out_as_a_covariate():
    adata = simulate_modules(add_effect=partial(add_column_effect, column="leiden"))
    subtype_comberons = run_discovery(adata).query("subtype != ''")
    assert subtype_comberons[["subtype", "trusted"]].to_numpy().tolist() == [["a (leiden)", True]]
    assert_only_planted_modules_are_trusted(run_discovery(adata, covariates="leiden"))
    with pytest.raises(KeyError, match="leiden"):
        run_discovery(adata, covariates="leidn")


def test_any_comberon_is_scored_against_control_genes(module_adata):
    adata = module_adata.copy()
    comberon_id, genes = sd.get.combinations(adata)[["comberon", "genes"]].iloc[-1]
    sd.tl.score_cells(adata, comberon=comberon_id, n_controls=3)
    counts = to_dense(adata.X)
    log_values = pd.DataFrame(np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True)), columns=GENE_NAMES)
    candidate_totals = log_values.drop(columns=genes).sum()
    control_genes = []
    for gene in genes:
        control_genes.extend((candidate_totals - log_values[gene].sum()).abs().nsmallest(3).index)
    expected_scores = log_values[genes].mean(axis=1) - log_values[control_genes].mean(axis=1)
    np.testing.assert_allclose(adata.obs["comberon_score"], expected_scores, atol=1e-4)
    with pytest.raises(ValueError, match="There is no comberon 99"):
        sd.tl.score_cells(adata, comberon=99)
    with pytest.raises(ValueError, match="pass one"):
        sd.tl.score_cells(adata, comberon=comberon_id, peak=0)


@pytest.mark.parametrize("fixture_name", ["module_adata", "null_adata"])
def test_table_and_plots_after_a_round_trip(fixture_name, request, tmp_path):
    adata = request.getfixturevalue(fixture_name).copy()
    combinations = sd.get.combinations(adata)
    comberon_genes = set().union(*combinations["genes"])
    reloaded = write_and_read(adata, tmp_path, "h5ad")
    pd.testing.assert_frame_equal(sd.get.combinations(reloaded), combinations, check_dtype=False)
    assert comberon_genes <= {label.get_text() for label in sd.pl.combinations(reloaded).axes[0].get_xticklabels()}
    for comberon_id, genes in zip(combinations["comberon"], combinations["genes"], strict=True):
        figure = sd.pl.combinations(reloaded, comberon=comberon_id)
        assert [label.get_text() for label in figure.axes[2].get_yticklabels()] == genes
    assert comberon_genes <= {label.get_text() for label in sd.pl.dendrogram(reloaded).axes[1].texts}


def test_pbmc_has_the_known_combinations(load_shared_data):
    adata = load_shared_data("human_pbmc")
    combinations_by_group = {}
    for group, known_genes in {"CD8 T": {"CCR7", "SELL"}, "B": {"TNFRSF13B", "CD27"}}.items():
        combinations_by_group[group] = sd.get.combinations(run_comberons(adata, group=group))
        assert any(known_genes <= set(genes) for genes in combinations_by_group[group].query("trusted")["genes"])
    t_cell_artifacts = select_comberons_with_gene(combinations_by_group["B"], "CD3D")["artifact"]
    assert t_cell_artifacts.str.contains(" T").tolist() == [True]


def test_pericyte_genes_in_skin_endothelium_are_labeled_as_doublets(load_shared_data):
    combinations = sd.get.combinations(run_comberons(load_shared_data("human_skin")))
    assert select_comberons_with_gene(combinations, "PDGFRB")["artifact"].tolist() == ["doublets with pericyte"]


def test_doublets_too_rare_for_a_factor_are_not_a_trusted_main_comberon():
    adata = sc.datasets.pbmc68k_reduced()
    # The peak's p-value is near the default `alpha` of 0.01, and only a significant peak is tested for artifacts.
    sd.tl.comberons(adata, "bulk_labels", "CD19+ B", use_raw=True, method=sd.Method(alpha=0.05))
    trusted_genes = sd.get.combinations(adata).query("trusted")["genes"].explode()
    assert "TNFRSF17" in set(trusted_genes)
    assert not trusted_genes.isin(["CD3D", "CD2", "CD7", "CD247"]).any()
    assert "CD4" in sd.get.peaks(adata)["artifact"].iloc[0]


def test_plate_read_counts_do_not_dominate_droplet_umi_counts():
    adata = run_comberons(sd.datasets.lung(), n_bootstrap=0)
    gene_sets = [set(genes) for genes in sd.get.combinations(adata).query("trusted and peak < 0")["genes"]]
    # Markers of aerocytes and of general capillary cells.
    assert any({"EDNRB", "APP"} <= gene_set for gene_set in gene_sets)
    assert any({"CD93", "IL7R"} <= gene_set for gene_set in gene_sets)
