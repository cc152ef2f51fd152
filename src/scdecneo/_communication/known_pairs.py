"""Known ligand-receptor pairs, as genes of a data set."""

import re
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from .. import resources
from .._checks import normalize_column_name
from .._io.files import FilePath
from .._io.genes import get_source_name, require_file, validate_gene_names
from .._io.names import GeneNames
from .._io.tables import read_table
from .._text import format_names
from ..resources import _files

type PairSource = str | FilePath | pd.DataFrame
# The indices of one gene, or of the genes of a complex. A gene that is absent is -1.
type Subunits = tuple[int, ...]

MAX_PAIRS = 60_000
# The column names of each supported table format, in order of precedence.
_COLUMN_LAYOUTS = (
    # LIANA and CellChatDB have `ligand` and `receptor` too, which hold one subunit and the names of complexes.
    ("ligand_complex", "receptor_complex"),
    ("ligand.symbol", "receptor.symbol"),
    ("ligand", "receptor", "interaction_name_2"),
    ("ligand", "receptor"),
    ("interactors",),
    ("Ligand.ApprovedSymbol", "Receptor.ApprovedSymbol", "Pair.Evidence"),
    ("ligand*symbol", "receptor*symbol"),
    ("genesymbol_intercell_source", "genesymbol_intercell_target"),
    ("source_genesymbol", "target_genesymbol"),
    ("partner_a", "partner_b"),
    ("ligand gene", "receptor gene"),
)


@dataclass(frozen=True)
class KnownPairs:
    """The ligand and the receptor of each known pair, as columns of the matrix."""

    ligands: list[Subunits]
    receptors: list[Subunits]
    # The name of a bundled table, or "custom".
    name: str

    @property
    def subunit_pairs(self) -> list[tuple[Subunits, Subunits]]:
        """Each pair's ligand and receptor."""
        return list(zip(self.ligands, self.receptors, strict=True))

    def drop_incomplete_pairs(self) -> KnownPairs:
        """Return the distinct pairs whose genes are all in the data."""
        ligands = []
        receptors = []
        for ligand, receptor in dict.fromkeys(self.subunit_pairs):
            if min(ligand + receptor) >= 0:
                ligands.append(ligand)
                receptors.append(receptor)
        return KnownPairs(ligands, receptors, self.name)


def resolve_pairs(source: PairSource, genes: GeneNames) -> KnownPairs:
    """Read a bundled or a user's table. Pairs with genes that the data lacks are kept for the permutations."""
    name = get_source_name(source, _files.PAIR_TABLES)
    table = _read_pair_table(source, name)
    locate_genes = genes.locate if name == "custom" else genes.locate_human

    subunit_names = {}
    for entry in np.unique(table.to_numpy(dtype=object)):
        # A gene's name may itself contain a separator.
        is_gene = locate_genes([entry])[0] >= 0
        subunit_names[entry] = [entry] if is_gene else _split_complex(entry)
    if name == "custom":
        validate_gene_names(sorted(set(chain.from_iterable(subunit_names.values()))), genes, "pair table")
    subunits = {entry: tuple(dict.fromkeys(locate_genes(names).tolist())) for entry, names in subunit_names.items()}
    pairs = KnownPairs(
        ligands=[subunits[entry] for entry in table.iloc[:, 0]],
        receptors=[subunits[entry] for entry in table.iloc[:, 1]],
        name=name,
    )
    if not pairs.drop_incomplete_pairs().ligands:
        raise ValueError(
            f"No known pair (such as {format_names(table.iloc[0])}) has all its genes in the data. "
            "Name genes by symbol, with subunits joined by '_' or '+'."
        )
    return pairs


def _read_pair_table(source: PairSource, name: str) -> pd.DataFrame:
    """Return the distinct pairs as two columns of text: ligands, then receptors."""
    if name == "custom":
        require_file(source, "pairs", _files.PAIR_TABLES)
        table = read_table(source, _COLUMN_LAYOUTS, "pair table", _score_column_order)
    else:
        table = resources.pairs(name)
    if table.shape[1] == 1:
        table = pd.DataFrame([_split_interactors(text) for text in table.iloc[:, 0].unique()])
    elif normalize_column_name(table.columns[-1]) == normalize_column_name("interaction_name_2"):
        table = _expand_cellchat_complexes(table)
    elif table.shape[1] == 3:
        # Ramilowski's table keeps the pairs that its authors rejected.
        table = table[~table.iloc[:, 2].str.upper().str.startswith("EXCLUDED")].iloc[:, :2]
    table = table.drop_duplicates()
    if len(table) > MAX_PAIRS:
        raise ValueError(
            f"The pair table has {len(table):,} pairs, and the limit is {MAX_PAIRS:,}. Keep the best supported."
        )
    return table


def _expand_cellchat_complexes(table: pd.DataFrame) -> pd.DataFrame:
    """Replace the complex names of CellChatDB 1 by the subunits in its labels, such as ``TGFB1 - (TGFBR1+TGFBR2)``."""
    labels = table.iloc[:, 2]
    ligands = labels.str.extract(r"^\(?([\w-]+(?:\+[\w-]+)+)\)?\s", expand=False).fillna(table.iloc[:, 0])
    receptors = labels.str.extract(r"\(([\w-]+(?:\+[\w-]+)+)\)$", expand=False).fillna(table.iloc[:, 1])
    return pd.DataFrame({"ligand": ligands, "receptor": receptors})


def _score_column_order(ligands: pd.Series, receptors: pd.Series) -> int:
    """Count the entries that the bundled pairs have on the same side. A header that names the side counts for all."""
    bundled_pairs = resources.pairs("connectomedb2020")
    score = 0
    for side, column in {"ligand": ligands, "receptor": receptors}.items():
        score += column.str.upper().isin(bundled_pairs[side]).sum()
        if side in normalize_column_name(column.name):
            score += len(column)
    return score


def _split_complex(entry: str) -> list[str]:
    """Return the subunit names in an entry such as ``complex:A_B``, ``A+B`` or ``A, B``."""
    names = re.split(r"\s*[_+,]\s*", re.sub(r"(?i)^(complex|simple):", "", entry))
    return [name for name in names if name] or [entry]


def _split_interactors(text: str) -> tuple[str, str]:
    """Split CellPhoneDB's ``A+B-C`` at the hyphen that gives the most known genes, as symbols like HLA-E have one."""
    splits = [(text[:index], text[index + 1 :]) for index, character in enumerate(text) if character == "-"]
    if not splits:
        raise ValueError(f"The interactors {text!r} are not of the form 'LIGAND-RECEPTOR'.")
    human_genes = _files.load_human_genes()

    def count_known_genes(split: tuple[str, str]) -> int:
        return sum(_files.get_current_symbol(gene).upper() in human_genes for gene in "+".join(split).split("+"))

    return max(splits, key=count_known_genes)
