"""Ligand-receptor pairs, links between comberons, and maps."""

from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd

from .._checks import require_count, suggest_names
from .._comberons.stored_analyses import MultiAnalysisResult
from .._io.names import GeneNames
from .._io.result import Tables
from .._io.schema import Stored
from .._text import format_argument, format_names
from .map_statistics import compute_map_values, compute_mean_scores


@dataclass(frozen=True)
class Margin:
    """The ligands of one sender, or the receptors of one receiver, in dendrogram order."""

    name: str
    table: pd.DataFrame
    genes: GeneNames
    linkage: np.ndarray


class MapRegion(NamedTuple):
    """One row of the table of regions, and the margins of its map."""

    row: pd.Series
    ligands: Margin
    receptors: Margin


class RegionGenes(NamedTuple):
    """The distinct ligands and receptors of a map, and which of them are in one of its regions."""

    genes: GeneNames
    is_in_region: np.ndarray
    is_supported: bool


@dataclass(frozen=True, kw_only=True)
class Communication(MultiAnalysisResult):
    """The known pairs of every sender and receiver and, unless they were left out, their comberons and maps."""

    kind = "communication"

    pairs: Annotated[pd.DataFrame, Stored("pairs", reset_index=True)]
    skipped: Annotated[pd.DataFrame, Stored("skipped", reset_index=True)] = field(
        default_factory=lambda: pd.DataFrame(columns=["role", "group", "reason"])
    )
    combinations: Annotated[pd.DataFrame | None, Stored("combinations", reset_index=True)] = None
    contacts: Annotated[pd.DataFrame | None, Stored("contacts", reset_index=True)] = None
    regions: Annotated[pd.DataFrame | None, Stored("regions", reset_index=True)] = None
    tests: Annotated[pd.DataFrame | None, Stored("tests", reset_index=True)] = None
    # Each `Margin`, by its index, and each map's counts of known pairs, by both indices as in "0_1".
    senders: Annotated[dict[str, dict[str, Any]], Stored("senders")] = field(default_factory=dict)
    receivers: Annotated[dict[str, dict[str, Any]], Stored("receivers")] = field(default_factory=dict)
    counts: Annotated[dict[str, np.ndarray], Stored("counts")] = field(default_factory=dict)

    def get_cell_types(self, role: str) -> list[str]:
        """Return the names of the cell types whose `role` is "sender" or "receiver"."""
        return [str(name) for name in self.params[role]]

    def _get_index(self, role: str, name: object) -> int:
        """Return the index of `name` among the cell types with `role`. None selects the only one."""
        names = self.get_cell_types(role)
        if name is None:
            if len(names) > 1:
                raise ValueError(
                    f"The result has several {role}s; pass {format_argument(role)} as one of {format_names(names)}."
                )
            return 0
        if str(name) not in names:
            raise KeyError(f"{name!r} is not a {role} of this result. {suggest_names(name, names)}")
        return names.index(str(name))

    def _require_table(self, name: str) -> pd.DataFrame:
        """Return a stored table, or raise with the argument of `tl.communication` that adds it."""
        table = getattr(self, name)
        if table is None:
            argument = format_argument("spatial_key") if name == "contacts" else format_argument("maps", True)
            raise ValueError(f"This result has no {name}. Run `sd.tl.communication` again, with {argument}.")
        return table

    def get_margin(self, role: str, name: object) -> Margin:
        """Return the margin of one sender or receiver. None selects the only one."""
        self._require_table("tests")
        index = self._get_index(role, name)
        margins = self.senders if role == "sender" else self.receivers
        stored = margins[str(index)]
        genes = GeneNames.from_table(stored["genes"], stored["labels"], self.params["species"])
        return Margin(self.get_cell_types(role)[index], stored["genes"], genes, stored["linkage"])

    def compute_map(self, sender: object, receiver: object) -> np.ndarray:
        """Return one map, ligands x receptors."""
        ligand_scores = self.get_margin("sender", sender).table["score"].to_numpy()
        receptor_scores = self.get_margin("receiver", receiver).table["score"].to_numpy()
        counts = self.counts[f"{self._get_index('sender', sender)}_{self._get_index('receiver', receiver)}"]
        return compute_map_values(counts, compute_mean_scores(ligand_scores, receptor_scores))

    def select_rows(self, name: str, sender: object = None, receiver: object = None) -> pd.DataFrame:
        """Return the stored table `name`: all of it, or the rows of `sender` and `receiver`."""
        table = self._require_table(name)
        for role, cell_type in {"sender": sender, "receiver": receiver}.items():
            if cell_type is not None:
                table = table[table[role] == self.get_cell_types(role)[self._get_index(role, cell_type)]]
        return table.reset_index(drop=True)

    def get_region(self, index: int, sender: object, receiver: object) -> MapRegion:
        """Return one region of one map."""
        ligands = self.get_margin("sender", sender)
        receptors = self.get_margin("receiver", receiver)
        regions = self.select_rows("regions", ligands.name, receptors.name)
        if regions.empty:
            raise ValueError(f"The map from {ligands.name!r} to {receptors.name!r} has no dense region.")
        require_count("region", index, 0, len(regions) - 1)
        return MapRegion(regions.iloc[index], ligands, receptors)

    def get_region_genes(self, index: int, sender: object, receiver: object) -> RegionGenes:
        """Return the genes of one map, with those of one region marked."""
        region, ligands, receptors = self.get_region(index, sender, receiver)
        member_names = [
            *ligands.genes.names[region["ligand_start"] : region["ligand_stop"]],
            *receptors.genes.names[region["receptor_start"] : region["receptor_stop"]],
        ]
        table = pd.concat([ligands.table, receptors.table])
        is_first = ~table.index.duplicated()
        labels = np.concatenate([ligands.genes.labels, receptors.genes.labels])
        genes = GeneNames.from_table(table[is_first], labels[is_first], ligands.genes.species)
        return RegionGenes(genes, table.index[is_first].isin(member_names), bool(region["supported"]))

    def get_tables(self) -> Tables:
        table_names = ("pairs", "combinations", "contacts", "tests", "regions")
        tables = {
            name: partial(self.build_public_table, name) for name in table_names if getattr(self, name) is not None
        }
        return tables | {"skipped": self.skipped.copy}

    def build_public_table(self, name: str, sender: object = None, receiver: object = None) -> pd.DataFrame:
        """Return the rows of a stored table for the user: with gene names, and without leaf indices."""
        table = self.select_rows(name, sender, receiver)
        if name == "regions":
            table.insert(3, "ligands", self._list_region_genes(table, "sender", "ligand"))
            table.insert(4, "receptors", self._list_region_genes(table, "receiver", "receptor"))
            return table.drop(columns=["ligand_start", "ligand_stop", "receptor_start", "receptor_stop"])
        return table.drop(columns=["ligand_place", "receptor_place"], errors="ignore")

    def _list_region_genes(self, regions: pd.DataFrame, role: str, side: str) -> pd.Series:
        """Return, for each of `regions`, the list of the genes on its `side`, "ligand" or "receptor"."""
        labels = {cell_type: self.get_margin(role, cell_type).genes.labels for cell_type in regions[role].unique()}
        bounds = zip(regions[role], regions[f"{side}_start"], regions[f"{side}_stop"], strict=True)
        return pd.Series([labels[cell_type][start:stop].tolist() for cell_type, start, stop in bounds], dtype=object)

    @property
    def is_ranked(self) -> bool:
        """Whether the pairs were tested, which those of early formats were not."""
        return not self.pairs["specificity"].isna().any()
