"""The HTML report."""

import re
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import run_comberons, simulate_tissue, write_and_read

import scdecneo as sd
from scdecneo._report.descriptions import DEFAULT_DESCRIPTION

# Without escaping, this is invalid mathtext in a figure and a script in HTML.
MARKUP_NAME = r"$\odd$<script>alert(1)</script>"
# The number of <h2> headings that belong to no result.
FIXED_HEADING_COUNT = 4


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "srcset", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def adata_with_all_results(adata):
    """The results of all comberon tools, with `MARKUP_NAME` as a gene, a cell type, a condition and a gene set."""
    adata.var_names = [*adata.var_names[:5], MARKUP_NAME, *adata.var_names[6:]]
    labels = [f"endothelial {MARKUP_NAME}", "fibroblast"]
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(labels)
    adata.obs["third"] = adata.obs["sample"].cat.codes // 2
    adata.obs["half"] = np.where(adata.obs["sample"].cat.codes < 3, MARKUP_NAME, "b")
    genes = list(adata.var_names[:120])
    reference = run_comberons(simulate_tissue(1))
    run_comberons(adata, genes=genes, reference=reference, extra_measures={r"$\odd$": genes[:30]})
    sd.tl.permutation_test(adata, n_permutations=3000)
    sd.tl.enrichment(adata, {MARKUP_NAME: genes[:10], "other": genes[50:70]})
    sd.tl.proximity_test(adata, genes[:20], anchors=[MARKUP_NAME])
    sd.tl.recurrent_peaks(adata)
    sd.tl.split_validation(adata)
    sd.tl.compare_results(adata, {MARKUP_NAME: genes[:10]})
    sd.tl.compare_groups(adata, "half", donor_key="sample", genes=genes, paired_by=None, n_bootstrap=5)
    sd.tl.compare_groups(adata, "third", donor_key="sample", genes=genes, n_bootstrap=5, key_added="thirds")
    pairs = pd.DataFrame({"ligand": adata.var_names[120:220], "receptor": genes[:100]})
    sd.tl.communication(adata, sender=labels, receiver=labels[0], pairs=pairs, n_bootstrap=5, n_permutations=19)
    return adata


def test_the_report_renders_every_result_and_escapes_names(adata_with_all_results, tmp_path):
    reloaded = write_and_read(adata_with_all_results, tmp_path, "h5ad")
    page = ParsedPage(sd.report(reloaded, tmp_path / "new" / "report.html"))
    assert "script" not in page.tags
    assert MARKUP_NAME in page.text
    assert page.tags.count("h2") == 11 + FIXED_HEADING_COUNT
    # Only the column from `extra_measures` has no description.
    assert page.text.count(DEFAULT_DESCRIPTION) == 1
    assert not re.search("use_raw|matrix_was_named|n_bootstrap|min_fraction|biogrid_string", page.text)
    assert page.tags.count("img") >= 17
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert not plt.get_fignums()


def test_the_report_renders_the_doublet_results(tmp_path):
    adata = sd.datasets.paired_cells()
    partners = ["beta", "endothelial"]
    sd.tl.deep_doublet(adata, "cell_type", partners, method="likelihood")
    sd.tl.neighbor_genes(adata)
    sd.tl.doublet_pairs(adata, "cell_type")
    sd.tl.evaluate_doublets(adata, "cell_type", partners, methods="likelihood", n_folds=2, max_cells=40)
    page = ParsedPage(sd.report(adata, tmp_path / "report.html"))
    assert page.tags.count("h2") == 4 + FIXED_HEADING_COUNT
    assert DEFAULT_DESCRIPTION not in page.text
    assert "DeepDoublet identifies" in page.text
    assert "DECNEO:" not in page.text


def test_a_failed_report_keeps_the_existing_file(adata, tmp_path):
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(ValueError, match="no result"):
        sd.report(adata, tmp_path / "report.html")
    with pytest.raises(ValueError, match="must end in"):
        sd.report(adata, tmp_path / "data.h5ad")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
