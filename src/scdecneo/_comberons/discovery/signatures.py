"""The bundled gene signatures: lineages, technical programs and cell states.

`signatures.tsv` is model-labelled: a language model wrote it from general knowledge, and no curator has checked it.
Each entry is a regular expression for current human symbols.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...resources import _files


class Signatures(NamedTuple):
    """Masks over the columns of the matrix, by the name of the signature."""

    lineages: dict[str, np.ndarray]
    states: dict[str, np.ndarray]
    stress: dict[str, np.ndarray]
    damage: dict[str, np.ndarray]
    # The genes of translation, oxidative phosphorylation, glycolysis and the actin cytoskeleton.
    housekeeping_mask: np.ndarray


def match_signatures(gene_keys: np.ndarray) -> Signatures:
    """Match the signatures to `gene_keys`: current human symbols, or the native name of a gene without a homolog."""
    # R replaces the hyphen in the names of mitochondrial genes by a period.
    symbols = pd.Index([key.upper().replace("MT.", "MT-") for key in gene_keys], dtype=object)
    table = _files.load_table("signatures.tsv")
    entries = {entry for genes in table["genes"] for entry in genes.split()}
    literals = {entry for entry in entries if re.fullmatch(r"[\w-]+", entry)}
    # One search for all patterns leaves a few hundred candidates for each signature's own.
    any_pattern = re.compile("|".join(sorted(entries - literals)), re.IGNORECASE)
    is_literal = symbols.isin([entry.upper() for entry in literals])
    candidates = np.flatnonzero(is_literal | np.array([bool(any_pattern.fullmatch(name)) for name in symbols], bool))
    candidate_symbols = symbols[candidates].tolist()

    masks: dict[str, dict[str, np.ndarray]] = {kind: {} for kind in table["kind"]}
    for kind, name, genes in table.itertuples(index=False):
        pattern = re.compile(genes.replace(" ", "|"), re.IGNORECASE)
        masks[kind][name] = np.zeros(len(symbols), dtype=bool)
        masks[kind][name][candidates] = [bool(pattern.fullmatch(symbol)) for symbol in candidate_symbols]
    return Signatures(
        lineages=masks["lineage"],
        states=masks["state"],
        stress={"dissociation stress": symbols.isin(_files.load_gene_list("stress"))},
        damage=masks["damage"],
        housekeeping_mask=np.any(list(masks["housekeeping"].values()), axis=0),
    )
