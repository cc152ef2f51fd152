"""What is known about the genes of a combination: comberons, ligands and their senders, complexes, and drugs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import NamedTuple

import numpy as np
import pandas as pd

from .. import resources
from .._comberons.result import Comberons
from .._io.files import FilePath
from .._io.genes import get_source_name, require_file, validate_gene_names
from .._io.names import GeneNames
from .._io.tables import read_table
from ..resources import _files
from .detection import Profiles

type DrugSource = str | FilePath | pd.DataFrame

DRUG_TABLES = ("gtopdb",)
_DRUG_LAYOUTS = tuple(
    (gene_column, drug_column)
    for gene_column in ("gene", "gene symbol", "gene name", "symbol", "target gene symbol", "target")
    for drug_column in ("drug", "drug name", "compound", "antibody", "ligand")
)
# The artifacts of a comberon that consist of other cells' molecules.
_FOREIGN_ARTIFACT = re.compile(r"(?i)doublet|ambient|leak|spillover")


class ComberonMembership(NamedTuple):
    """The comberons of the target cells, with genes as columns of the matrix."""

    # The genes of each trusted comberon, by its number.
    trusted: dict[int, set[int]]
    # For a gene that is in no trusted comberon but in one of other cells' molecules, that artifact.
    artifacts: dict[int, str]

    def find_shared_comberon(self, columns: Iterable[int]) -> int:
        """Return the number of the first trusted comberon with all `columns`, or -1."""
        return next((number for number, members in self.trusted.items() if members.issuperset(columns)), -1)


def read_membership(comberons: Comberons | None, genes: GeneNames) -> ComberonMembership:
    """Locate the genes of `comberons` among `genes`."""
    if comberons is None:
        return ComberonMembership({}, {})
    combinations = comberons.combinations
    columns = genes.locate(comberons.genes.labels)
    trusted = {
        number: set(columns[mask].tolist())
        for number, mask in zip(combinations.trusted, combinations.in_trusted, strict=True)
    }
    is_untrusted = ~combinations.in_trusted.any(axis=0)
    artifacts: dict[int, str] = {}
    for artifact, mask in zip(map(str, combinations.table["artifact"]), combinations.inside, strict=True):
        if _FOREIGN_ARTIFACT.search(artifact):
            artifacts |= dict.fromkeys(columns[mask & is_untrusted].tolist(), artifact)
    return ComberonMembership(trusted, artifacts)


def resolve_drugs(source: DrugSource, genes: GeneNames) -> dict[int, list[str]]:
    """Return the drugs by column of the matrix.

    Of the bundled table these are the antibodies and then the approved drugs, each with primary targets first. Of a
    user's table they are all rows, in their order.
    """
    if get_source_name(source, DRUG_TABLES) == "custom":
        if not isinstance(source, str | PathLike | pd.DataFrame):
            raise TypeError(f"`drugs` is a {type(source).__name__}; pass a DataFrame or file with 'gene' and 'drug'.")
        require_file(source, "drugs", DRUG_TABLES)
        table = read_table(source, _DRUG_LAYOUTS, "drug table", lambda first, _: int((genes.locate(first) >= 0).sum()))
        validate_gene_names(table.iloc[:, 0].unique(), genes, "drug table")
        columns = genes.locate(table.iloc[:, 0])
    else:
        table = resources.drugs().assign(is_antibody=lambda drugs: drugs["modality"] == "Antibody")
        table = table[table["is_antibody"] | table["approved"]]
        table = table.sort_values(["is_antibody", "primary_target", "approved"], ascending=False, kind="stable")
        columns = genes.locate_human(table["gene"])
    drugs = defaultdict(list)
    for column, drug in dict.fromkeys(zip(columns.tolist(), table.iloc[:, 1], strict=True)):
        drugs[column].append(drug)
    return dict(drugs)


def find_signals(
    receptors: np.ndarray, genes: GeneNames, profiles: Profiles, population_names: Sequence[str], min_fraction: float
) -> pd.DataFrame:
    """Return each known ``ligand`` of the columns `receptors` that is expressed, and its highest ``sender``.

    Rows are sorted by that sender's expression, highest first.
    """
    pairs = pd.concat([resources.pairs(name) for name in ("connectomedb2020", "ramilowski2015")])
    table = pd.DataFrame({side: genes.locate_human(pairs[side]) for side in ("ligand", "receptor")}).drop_duplicates()
    table = table[table["receptor"].isin(receptors) & (table["ligand"] >= 0)]
    ligands = table["ligand"].to_numpy()
    levels = np.where(profiles.detection[:, ligands] >= min_fraction, profiles.expression[:, ligands], 0)
    table = table.assign(
        ligand=genes.labels[ligands],
        sender=np.array(population_names, dtype=object)[levels.argmax(axis=0)],
        level=levels.max(axis=0),
    )
    return table[table["level"] > 0].sort_values("level", ascending=False, kind="stable")


def annotate_combinations(
    combinations: np.ndarray,
    *,
    genes: GeneNames,
    membership: ComberonMembership,
    signals: pd.DataFrame,
    drugs: Mapping[int, Sequence[str]],
) -> pd.DataFrame:
    """Return what is known about each row of `combinations`, which holds columns of the matrix."""
    rows = []
    for columns in combinations.tolist():
        symbols = set(genes.symbols[columns])
        row_signals = signals[signals["receptor"].isin(columns)]
        row = {
            "comberon": membership.find_shared_comberon(columns),
            "subunits": any(len(symbols & subunits) > 1 for subunits in _files.load_receptor_complexes()),
            "ligands": row_signals["ligand"].unique().tolist(),
            "senders": row_signals["sender"].unique().tolist(),
            "drugs": [f"{drug} ({genes.labels[column]})" for column in columns for drug in drugs.get(column, ())],
        }
        rows.append(row)
    return pd.DataFrame(rows)
