"""The result of `tl.compare_groups`: comberons per tissue, study or condition, and the tests between conditions."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from .._comberons.dendrogram.tree import build_ordered_tree, renumber_leaves
from .._comberons.stored_analyses import (
    AnalysisSelector,
    MultiAnalysisResult,
    format_analysis_name,
    resolve_analysis_name,
)
from .._io.result import Tables
from .._io.schema import Stored
from .._stats.overlap import correlate_rows

GENE_COLUMNS = (
    "group",
    "first",
    "second",
    "gene",
    "per_million_first",
    "per_million_second",
    "log2fc",
    "pvalue",
    "reason",
)
TEST_COLUMNS = (
    "group",
    "comberon",
    "genes",
    "first",
    "second",
    "level_log2fc",
    "level_pvalue",
    "level_qvalue",
    "level_significant",
    "coexpression_first",
    "coexpression_second",
    "difference",
    "pvalue",
    "qvalue",
    "significant",
    "supported",
    "paired",
    "n_first",
    "n_second",
    "peak",
    "reason",
)
SAMPLE_COLUMNS = ("group", "comberon", "sample", "condition", "donor", "n_cells", "level", "coexpression", "peak")
_CONDITION_TEST_TABLES = ("genes", "tests", "samples")

# A gene is a member in a parent, such as a tissue, if it is one in at least this fraction of the parent's groups, such
# as its studies. It is applied when the table "specificity" is read.
MIN_MEMBER_GROUP_FRACTION = 0.5


class ClusteredCorrelation(NamedTuple):
    """The groups x groups correlation `matrix` in the leaf order of `linkage`, which is None below two groups."""

    matrix: pd.DataFrame
    linkage: np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class ComparedGroups(MultiAnalysisResult):
    """Each group's comberons, and the tests between conditions. A *parent* is a label of the first column of `by`."""

    kind = "compare_groups"

    # One row per cell type and group: those that were analyzed, and those that were too small.
    groups: Annotated[pd.DataFrame, Stored("groups", reset_index=True)]
    skipped: Annotated[pd.DataFrame, Stored("skipped", reset_index=True)]
    # One row per analyzed gene and "row" of `groups`. The column "closer" says whether the gene is significantly more
    # co-expressed with its comberon in that group.
    members: Annotated[pd.DataFrame, Stored("members", reset_index=True)]
    # The tests between conditions, of genes and of comberons, and the comberons' values in each sample. In these
    # tables the column "group" is the cell type.
    genes: Annotated[pd.DataFrame, Stored("genes")]
    tests: Annotated[pd.DataFrame, Stored("tests", reset_index=True)]
    samples: Annotated[pd.DataFrame, Stored("samples", reset_index=True)]
    # The reason why no conditions were tested, or None if some were.
    untested_reason: Annotated[str | None, Stored("untested")] = None

    @property
    def cell_types(self) -> list[str]:
        """The names of the target cell types."""
        return [str(name) for name in self.params["cell_types"]]

    def select_cell_type(self, group: AnalysisSelector) -> ComparedGroups:
        """Return the result for the cell type that `group` names, or the whole result if it is None."""
        if group is None:
            return self
        cell_type = resolve_analysis_name(self.cell_types, group)
        groups = self.groups[self.groups["cell_type"] == cell_type]
        return replace(
            self,
            params=self.params | {"cell_types": [cell_type]},
            groups=groups,
            skipped=self.skipped[self.skipped["cell_type"] == cell_type],
            members=self.members[self.members["row"].isin(groups.index)],
            genes=self.genes[self.genes["group"] == cell_type],
            tests=self.tests[self.tests["group"] == cell_type],
            samples=self.samples[self.samples["group"] == cell_type],
        )

    def get_tables(self) -> Tables:
        test_tables = {}
        if not self.untested_reason:
            test_tables = {"genes": self.genes, "tests": self.tests.reset_index(drop=True), "samples": self.samples}
        return {
            **test_tables,
            "groups": self.groups.set_index("group"),
            "specificity": self.classify_specificity,
            "frequencies": self._frequencies.copy,
            "averages": partial(self._average_by_parent, self._frequencies),
            "correlation": lambda: self.cluster_groups().matrix,
            "similarity": self._compute_parent_similarity,
            "skipped": self.skipped.set_index("group"),
        }

    def get_table(self, name: str) -> pd.DataFrame:
        if name in _CONDITION_TEST_TABLES and self.untested_reason:
            raise ValueError(f"No conditions were tested: {self.untested_reason}.")
        return super().get_table(name)

    def get_group_labels(self, column: Literal["group", "parent"]) -> pd.Index:
        """Label each row of `groups` by its `column`, prefixed with its cell type if the result has several."""
        if len(self.cell_types) == 1:
            labels = [format_analysis_name(label) for label in self.groups[column]]
        else:
            pairs = zip(self.groups["cell_type"], self.groups[column], strict=True)
            labels = [format_analysis_name(cell_type, label) for cell_type, label in pairs]
        return pd.Index(labels, dtype=object, name=column)

    def cluster_groups(self) -> ClusteredCorrelation:
        """Cluster the groups by Ward's method, on the rows of their correlation matrix."""
        matrix = self._correlate_groups()
        if len(matrix) < 2:
            return ClusteredCorrelation(matrix, None)
        linkage, order = build_ordered_tree(pdist(matrix.to_numpy()), "ward")
        return ClusteredCorrelation(matrix.iloc[order, order], renumber_leaves(linkage, order))

    def classify_specificity(self) -> pd.DataFrame:
        """Return, for each cell type and member gene, the parents in which it is a member, and its pattern."""
        return pd.concat([self.select_cell_type(cell_type)._classify_members() for cell_type in self.cell_types])

    @cached_property
    def _frequencies(self) -> pd.DataFrame:
        """The genes x groups bootstrap frequencies, highest mean first."""
        table = self._pivot_members("frequency")
        return table.loc[table.mean(axis=1).sort_values(ascending=False, kind="stable").index]

    def _pivot_members(self, column: str) -> pd.DataFrame:
        """Return a `column` of `members` as genes x groups, with 0 where a group does not express the gene."""
        table = self.members.pivot(index="gene", columns="row", values=column).astype(float)
        table = table.reindex(self.members["gene"].unique(), columns=self.groups.index).fillna(0)
        return table.set_axis(self.get_group_labels("group"), axis=1).rename_axis(None)

    def _average_by_parent(self, table: pd.DataFrame) -> pd.DataFrame:
        """Reduce a genes x groups `table` to genes x parents."""
        return table.T.groupby(self.get_group_labels("parent")).mean().T

    def _correlate_groups(self) -> pd.DataFrame:
        """Return the Pearson correlations of the groups' frequencies."""
        labels = self._frequencies.columns
        values = correlate_rows(self._frequencies.T.to_numpy()) if len(labels) else None
        return pd.DataFrame(values, index=labels, columns=labels)

    def _compute_parent_similarity(self) -> pd.DataFrame:
        """Return each parent's mean correlation "within" its groups, and "between" them and the cell type's others."""
        matrix = self._correlate_groups()
        parents = self.get_group_labels("parent")
        cell_types = self.groups["cell_type"].to_numpy(object)
        same_parent = parents.to_numpy()[:, None] == parents.to_numpy()
        same_cell_type = cell_types[:, None] == cell_types
        pair_masks = {
            "within": same_parent & ~np.eye(len(parents), dtype=bool),
            "between": ~same_parent & same_cell_type,
        }
        return pd.DataFrame(
            {name: matrix.where(mask).mean(axis=1).groupby(parents).mean() for name, mask in pair_masks.items()}
        )

    def _classify_members(self) -> pd.DataFrame:
        """Return the rows of `classify_specificity` for a result with one cell type."""
        membership = self._average_by_parent(self._pivot_members("member")) >= MIN_MEMBER_GROUP_FRACTION
        membership = membership[membership.any(axis=1)]
        genes = membership.index
        parents = membership.columns
        parent_counts = membership.sum(axis=1)

        is_more_coexpressed = self._average_by_parent(self._pivot_members("closer")).loc[genes] > 0
        is_highest = self._mark_highest_levels(genes, parents)
        has_significant_test = ((is_more_coexpressed | is_highest) & membership).any(axis=1)
        # The first pattern that applies is taken. With one parent there is nothing to compare, so none applies.
        masks_by_pattern = {
            "shared": parent_counts == len(parents),
            "partial": parent_counts > 1,
            "specific": has_significant_test,
        }
        pattern_masks = [mask & (len(parents) > 1) for mask in masks_by_pattern.values()]
        parents_by_gene = [parents[is_member].tolist() for is_member in membership.to_numpy()]
        columns = {
            "group": self.cell_types[0],
            "symbol": self.members.groupby("gene")["symbol"].first().loc[genes],
            "n_groups": parent_counts,
            "pattern": np.select(pattern_masks, list(masks_by_pattern), default="undetermined"),
            "member_in": pd.Series(parents_by_gene, index=genes, dtype=object),
        }
        return pd.DataFrame(columns, index=genes).sort_values("n_groups", ascending=False, kind="stable")

    def _mark_highest_levels(self, genes: pd.Index, parents: pd.Index) -> pd.DataFrame:
        """Return the `genes` x `parents` mask of levels significantly above those in all other tested parents."""
        significant = self.genes[self.genes["significant"].astype(bool)]
        higher_parents = significant["second"].where(significant["log2fc"] > 0, significant["first"])
        n_other_parents = len({*self.genes["first"], *self.genes["second"]}) - 1
        is_highest = pd.DataFrame(False, index=genes, columns=parents)
        for parent in parents:
            n_lower_parents = significant.index[higher_parents == parent].value_counts()
            is_highest[parent] = genes.isin(n_lower_parents.index[n_lower_parents == n_other_parents])
        return is_highest
