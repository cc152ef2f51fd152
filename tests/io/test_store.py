"""Reading stored results after the object or their source has changed."""

import pandas as pd
import pytest
from helpers import run_comberons

import scdecneo as sd


def test_a_derived_result_is_stale_only_if_its_source_has_changed(analyzed_adata, read_log):
    adata = sd.tl.enrichment(analyzed_adata, copy=True)
    run_comberons(adata)
    read_log()
    sd.get.enrichment(adata)
    assert not read_log()
    run_comberons(adata, method=sd.Method(alpha=0))
    sd.get.enrichment(adata)
    assert "run `sd.tl.enrichment` again" in read_log()[-1]


@pytest.mark.usefixtures("stub_report_figures")
def test_a_new_cutoff_makes_the_neighbor_genes_stale(read_log, tmp_path):
    adata = sd.datasets.paired_cells()
    options = {"partners": ["beta", "endothelial"], "method": "likelihood"}
    sd.tl.deep_doublet(adata, **options)
    sd.tl.neighbor_genes(adata)
    sd.tl.deep_doublet(adata, **options, cutoff=0.2)
    sd.get.neighbor_genes(adata)
    assert "run `sd.tl.neighbor_genes` again" in read_log()[-1]
    assert "Neighbour-dependent" not in sd.report(adata, tmp_path / "report.html").read_text(encoding="utf-8")


def test_results_are_readable_after_genes_are_subset_and_reordered(analyzed_adata):
    subset = analyzed_adata[:, ::-3].copy()
    for get_table in (sd.get.comberons, sd.get.peaks, sd.get.distances):
        pd.testing.assert_frame_equal(get_table(subset), get_table(analyzed_adata))
    assert sd.pl.dendrogram(subset).axes
    for name in ("enrichment", "recurrent_peaks"):
        run_tool = getattr(sd.tl, name)
        get_table = getattr(sd.get, name)
        expected = get_table(run_tool(analyzed_adata, copy=True))
        pd.testing.assert_frame_equal(get_table(run_tool(subset, copy=True)), expected)
    # These two read the matrix.
    for run_tool in (sd.tl.score_cells, sd.tl.split_validation):
        with pytest.raises(ValueError, match="no longer has"):
            run_tool(subset)


def test_enrichment_does_not_fall_back_from_an_explicit_key(adata):
    pairs = pd.DataFrame({"ligand": adata.var_names[120:220], "receptor": adata.var_names[:100]})
    sd.tl.communication(adata, sender="fibroblast", receiver="endothelial", pairs=pairs, n_bootstrap=2)
    for options in ({}, {"region": 0}):
        with pytest.raises(KeyError, match=r"\['comberons'\]"):
            sd.tl.enrichment(adata, key="comberons", **options)
