"""Remove the genome prefixes, Ensembl ids and numeric suffixes that pipelines add to gene names."""

import re
from collections import Counter

import numpy as np

# With several genomes Cell Ranger prefixes the names with "mm10___" or "GRCh38_". Seurat replaces "_" with "-".
_GENOME_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9.]*[_-]+")
# A prefix denotes a genome, and not a gene family such as "HLA-", if this fraction of the names has it.
_MIN_GENOME_FRACTION = 0.2
_MAX_GENOME_COUNT = 3
_ENSEMBL_ID = r"ENS[A-Z]*G\d{11}(?:\.\d+)?"
_SYMBOL_AND_ID = re.compile(rf"(.+?)[ _|:(-]+{_ENSEMBL_ID}\)?|{_ENSEMBL_ID}[ _|:(-]+(.+?)\)?")
_DUPLICATE_SUFFIX = re.compile(r"[-.]\d$")


def is_gene_id(name: str) -> bool:
    """Return whether `name` is an Entrez or Ensembl id, as opposed to a symbol."""
    return name.isdigit() or re.fullmatch(_ENSEMBL_ID, name.upper()) is not None


def list_name_variants(names: np.ndarray) -> list[np.ndarray]:
    """Return `names` without attached Ensembl ids, and one more variant for each genome prefix, without that prefix."""
    prefix_counts = Counter(match[0] for match in map(_GENOME_PREFIX.match, names) if match)
    variants = [list(names)]
    for prefix, count in prefix_counts.most_common(_MAX_GENOME_COUNT):
        if count >= _MIN_GENOME_FRACTION * len(names):
            variants.append([name.removeprefix(prefix) for name in names])
    return [np.array([_extract_symbol(name) for name in variant], dtype=object) for variant in variants]


def _extract_symbol(name: str) -> str:
    match = "ENS" in name and _SYMBOL_AND_ID.fullmatch(name)
    return (match[1] or match[2]) if match else name


def remove_duplicate_suffixes(names: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Undo `var_names_make_unique` and R's `make.unique`: an unknown "Kdr-1" becomes "Kdr" if `names` has that gene."""
    known_names = set(names[is_known])
    names = names.copy()
    for index in np.flatnonzero(~is_known):
        stem = _DUPLICATE_SUFFIX.sub("", names[index])
        if stem in known_names:
            names[index] = stem
    return names
