"""Build the map of each sender and receiver from their comberon analyses, and tabulate its pairs, regions and tests."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from .. import _log
from .._comberons.gene_sets import is_coexpressed
from .._comberons.plan import Planner
from .._comberons.result import Comberons
from .._comberons.stored_analyses import format_analysis_name
from .._io.names import GeneNames
from .._stats.multiple_testing import adjust_pvalues, is_significant
from .known_pairs import KnownPairs, Subunits
from .map_statistics import (
    TEST_NAMES,
    MapAxis,
    Region,
    build_axis,
    compute_map_values,
    compute_mean_scores,
    compute_permutation_pvalue,
    compute_permutation_statistics,
    count_pairs,
    find_regions,
)
from .parameters import CommunicationThresholds

# The genes that are analyzed for a cell type in each role.
GENE_KIND_BY_ROLE = {"sender": "ligands", "receiver": "receptors"}

# The last two are the leaf indices of the subunits at which the map is highest.
_PAIR_COLUMNS = ("sender", "receiver", "pair", "score", "in_region", "region", "ligand_place", "receptor_place")
_REGION_COLUMNS = ("sender", "receiver", "region", *Region._fields, "pvalue", "supported")


class MapTables(NamedTuple):
    """The maps of all senders and receivers."""

    # One row per map and known pair on it. ``pair`` is the index among the pairs whose genes are all in the data.
    mapped_pairs: pd.DataFrame
    # Keyword arguments of `Communication`.
    result_fields: dict[str, Any]


@dataclass(frozen=True)
class _Endpoint:
    """One cell type in one role."""

    comberons: Comberons
    # Each known pair's subunits, as leaf indices of the dendrogram or -1.
    pair_leaves: list[Subunits]
    axis: MapAxis

    @classmethod
    def from_comberons(
        cls, comberons: Comberons, pair_subunits: list[Subunits], genes: GeneNames, thresholds: CommunicationThresholds
    ) -> Self:
        """Locate `pair_subunits`, which are indices into `genes`, in the dendrogram of `comberons`."""
        leaf_by_gene = {gene: leaf for leaf, gene in enumerate(genes.locate(comberons.genes.names).tolist())}
        pair_leaves = [tuple(leaf_by_gene.get(gene, -1) for gene in subunits) for subunits in pair_subunits]
        axis = build_axis(
            [tuple(sorted(leaves)) for leaves in pair_leaves],
            comberons.analysis.orders,
            comberons.calls.scores[0],
            comberons.method.neighbor_window,
            thresholds.min_neighbor_frequency,
        )
        return cls(comberons, pair_leaves, axis)

    def supports_leaves(self, leaves: range, min_comberon_fraction: float) -> bool:
        """Tell whether `leaves` contain `min_comberon_fraction` of a trusted comberon, or are co-expressed."""
        leaf_mask = np.isin(np.arange(len(self.axis.scores)), leaves)
        for membership in self.comberons.combinations.in_trusted:
            if leaf_mask[membership].mean() >= min_comberon_fraction:
                return True
        return is_coexpressed(self.comberons, leaf_mask)

    def dump_margin(self) -> dict[str, Any]:
        """Return the stored entries from which a `Margin` is loaded."""
        comberons = self.comberons
        return {
            "genes": comberons.build_gene_table(),
            "labels": comberons.genes.labels,
            "linkage": comberons.analysis.linkage,
        }


class _Map:
    """The map of one sender and one receiver."""

    def __init__(self, sender: _Endpoint, receiver: _Endpoint, thresholds: CommunicationThresholds) -> None:
        self.sender = sender
        self.receiver = receiver
        self.key_columns = {"sender": sender.comberons.name, "receiver": receiver.comberons.name}
        self.counts = count_pairs(sender.axis, receiver.axis)
        scores = compute_mean_scores(sender.axis.scores, receiver.axis.scores)
        self.values = compute_map_values(self.counts, scores)
        self.regions = find_regions(self.counts, scores, thresholds)
        self.is_supported = [self._supports_region(region, thresholds) for region in self.regions]

    def _supports_region(self, region: Region, thresholds: CommunicationThresholds) -> bool:
        return (
            len(region.ligands) * len(region.receptors) <= thresholds.max_region_fraction * self.counts.size
            and self.sender.supports_leaves(region.ligands, thresholds.min_comberon_fraction)
            and self.receiver.supports_leaves(region.receptors, thresholds.min_comberon_fraction)
        )

    def build_region_rows(self, statistics: np.ndarray) -> list[dict[str, Any]]:
        """Return one row per region. `statistics` is the result of `compute_permutation_statistics`."""
        # Each region is compared with the strongest pixel of each permuted map, which corrects for the search.
        null_strengths = statistics[1:, TEST_NAMES.index("top_region")]
        rows = []
        for index, (region, is_supported) in enumerate(zip(self.regions, self.is_supported, strict=True)):
            pvalue = compute_permutation_pvalue(region.strength, null_strengths)
            rows.append(
                {**self.key_columns, "region": index, **region._asdict(), "pvalue": pvalue, "supported": is_supported}
            )
        return rows

    def build_test_rows(self, statistics: np.ndarray) -> list[dict[str, Any]]:
        """Return one row for each of `TEST_NAMES`. `statistics` is the result of `compute_permutation_statistics`."""
        rows = []
        for test, values in zip(TEST_NAMES, statistics.T, strict=True):
            if test == "top_region":
                statistic = self.regions[0].strength if self.regions else 0.0
                is_supported = self.is_supported[0] if self.regions else False
            else:
                statistic = values[0]
                is_supported = all(endpoint.comberons.combinations.trusted for endpoint in (self.sender, self.receiver))
            pvalue = compute_permutation_pvalue(statistic, values[1:])
            rows.append(
                {**self.key_columns, "test": test, "statistic": statistic, "pvalue": pvalue, "supported": is_supported}
            )
        return rows

    def build_pair_rows(self, table_rows: list[int]) -> list[dict[str, Any]]:
        """Return one row per pair on the map. `table_rows` holds each complete pair's index among all known pairs."""
        rows = []
        for pair_index, table_row in enumerate(table_rows):
            ligand_leaves = self.sender.pair_leaves[table_row]
            receptor_leaves = self.receiver.pair_leaves[table_row]
            if min(ligand_leaves + receptor_leaves) < 0:
                continue
            region_index = self._find_region(ligand_leaves, receptor_leaves)
            pixels = self.values[np.ix_(ligand_leaves, receptor_leaves)]
            top_ligand, top_receptor = np.unravel_index(pixels.argmax(), pixels.shape)
            rows.append(
                {
                    **self.key_columns,
                    "pair": pair_index,
                    "score": pixels.mean(),
                    "in_region": region_index == 0,
                    "region": region_index,
                    "ligand_place": ligand_leaves[top_ligand],
                    "receptor_place": receptor_leaves[top_receptor],
                }
            )
        return rows

    def _find_region(self, ligand_leaves: Subunits, receptor_leaves: Subunits) -> int:
        """Return the index of the first region that contains a subunit of both sides, or -1."""
        for index, region in enumerate(self.regions):
            has_ligand = any(leaf in region.ligands for leaf in ligand_leaves)
            if has_ligand and any(leaf in region.receptors for leaf in receptor_leaves):
                return index
        return -1


