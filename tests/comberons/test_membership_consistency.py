"""Every table, plot and report uses the same stored members."""

import re

import anndata
import pytest
from helpers import run_comberons
from matplotlib.colors import to_hex

import scdecneo as sd
from scdecneo.pl._style import RED


@pytest.mark.usefixtures("stub_report_figures")
def test_every_table_plot_and_report_agrees_on_the_members(adata, tmp_path):
    # In a short gene list every gene has a high frequency, so a frequency threshold differs from membership.
    options = {"genes": adata.var_names[10:30], "n_bootstrap": 12}
    genes = sd.get.comberons(run_comberons(adata, **options))
    members = set(genes.index[genes["member"]])
    assert 0 < len(members) < (genes["frequency"] >= 0.5).sum()
    sd.tl.enrichment(adata, {"all": genes.index})
    sd.tl.compare_results(adata, {"all": genes.index})
    sd.tl.compare_results(adata, "comberons", key_added="self_comparison")
    sd.tl.score_cells(adata)
    duplicated = anndata.concat({"a": adata, "b": adata}, label="copy", index_unique="-")
    sd.tl.compare_groups(duplicated, "copy", sample_key="sample", **options)
    frequency_ax = sd.pl.frequencies(adata)
    html = sd.report(adata, tmp_path / "report.html").read_text(encoding="utf-8")
    members_by_output = {
        "peaks": sd.get.peaks(adata)["members"][0],
        "varm": adata.var_names[adata.varm["comberons"]["member"]],
        "enrichment": sd.get.enrichment(adata, table="genes").query("tested").index,
        "modules": sd.get.compare_results(adata)["genes"][0],
        "results": sd.get.compare_results(adata, key="self_comparison")["genes"][0],
        "scores": adata.uns["comberon_score"]["genes"],
        "specificity": sd.get.compare_groups(duplicated, table="specificity").index,
        "bars": [
            label.get_text()
            for label, bar in zip(frequency_ax.get_xticklabels(), frequency_ax.patches, strict=True)
            if to_hex(bar.get_facecolor()) == RED.lower()
        ],
        "dendrogram": [
            text.get_text()
            for ax in sd.pl.dendrogram(adata, highlight=None).axes
            for text in ax.texts
            if text.get_rotation() == 90 and text.get_color() == RED
        ],
        "report": re.search(r"Comberon 0: (.*?) vary together", html)[1].split(", "),
    }
    for output, output_members in members_by_output.items():
        assert set(output_members) == members, output
    assert sd.get.compare_groups(duplicated, table="groups")["n_members"].tolist() == [len(members)] * 2


def test_specificity_and_combinations_agree_on_the_members_in_monocytes(load_shared_data):
    adata = load_shared_data("human_pbmc")
    sd.tl.compare_groups(adata, "condition", group="CD14 Mono", n_bootstrap=20)
    member_counts = sd.get.compare_groups(adata, table="specificity")["member_in"].explode().value_counts()
    for condition in ("ctrl", "stim"):
        trusted = sd.get.combinations(adata, key="compare_groups", group=condition).query("trusted")
        assert member_counts[condition] == trusted["genes"].explode().nunique()
