"""The members of a supported peak of the dendrogram, or the artifact that it owes its co-expression to."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..._stats.multiple_testing import MAX_QVALUE, adjust_pvalues
from ..coexpression import Coexpression, compute_z_with_sum
from ..task import TargetValues
from .artifacts import Artifact

# Returns each gene's correlation with the sum of the other genes in a mask, and the z of that.
type _SumCorrelator = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class PeakMembers(NamedTuple):
    """The mask of a peak's members, which is empty if it has an `artifact`."""

    member_mask: np.ndarray
    artifact: Artifact | None


def locate_modeled_genes(target: TargetValues) -> np.ndarray:
    """Return the leaf index of each modeled gene of interest."""
    return pd.Index(target.columns).get_indexer(target.discovery.interest_columns)


def expand_to_leaves(values: np.ndarray, target: TargetValues) -> np.ndarray:
    """Convert `values` of the modeled genes to values of the leaves, with 0 for a leaf that is not modeled."""
    expanded = np.zeros(len(target.columns), dtype=values.dtype)
    expanded[locate_modeled_genes(target)] = values[: target.discovery.selection.interest_count]
    return expanded


def select_peak_members(candidate_mask: np.ndarray, coexpression: Coexpression, target: TargetValues) -> PeakMembers:
    """Test each candidate against the sum of the others.

    The q-values are adjusted over all genes, since the dendrogram selected the candidates by their correlations. With
    the artifacts regressed out, a share of the peak must pass again, and so must each gene that is in an artifact.
    """
    discovery = target.discovery
    leaves = locate_modeled_genes(target)

    def correlate_without_artifacts(gene_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        correlation = expand_to_leaves(discovery.build_set_program(gene_mask[leaves]).correlation, target)
        return correlation, compute_z_with_sum(correlation, discovery.cell_count)

    no_genes = np.zeros_like(candidate_mask)
    artifact_masks: dict[Artifact, np.ndarray] = {}
    foreign_mask = no_genes.copy()
    for candidate in discovery.artifacts:
        if artifact := candidate.interpretation.artifact:
            members = expand_to_leaves(candidate.members, target)
            artifact_masks[artifact] = artifact_masks.get(artifact, no_genes) | members
            if artifact.is_foreign:
                foreign_mask |= members & expand_to_leaves(discovery.catalog.get_marker_mask(artifact), target)

    confirmed_mask = _prune_genes(correlate_without_artifacts, candidate_mask & ~foreign_mask, candidate_mask)
    unconfirmed_masks = {artifact: mask & candidate_mask & ~confirmed_mask for artifact, mask in artifact_masks.items()}
    eligible_mask = candidate_mask & ~np.any([no_genes, *unconfirmed_masks.values()], axis=0)
    member_mask = _prune_genes(coexpression.correlate_with_sum, eligible_mask, ~no_genes)
    if unconfirmed_masks:
        artifact = max(unconfirmed_masks, key=lambda artifact: unconfirmed_masks[artifact].sum())
        is_outnumbered = unconfirmed_masks[artifact].sum() > max(member_mask.sum(), 1)
        if is_outnumbered or confirmed_mask.sum() < discovery.parameters.min_confirmed_share * member_mask.sum():
            return PeakMembers(no_genes, artifact)
    # Doublets that are too few to give a program can still give a peak.
    artifact = discovery.interpret_set(discovery.build_set_program(member_mask[leaves])).artifact
    return PeakMembers(no_genes, artifact) if artifact and artifact.is_foreign else PeakMembers(member_mask, None)


def _prune_genes(correlate: _SumCorrelator, eligible_mask: np.ndarray, family_mask: np.ndarray) -> np.ndarray:
    """Drop the least correlated of `eligible_mask` until all pass, with q-values adjusted over `family_mask`."""
    gene_mask = eligible_mask.copy()
    while gene_mask.sum() > 1:
        z = correlate(gene_mask)[1]
        qvalues = np.ones(len(gene_mask))
        qvalues[family_mask] = adjust_pvalues(special.ndtr(-z[family_mask]))
        failing_genes = np.flatnonzero(gene_mask & (qvalues >= MAX_QVALUE))
        if not len(failing_genes):
            # A gene that was dropped beside weak ones may pass against those that are left.
            return eligible_mask & (qvalues < MAX_QVALUE)
        gene_mask[failing_genes[np.argsort(z[failing_genes], kind="stable")[: 1 + len(failing_genes) // 3]]] = False
    return np.zeros_like(gene_mask)