def build_maps(
    planner: Planner,
    known_pairs: KnownPairs,
    analyses_by_role: Mapping[str, list[Comberons]],
    n_permutations: int,
    n_jobs: int | None,
    *,
    thresholds: CommunicationThresholds,
) -> MapTables:
    """Build and test the map of every sender and receiver."""
    genes = planner.inputs.genes
    senders = [
        _Endpoint.from_comberons(comberons, known_pairs.ligands, genes, thresholds)
        for comberons in analyses_by_role["sender"]
    ]
    receivers = [
        _Endpoint.from_comberons(comberons, known_pairs.receptors, genes, thresholds)
        for comberons in analyses_by_role["receiver"]
    ]
    row_by_pair = {pair: row for row, pair in enumerate(known_pairs.subunit_pairs)}
    table_rows = [row_by_pair[pair] for pair in known_pairs.drop_incomplete_pairs().subunit_pairs]

    counts = {}
    pair_rows = []
    region_rows = []
    test_rows = []
    combinations = list(product(enumerate(senders), enumerate(receivers)))
    for (sender_index, sender), (receiver_index, receiver) in _log.create_progress_bar(combinations, desc="maps"):
        pair_map = _Map(sender, receiver, thresholds)
        statistics = compute_permutation_statistics(
            sender.axis, receiver.axis, n_permutations, planner.options.seed, n_jobs
        )
        counts[f"{sender_index}_{receiver_index}"] = pair_map.counts
        pair_rows += pair_map.build_pair_rows(table_rows)
        region_rows += pair_map.build_region_rows(statistics)
        test_rows += pair_map.build_test_rows(statistics)

    tests = pd.DataFrame(test_rows)
    qvalue = tests.groupby("test")["pvalue"].transform(adjust_pvalues)
    tests.insert(tests.columns.get_loc("supported"), "qvalue", qvalue)
    analyses = {}
    for role, gene_kind in GENE_KIND_BY_ROLE.items():
        for comberons in analyses_by_role[role]:
            analyses[format_analysis_name(comberons.name, gene_kind)] = comberons
    result_fields = {
        "analyses": analyses,
        "regions": pd.DataFrame(region_rows, columns=_REGION_COLUMNS),
        "tests": tests.assign(significant=is_significant(tests["qvalue"], tests["supported"])),
        "senders": {str(index): sender.dump_margin() for index, sender in enumerate(senders)},
        "receivers": {str(index): receiver.dump_margin() for index, receiver in enumerate(receivers)},
        "counts": counts,
    }
    return MapTables(pd.DataFrame(pair_rows, columns=_PAIR_COLUMNS).astype({"pair": int}), result_fields)
