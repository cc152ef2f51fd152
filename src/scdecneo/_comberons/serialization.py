"""The stored form of `Comberons`: its keys in `.uns`, and the conversion in both directions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd

from .._io.names import GeneNames
from .._io.schema import Stored, dump_record, load_record
from .calling import PeakCalls
from .coexpression import Coexpression
from .discovery.combinations import Combinations
from .inputs import CONSERVATION_COLUMNS
from .migrations import migrate_comberons
from .task import Analysis

if TYPE_CHECKING:
    from .result import Comberons


@dataclass(frozen=True, kw_only=True)
class StoredResamples:
    """The entries under "resamples". Row 0 of each numeric array is the data itself, and the others are resamples."""

    # Resamples x samples or pseudo-samples: how often each was drawn.
    draw_counts: Annotated[np.ndarray, Stored("sample_counts")]
    leaf_orders: Annotated[np.ndarray, Stored("order")]
    measure_names: Annotated[list[str], Stored("measure_names")]
    # Resamples x measures x genes.
    measure_values: Annotated[np.ndarray, Stored("measures")]
    scores: Annotated[np.ndarray, Stored("score")]
    # The names of the measures that are excluded from the score.
    unscored_measures: Annotated[np.ndarray, Stored("muted")]


@dataclass(frozen=True, kw_only=True)
class StoredComberons:
    """The entries of one analysis. Genes are in dendrogram order."""

    params: Annotated[dict[str, Any], Stored("params")]
    gene_table: Annotated[pd.DataFrame, Stored("genes")]
    gene_labels: Annotated[np.ndarray, Stored("labels")]
    samples: Annotated[pd.DataFrame, Stored("samples", reset_index=True)]
    linkage: Annotated[np.ndarray, Stored("linkage")]
    distances: Annotated[np.ndarray, Stored("distances")]
    peaks: Annotated[pd.DataFrame, Stored("peaks", reset_index=True)]
    # Peaks x genes.
    peak_frequencies: Annotated[np.ndarray, Stored("peak_frequencies")]
    peak_candidates: Annotated[np.ndarray, Stored("peak_candidates")]
    peak_members: Annotated[np.ndarray, Stored("peak_members")]
    # The entries of a `StoredResamples`, of two `Coexpression` records, and of a `Combinations`.
    resamples: Annotated[dict[str, Any], Stored("resamples")]
    coexpression: Annotated[dict[str, Any], Stored("coexpression")]
    coexpression_within_labels: Annotated[dict[str, Any] | None, Stored("coexpression_within_labels")] = None
    combinations: Annotated[dict[str, Any], Stored("combinations")]
    reference: Annotated[pd.DataFrame | None, Stored("reference")] = None


def serialize_comberons(result: Comberons) -> dict[str, Any]:
    """Return the entries of `result` by stored key."""
    analysis = result.analysis
    calls = result.calls
    resamples = StoredResamples(
        draw_counts=analysis.sample_counts,
        leaf_orders=analysis.orders,
        measure_names=list(analysis.measures),
        measure_values=np.stack(list(analysis.measures.values()), axis=1),
        scores=calls.scores,
        unscored_measures=np.array(analysis.excluded_measures, dtype=object),
    )
    record = StoredComberons(
        params=result.params,
        gene_table=result.build_gene_table(),
        gene_labels=result.genes.labels,
        samples=result.samples,
        linkage=analysis.linkage,
        distances=analysis.distances,
        peaks=calls.peaks,
        peak_frequencies=calls.frequencies,
        peak_candidates=calls.candidate_masks,
        peak_members=calls.member_masks,
        resamples=dump_record(resamples),
        coexpression=dump_record(analysis.coexpression),
        coexpression_within_labels=None
        if analysis.coexpression_within_labels is None
        else dump_record(analysis.coexpression_within_labels),
        combinations=dump_record(result.combinations),
        reference=result.reference,
    )
    return dump_record(record)


def deserialize_comberons[ResultType: Comberons](result_type: type[ResultType], stored: dict[str, Any]) -> ResultType:
    """Build a `result_type` from the `stored` entries of any format version, which are migrated in place."""
    migrate_comberons(stored)
    record = load_record(StoredComberons, stored)
    resamples = load_record(StoredResamples, record.resamples)
    within_labels = record.coexpression_within_labels
    analysis = Analysis(
        distances=record.distances,
        linkage=record.linkage,
        sample_counts=resamples.draw_counts,
        orders=resamples.leaf_orders,
        measures={str(name): resamples.measure_values[:, index] for index, name in enumerate(resamples.measure_names)},
        coexpression=load_record(Coexpression, record.coexpression),
        coexpression_within_labels=load_record(Coexpression, within_labels) if within_labels else None,
        excluded_measures=tuple(resamples.unscored_measures),
    )
    calls = PeakCalls(
        scores=resamples.scores,
        peaks=record.peaks,
        frequencies=record.peak_frequencies,
        candidate_masks=record.peak_candidates,
        member_masks=record.peak_members,
    )
    gene_table = record.gene_table
    return result_type(
        params=record.params,
        genes=GeneNames.from_table(gene_table, record.gene_labels, record.params["species"]),
        samples=record.samples,
        analysis=analysis,
        calls=calls,
        combinations=load_record(Combinations, record.combinations),
        specificity=gene_table["specificity"].to_numpy(),
        conservation_columns={name: gene_table[name].to_numpy() for name in CONSERVATION_COLUMNS if name in gene_table},
        reference=record.reference,
    )
