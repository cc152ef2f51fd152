"""The tables and figures that are collected for each result."""

import matplotlib.pyplot as plt
from helpers import run_comberons

import scdecneo as sd
from scdecneo._report.section import ONE_DONOR, collect_sections


def test_each_sample_is_listed_once_and_figures_note_a_single_donor(adata, analyzed_adata, monkeypatch):
    footnotes = []
    monkeypatch.setattr(plt.Figure, "supxlabel", lambda _, text, **__: footnotes.append(text))
    collect_sections(analyzed_adata)
    assert not footnotes

    adata.obs["donor"] = "donor1"
    adata.obs["sample"] = adata.obs["sample"].cat.codes % 2
    sd.tl.enrichment(run_comberons(adata), {"set": list(adata.var_names[:10])})
    sections = collect_sections(adata)
    assert footnotes == [ONE_DONOR] * sum(len(section.figures) for section in sections)
    samples = sections[0].tables["samples"]
    assert samples["n_parts"].tolist() == [5, 5]
    assert samples[["n_target", "n_other"]].to_numpy().sum() == adata.n_obs
