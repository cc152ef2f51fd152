"""The dendrogram, frequency, peak and conservation plots."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from helpers import rename_to_mouse, run_comberons, shuffle_genes, simulate_tissue

import scdecneo as sd


def draw_gene_labels(figure):
    """Lay out a dendrogram figure, and return its gene labels."""
    figure.canvas.draw()
    return [text for ax in figure.axes for text in ax.texts if text.get_rotation() == 90]


@pytest.mark.parametrize("options", [{}, {"peak": 0, "heatmap": True}, {"highlight": "receptors"}, {"figsize": (5, 6)}])
def test_gene_labels_do_not_overlap(pancreas, options):
    labels = draw_gene_labels(sd.pl.dendrogram(pancreas, **options))
    boxes = [label.get_window_extent() for label in labels]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    genes = sd.get.comberons(pancreas)
    expected = genes.index[genes["in_peak" if "peak" in options else "member"]]
    assert set(expected) <= {label.get_text().removesuffix(" •") for label in labels}


def test_only_an_unsupported_peak_is_hatched_and_named_in_the_title(adata, analyzed_adata):
    shuffled = run_comberons(shuffle_genes(adata, 0))
    for data, is_supported in ((analyzed_adata, True), (shuffled, False)):
        figure = sd.pl.dendrogram(data)
        assert ("not supported" in figure.axes[0].get_title("left")) != is_supported
        assert any(patch.get_hatch() for patch in figure.axes[-1].patches) != is_supported
        assert ("not supported" in sd.pl.frequencies(data).get_title()) != is_supported


def test_frequencies_are_drawn_in_descending_order_on_ax(analyzed_adata):
    _, ax = plt.subplots()
    assert sd.pl.frequencies(analyzed_adata, n_genes=25, ax=ax) is ax
    expected = sd.get.comberons(analyzed_adata)["frequency"].nlargest(25)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], expected)


def test_both_species_are_drawn_and_reported(adata, tmp_path):
    mdata = run_comberons(sd.pp.pair_species({"mouse": rename_to_mouse(simulate_tissue(1)), "human": adata}))
    assert sum(ax.get_ylabel() == "Conservation" for ax in sd.pl.dendrogram(mdata).axes) == 2
    ax = sd.pl.conserved(mdata, between=("human", "mouse"))
    assert ax.get_xlabel() == "Frequency in human"
    assert {text.get_text() for text in ax.texts} == set(sd.get.conserved(mdata).query("conserved").index)
    assert "Conservation between species" in sd.report(mdata, tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_peaks_plot_requires_only_comberons(analyzed_adata):
    assert sd.pl.peaks(analyzed_adata).images[0].get_array().max() == 1


def test_figure_and_font_sizes_scale_with_scanpys_font_size(analyzed_adata):
    def measure_sizes(font_size):
        sc.set_figure_params(fontsize=font_size)
        figure = sd.pl.dendrogram(analyzed_adata)
        return np.array([*figure.get_size_inches(), *(label.get_fontsize() for label in draw_gene_labels(figure))])

    with plt.rc_context():
        baseline_sizes = measure_sizes(10)
        np.testing.assert_allclose(measure_sizes(15), 1.5 * baseline_sizes)


@pytest.mark.parametrize("draw_plot", [sd.pl.peaks, sd.pl.dendrogram])
@pytest.mark.parametrize("show", [None, False, True])
def test_plots_store_nothing_and_show_only_if_show_is_true(analyzed_adata, draw_plot, show, monkeypatch):
    show_calls = []
    monkeypatch.setattr(plt, "show", lambda: show_calls.append(1))
    assert draw_plot(analyzed_adata, show=show).figure.axes
    assert list(analyzed_adata.uns) == ["comberons"]
    assert len(show_calls) == (1 if show else 0)
