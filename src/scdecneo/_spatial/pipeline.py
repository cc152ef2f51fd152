"""The pipeline of `tl.neighbor_genes` for slides."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _log
from .._doublets.genes.effects import PairTestResult, build_pair_table, call_significant_genes, compare_effects
from .._doublets.genes.observed_expected import ObservedExpected
from .._doublets.genes.parameters import NeighborGeneOptions, Partners
from .._doublets.genes.result import NeighborGenes
from .._doublets.inputs import require_type_count
from .._io.cells import is_cell_type, resolve_label_pairs
from .._io.conditions import Conditions
from .._io.exclusions import Exclusions
from .._io.input import Input, InputArguments, resolve_input
from .._io.slides import SlideLayout
from .._io.writer import Output
from .._parallel.memory import require_memory
from .._stats.counts import compute_depths
from .._stats.geometry import count_contacts_by_type
from .._text import format_argument
from .contrasts import PATCHES, Contrasts, Slides, contrasts_of
from .differential_expression import Changes, changes_beyond_leak
from .parameters import SlideThresholds
from .spillover import Excess, Rates, pooled_rates

# A value and an index, held twice while the blocks are stacked.
_BYTES_PER_COUNT = 16
# Per gene and pair of types: three float32 sums for each patch, and the arrays that do not depend on the patches.
_BYTES_PER_PATCH = 12
_BYTES_PER_TEST = 80
# A contrast needs one cell in contact and one control.
_MIN_CELLS_PER_CONTRAST = 2


def run_on_slides(
    adata: AnnData,
    arguments: InputArguments,
    options: NeighborGeneOptions,
    spatial_key: str,
    radius: float | None,
    n_jobs: int | None,
) -> Output:
    """Test each ordered pair of cell types, or both orders of each pair in `options.partners`."""
    thresholds = SlideThresholds()
    exclusions = Exclusions()
    inputs = resolve_input(adata, arguments)
    layout = SlideLayout.from_input(inputs, spatial_key, radius, n_jobs, exclusions)
    conditions = None if options.by is None else Conditions.from_input(inputs, [options.by], options.paired_by)
    samples = inputs.samples if conditions is None else conditions.samples
    labels = inputs.get_labels(() if options.partners is None else np.ravel(np.array(options.partners, dtype=object)))
    require_type_count(inputs, len(labels.categories))
    pair_mask = _build_pair_mask(labels, options.partners, inputs.label_column)

    contrasts = _compute_contrasts(inputs, layout, labels, n_jobs)
    sample_by_slide = pd.Series(samples).groupby(layout.slides.codes.astype(np.int64)).first()
    pair_results = _compare_pairs(contrasts, labels.categories, pair_mask, sample_by_slide, thresholds)
    if not pair_results:
        subject = "No pair" if options.partners is None else "No such pair"
        raise ValueError(
            f"{subject} of cell types has {thresholds.min_cells} cells that touch and as many nearby that do not, "
            f"across the tissue. Pass coarser types as {format_argument('groupby')}, or a larger "
            f"{format_argument('radius')}."
        )
    exclusions.record(pair_mask.sum() - len(pair_results), "ordered pair(s) of types with too few cells that touch")

    condition_table, model_params = compare_effects(pair_results, inputs, conditions, options.max_qvalue, exclusions)
    params = {
        **inputs.params,
        **options.params,
        **model_params,
        **layout.params,
        "method": "spatial",
        "partners": list(dict.fromkeys(pair.cell_types[0] for pair in pair_results)),
        "thresholds": asdict(thresholds),
    }
    result = NeighborGenes(
        params=params,
        table=call_significant_genes([pair.gene_table for pair in pair_results], inputs, options),
        samples=pd.concat([pair.sample_table for pair in pair_results]),
        sample_key=list(inputs.sample_columns) or None,
        conditions=condition_table,
        pairs=build_pair_table(pair_results),
    )
    return Output(result, inputs, exclusions)


def _build_pair_mask(labels: pd.Categorical, partners: Partners, label_column: str) -> np.ndarray:
    """Return the symmetric types x types mask of the pairs to test."""
    type_count = len(labels.categories)
    if partners is None:
        type_mask = np.array([is_cell_type(label) for label in labels.categories])
        return np.outer(type_mask, type_mask) & ~np.eye(type_count, dtype=bool)
    pair_mask = np.zeros((type_count, type_count), dtype=bool)
    for pair in resolve_label_pairs(partners, labels, label_column):
        first, second = labels.categories.get_indexer(pair)
        pair_mask[first, second] = True
    return pair_mask | pair_mask.T


def _compute_contrasts(
    inputs: Input, layout: SlideLayout, labels: pd.Categorical, n_jobs: int | None
) -> dict[int, Contrasts]:
    """Return the contrasts of each cell type by its code. Types that are not requested inform the spillover rates."""
    type_count = len(labels.categories)
    patch_count = PATCHES + len(layout.slides.categories)
    matrix_bytes = _BYTES_PER_COUNT * len(labels) * inputs.matrix.detected_per_cell
    contrast_bytes = (_BYTES_PER_PATCH * patch_count + _BYTES_PER_TEST) * len(inputs.genes.names) * type_count**2
    require_memory(
        matrix_bytes + contrast_bytes,
        f"Testing {type_count} cell types against each other in {len(labels):,} cells",
        f"Pass coarser types as {format_argument('groupby')}, or run the slides in parts.",
    )
    counts = inputs.matrix.take(np.arange(len(labels)))
    slides = Slides(
        counts=counts,
        graph=layout.graph,
        points=layout.points,
        slide=layout.slides.codes.astype(np.int64),
        types=labels.codes,
        touches=count_contacts_by_type(layout.graph, labels.codes, type_count),
        depth=compute_depths(counts),
    )
    is_usable = (labels.codes >= 0) & (slides.slide >= 0) & (slides.depth > 0)
    cell_counts = np.bincount(labels.codes[is_usable], minlength=type_count)
    type_codes = np.flatnonzero(cell_counts >= _MIN_CELLS_PER_CONTRAST).tolist()
    return {
        code: contrasts_of(slides, code, n_jobs) for code in _log.create_progress_bar(type_codes, desc="neighbor_genes")
    }


def _estimate_spillover(
    contrasts: Mapping[int, Contrasts], gap_code: int, min_cells: int
) -> dict[int, dict[int, tuple[Excess, Rates]]]:
    """Return the contact differences and spillover rates of the pairs with `min_cells`, by partner and then neighbor.

    The neighbor `gap_code` stands for cells that the data lacks, and has a profile of zeros.
    """
    profiles = {code: contrast.own / contrast.own.sum() for code, contrast in contrasts.items()}
    if profiles:
        profiles[gap_code] = np.zeros_like(next(iter(profiles.values())))
    differences = {}
    for partner, neighbor in product(contrasts, profiles):
        if partner != neighbor and contrasts[partner].sizes[neighbor, :2].min() >= min_cells:
            differences[partner, neighbor] = Excess.of(contrasts[partner], neighbor, profiles[neighbor])

    spillover: dict[int, dict[int, tuple[Excess, Rates]]] = {partner: {} for partner in contrasts}
    if differences:
        all_rates = pooled_rates(list(differences.values()), np.array([partner for partner, _ in differences]))
        for (partner, neighbor), rates in zip(differences, all_rates, strict=True):
            spillover[partner][neighbor] = (differences[partner, neighbor], rates)
    return spillover


def _compare_pairs(
    contrasts: Mapping[int, Contrasts],
    cell_types: pd.Index,
    pair_mask: np.ndarray,
    sample_by_slide: pd.Series,
    thresholds: SlideThresholds,
) -> list[PairTestResult]:
    """Test the ordered pairs in `pair_mask` that have enough cells in contact."""
    gap_code = len(cell_types)
    spillover = _estimate_spillover(contrasts, gap_code, thresholds.min_cells)
    pair_results = []
    for partner, contrast in contrasts.items():
        if not pair_mask[partner].any():
            continue
        for neighbor, changes in changes_beyond_leak(contrast, spillover[partner], thresholds.min_molecules).items():
            if neighbor != gap_code and pair_mask[partner, neighbor]:
                _, rates = spillover[partner][neighbor]
                pair = [cell_types[partner], cell_types[neighbor]]
                sizes = contrast.sizes[neighbor]
                pair_results.append(_build_pair_result(pair, changes, sizes, rates, sample_by_slide, thresholds))
    return pair_results


def _build_pair_result(
    cell_types: list[str],
    changes: Changes,
    sizes: np.ndarray,
    rates: Rates,
    sample_by_slide: pd.Series,
    thresholds: SlideThresholds,
) -> PairTestResult:
    """Sum the slides of each sample, and tabulate one ordered pair. `sizes` is its row of `Contrasts.sizes`."""
    partner, neighbor = cell_types
    contact_count, control_count, molecule_weight = sizes
    name = f"{partner} beside {neighbor}"
    samples = sample_by_slide[changes.slides].astype(object).to_numpy()
    sample_observed = pd.DataFrame(changes.observed).groupby(samples).sum()
    sample_expected = pd.DataFrame(changes.expected).groupby(samples).sum()
    counts = ObservedExpected(
        gene_indices=changes.genes,
        sample_observed=sample_observed.to_numpy(),
        sample_expected=sample_expected.to_numpy(),
        observed=sample_observed.sum().to_numpy(),
        expected=sample_expected.sum().to_numpy(),
        total_count=changes.observed.sum(),
        molecule_weights=np.array([molecule_weight]),
    )
    table = counts.build_table(changes.pvalue, {"leak": counts.normalize_counts(changes.leak.sum(axis=0))})
    return PairTestResult(
        name=name,
        cell_types=cell_types,
        gene_table=table.assign(partner=partner, neighbor=neighbor, pair=name),
        sample_table=pd.DataFrame({"pair": name}, index=sample_observed.index),
        sample_log2fc=counts.compute_sample_log2fc(thresholds.sample_pseudocount_fraction),
        summary={
            "n_touching": int(contact_count),
            "n_others": int(control_count),
            "n_samples": len(sample_observed),
            "n_units": changes.n_units,
            "leak": rates.median,
        },
    )
