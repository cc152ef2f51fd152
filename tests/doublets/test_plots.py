import matplotlib.pyplot as plt
import pytest
from doublet_helpers import run_decomposition

import scdecneo as sd

SINGLE_PANEL_PLOTS = (sd.pl.deep_doublet, sd.pl.mixing_fractions, sd.pl.doublet_pairs, sd.pl.volcano)
PLOTS = (*SINGLE_PANEL_PLOTS, sd.pl.neighbor_genes, sd.pl.evaluate_doublets)


def get_strings(text_artists):
    return [artist.get_text() for artist in text_artists]


@pytest.mark.parametrize("plot", SINGLE_PANEL_PLOTS)
def test_single_panel_plots_draw_into_ax(analyzed_doublets, plot):
    _, ax = plt.subplots()
    assert plot(analyzed_doublets, ax=ax) is ax
    assert ax.has_data()
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize("plot", PLOTS)
def test_plots_render_after_subsetting(analyzed_doublets, plot):
    figure = plot(analyzed_doublets[::-2, 100::-1]).figure
    figure.canvas.draw()
    assert figure.axes[0].has_data()


@pytest.mark.parametrize("plot", [*PLOTS, sd.pl.training_curves])
def test_plots_require_a_stored_result(doublet_adata, plot):
    with pytest.raises(KeyError, match=r"Run `sd\.tl\."):
        plot(doublet_adata)
    assert not plt.get_fignums()


def test_an_embedding_without_the_x_prefix_is_plotted(analyzed_doublets):
    adata = analyzed_doublets.copy()
    adata.obsm["umap"] = adata.obsm["X_pca"][:, :2]
    assert sd.pl.deep_doublet(adata).get_xlabel() == "UMAP 1"


def test_embedding_shows_every_cell_once(analyzed_doublets):
    ax = sd.pl.deep_doublet(analyzed_doublets)
    assert sum(len(collection.get_offsets()) for collection in ax.collections) == analyzed_doublets.n_obs
    selected_count = analyzed_doublets.obs.query("cell_type == 'A'")["deep_doublet_selected"].sum()
    assert f"A, selected ({selected_count})" in get_strings(ax.get_legend().get_texts())
    with pytest.raises(KeyError, match="'X_pca'"):
        sd.pl.deep_doublet(analyzed_doublets, "umap")


def test_histogram_and_pair_grid_count_every_doublet(analyzed_doublets):
    assert sum(bar.get_height() for bar in sd.pl.mixing_fractions(analyzed_doublets).patches) == 80
    assert get_strings(sd.pl.doublet_pairs(analyzed_doublets).texts) == ["80*"]


def test_gene_plots_label_the_significant_genes(analyzed_doublets):
    planted_genes = {"g0", "g1", "g2", "g40", "g41"}
    assert set(get_strings(sd.pl.volcano(analyzed_doublets).texts)) == planted_genes
    heatmap_ax = sd.pl.neighbor_genes(analyzed_doublets).axes[0]
    assert set(get_strings(heatmap_ax.get_yticklabels())) == planted_genes
    assert get_strings(heatmap_ax.get_xticklabels()) == ["A", "B", "artificial doublets", "real doublets"]
    heatmap_ax = sd.pl.neighbor_genes(analyzed_doublets, ["g200"], key="by_selection").axes[0]
    assert get_strings(heatmap_ax.get_yticklabels()) == ["g200 (n.s.)"]
    assert "A, selected" in get_strings(heatmap_ax.get_xticklabels())
    with pytest.raises(KeyError, match="Did you mean"):
        sd.pl.neighbor_genes(analyzed_doublets, "G200")


def test_labels_are_not_parsed_as_mathtext_and_batch_confounding_is_shown(doublet_adata):
    partners = [r"$\bad{$", "_B"]
    doublet_adata.obs["cell_type"] = doublet_adata.obs["cell_type"].replace(["A", "B"], partners)
    doublet_adata.obsm["X_umap"] = doublet_adata.X[:, :2].toarray()
    sd.tl.neighbor_genes(run_decomposition(doublet_adata, partners), sample_key=False)
    for plot in (sd.pl.mixing_fractions, sd.pl.neighbor_genes):
        plot(doublet_adata).figure.canvas.draw()
    assert "cannot be told apart" in sd.pl.volcano(doublet_adata).get_title()


def test_training_curves_require_a_network(analyzed_doublets):
    with pytest.raises(ValueError, match="method='network'"):
        sd.pl.training_curves(analyzed_doublets)
