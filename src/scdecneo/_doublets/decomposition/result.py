"""The result of `tl.deep_doublet`, and the conversions between its tables and the cells of an AnnData."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._io.result import Result, Tables
from ..._io.schema import Stored, dump_record, load_record
from ..inputs import MAX_PARTNERS
from .scores import SparseScores

# The entries of `.obsm` on which a decomposition is plotted by default, in order of preference.
DEFAULT_EMBEDDINGS = ("X_umap", "umap", "X_tsne", "tsne", "X_pca", "pca")


class CellTypeModel(NamedTuple):
    """One partner's singlets, and the log-linear model of its profiles (see `Profiles`)."""

    # The columns ``selected`` and ``usage``, by cell name.
    singlets: Annotated[pd.DataFrame, Stored("singlets")]
    intercept: Annotated[np.ndarray, Stored("intercept")]
    loadings: Annotated[np.ndarray, Stored("loadings")]
    # Each doublet's fitted coordinates in that model.
    coordinates: Annotated[np.ndarray, Stored("coordinates")]


class PresentCells(NamedTuple):
    """The part of a stored table whose cells are in an AnnData, and their row indices in that AnnData."""

    table: pd.DataFrame
    rows: np.ndarray


class PresentSinglets(NamedTuple):
    """The row indices of one partner's singlets in an AnnData, and whether each passed `cutoff`."""

    rows: np.ndarray
    is_selected: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Decomposition(Result):
    """Each doublet's matches, and each partner's model by label."""

    kind = "deep_doublet"

    genes: Annotated[np.ndarray, Stored("genes")]
    doublets: Annotated[pd.DataFrame, Stored("doublets")]
    # Stored as ``partner_1``, ``partner_2`` and so on, because a label may contain "/".
    partners: dict[str, CellTypeModel]
    # The network's metrics per epoch, or None for the likelihood method.
    history: Annotated[pd.DataFrame | None, Stored("history")] = None
    # The expression profiles in the doublets that the singlets do not explain.
    novel_profiles: Annotated[pd.DataFrame | None, Stored("novelties", reset_index=True)] = None

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        partners = {}
        for number, label in enumerate(stored["params"]["partners"], start=1):
            partners[str(label)] = load_record(CellTypeModel, stored[f"partner_{number}"])
        return load_record(cls, stored, partners=partners)

    def to_stored(self) -> dict[str, Any]:
        stored = super().to_stored()
        for number, model in enumerate(self.partners.values(), start=1):
            stored[f"partner_{number}"] = dump_record(model)
        return stored

    @classmethod
    def list_slots(cls, key: str) -> dict[str, list[str]]:
        columns = [f"{name}_{number}" for name in ("cell", "score") for number in range(1, MAX_PARTNERS + 1)]
        columns += [*get_fraction_columns(MAX_PARTNERS), "fit", "status", "selected", "usage"]
        return {"obs": [f"{key}_{name}" for name in columns], "obsp": [f"{key}_scores"]}

    @classmethod
    def owns_slots(cls, adata: AnnData, key: str) -> bool:
        return {f"{key}_{name}" for name in ("cell_1", "fit", "status")} <= set(adata.obs.columns)

    @property
    def assigned_doublets(self) -> pd.DataFrame:
        """The rows of `doublets` that the partners explain."""
        return self.doublets[self.doublets["status"] == "assigned"]

    def get_fractions(self, doublets: pd.DataFrame) -> np.ndarray:
        """Return the doublets x partners fractions of the molecules, for some rows of `self.doublets`."""
        return doublets[get_fraction_columns(len(self.partners))].fillna(1).to_numpy()

    def locate_singlets(self, adata: AnnData) -> dict[str, PresentSinglets]:
        """Return each partner's singlets that are in `adata`, which may have been subset since the analysis."""
        singlets = {}
        for label, model in self.partners.items():
            present = select_present_cells(adata, model.singlets, f"{label} cells")
            singlets[label] = PresentSinglets(present.rows, present.table["selected"].to_numpy())
        return singlets

    def get_tables(self) -> Tables:
        matches = self.doublets.filter(like="cell_").where(self.doublets["status"] == "assigned")
        return {"doublets": self.doublets.assign(**matches).rename_axis("doublet")}


def get_fraction_columns(partner_count: int) -> list[str]:
    """Return the names of the columns with each partner's fraction of a doublet's molecules."""
    return ["fraction", *(f"fraction_{number}" for number in range(2, partner_count + 1))]


def build_match_table(
    doublet_names: pd.Index, is_scored: np.ndarray, singlet_names: Sequence[pd.Index], scores: Sequence[SparseScores]
) -> pd.DataFrame:
    """Tabulate each doublet's best singlet of each partner. `scores` has rows for the `is_scored` doublets only."""
    table = pd.DataFrame(index=doublet_names.copy())
    for number, (names, partner_scores) in enumerate(zip(singlet_names, scores, strict=True), start=1):
        best_singlets = np.full(len(doublet_names), -1)
        best_singlets[is_scored] = partner_scores.best_singlets
        best_scores = np.full(len(doublet_names), np.nan)
        best_scores[is_scored] = partner_scores.best_scores
        table[f"cell_{number}"] = pd.Categorical.from_codes(best_singlets, names).remove_unused_categories()
        table[f"score_{number}"] = best_scores
    return table


def select_present_cells(adata: AnnData, table: pd.DataFrame, description: str) -> PresentCells:
    """Match the index of a stored `table` to `adata.obs_names`. `description` names its cells in an error."""
    if not adata.obs_names.is_unique:
        raise ValueError("Cell names repeat, so the stored result can't be matched to cells. Run the analysis again.")
    rows = adata.obs_names.get_indexer(table.index)
    is_present = rows >= 0
    if len(rows) and not is_present.any():
        raise ValueError(
            f"None of the analysed {description} is in this object. "
            "Use the object with all cells, under their old names."
        )
    return PresentCells(table[is_present], rows[is_present])


def build_obs_column(cell_count: int, rows: np.ndarray, values: pd.Series) -> Any:
    """Return a column for `.obs` with `values` at `rows`. Other cells are missing, or False in a Boolean column."""
    value_indices = np.full(cell_count, -1)
    value_indices[rows] = np.arange(len(rows))
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array.take(value_indices, allow_fill=True)
    fill_value = False if values.dtype == bool else np.nan
    return np.append(values.to_numpy(), fill_value)[value_indices]
