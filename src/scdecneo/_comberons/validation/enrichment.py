"""Over-representation analysis of gene sets.

Of ``N`` background genes, ``n`` are tested and ``K`` are in a gene set. Under the null the tested genes are a random
draw from the background, so their overlap with the set is::

    k ~ Hypergeometric(N, K, n)

The p-value is the upper tail, and the fold enrichment is ``k N / (K n)``. The p-values of all sets with ``K > 0`` are
adjusted by the Benjamini-Hochberg procedure.

References
----------
Benjamini and Hochberg (1995), Journal of the Royal Statistical Society, Series B.
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ... import resources
from ..._checks import ensure_list
from ..._io.files import FilePath
from ..._io.genes import Genes, get_source_name, require_file, resolve_gene_mask, validate_gene_names
from ..._io.names import GeneNames
from ..._io.tables import read_gmt
from ..._stats.multiple_testing import adjust_pvalues, is_significant
from ..._stats.overlap import compute_overlap_pvalue
from ..._text import format_names
from ..gene_sets import is_coexpressed
from ..result import Comberons
from .result import Enrichment

type GeneSets = str | FilePath | Iterable[str] | Mapping[str, Iterable[str]]

_BUNDLED_GENE_SETS = ("go", "angiogenesis")


class EnrichmentQuery(NamedTuple):
    """The genes to test, within their background."""

    background: GeneNames
    tested_mask: np.ndarray
    # Whether the tested genes passed the co-expression test. If not, no gene set is significant.
    supported: bool


class _GeneSetMatrix(NamedTuple):
    """The gene sets that have a background gene."""

    # The "term" and "name" of each set.
    terms: pd.DataFrame
    # Sets x background genes, nonzero where the gene is in the set.
    membership: sparse.csr_array


def select_comberon_genes(
    comberons: Comberons, comberon: int | None, peak: int | None, genes: Genes | None
) -> EnrichmentQuery:
    """Return the query for `genes` if they are passed, and otherwise for a `comberon` or a `peak`."""
    if genes is None:
        tested_mask, supported = comberons.select_genes(comberon, peak)
    else:
        tested_mask = select_listed_genes(genes, comberons.genes)
        supported = is_coexpressed(comberons, tested_mask)
    return EnrichmentQuery(comberons.genes, tested_mask, supported)


def select_program_genes(comberons: Comberons, comberon: int | None) -> EnrichmentQuery:
    """Return the query for the members and the program of `comberon`, by default of the first trusted one."""
    combinations = comberons.combinations
    if comberon is None and not combinations.trusted:
        raise ValueError("No comberon is trusted. Pass one of `sd.get.combinations` as `comberon=`.")
    if combinations.background.empty:
        raise ValueError(
            "This result has no genes outside the list of interest. If it is from an earlier version, run "
            "`sd.tl.comberons` again; otherwise pass `program=False`."
        )
    comberon = combinations.trusted[0] if comberon is None else comberon
    member_mask, supported = comberons.select_genes(comberon, None)
    genes = comberons.genes
    others = GeneNames.from_table(combinations.background, combinations.background["label"].to_numpy(), genes.species)
    program_labels = combinations.programs["gene"][combinations.programs["comberon"] == comberon]
    background = GeneNames(
        names=np.r_[genes.names, others.names],
        labels=np.r_[genes.labels, others.labels],
        symbols=np.r_[genes.symbols, others.symbols],
        species=genes.species,
    )
    return EnrichmentQuery(background, np.r_[member_mask, pd.Index(others.labels).isin(program_labels)], supported)


def select_listed_genes(genes: Genes, background: GeneNames) -> np.ndarray:
    """Return the mask of `genes` in `background`. Raise if it is empty."""
    tested_mask = resolve_gene_mask(genes, background, "genes")
    if not tested_mask.any():
        raise ValueError(
            f"None of the `genes` is among the analysed genes, such as {format_names(background.names[:3])}."
        )
    return tested_mask


def run_enrichment_test(query: EnrichmentQuery, gene_sets: GeneSets, query_params: Mapping[str, Any]) -> Enrichment:
    """Test `query` for each of `gene_sets`. `query_params` are the arguments that selected it, for the result."""
    background = query.background
    tested_mask = query.tested_mask
    n_background = len(tested_mask)
    n_tested = tested_mask.sum()

    terms, membership = _build_gene_set_matrix(gene_sets, background)
    set_sizes = membership.count_nonzero(axis=1)
    tested_membership = membership[:, tested_mask]
    overlaps = tested_membership.count_nonzero(axis=1)
    table = terms.assign(
        n_genes=set_sizes, n_overlap=overlaps, fold=overlaps * n_background / (set_sizes * max(1, n_tested))
    )

    # The hypergeometric tail is slow, and many sets have the same overlap and size, so each pair is evaluated once.
    (unique_overlaps, unique_sizes), inverse = np.unique([overlaps, set_sizes], axis=1, return_inverse=True)
    table["pvalue"] = compute_overlap_pvalue(unique_overlaps, unique_sizes, n_tested, n_background)[inverse.ravel()]
    table["qvalue"] = adjust_pvalues(table["pvalue"])
    table["supported"] = query.supported
    table["significant"] = is_significant(table["qvalue"], query.supported)

    overlap_labels = background.labels[tested_mask][tested_membership.indices]
    table["genes"] = [labels.tolist() for labels in np.split(overlap_labels, tested_membership.indptr[1:-1])]
    return Enrichment(
        params={"gene_sets": get_source_name(gene_sets, _BUNDLED_GENE_SETS), **query_params},
        table=table.sort_values(["pvalue", "term"]),
        background=pd.DataFrame({"symbol": background.symbols, "tested": tested_mask}, index=background.names),
    )


def _load_gene_sets(source: GeneSets) -> pd.DataFrame:
    """Return the "term", "name" and list of "genes" of each set."""
    if not isinstance(source, Mapping | str | PathLike):
        source = {"genes": source}
    if isinstance(source, Mapping):
        rows = [{"term": str(name), "name": str(name), "genes": ensure_list(genes)} for name, genes in source.items()]
        return pd.DataFrame(rows, columns=["term", "name", "genes"])

    source_name = get_source_name(source, _BUNDLED_GENE_SETS)
    if source_name == "go":
        return resources.go_terms()
    if source_name == "angiogenesis":
        receptors = resources.angiogenesis_receptors()
        return pd.DataFrame({"term": [source_name], "name": "known angiogenesis receptors", "genes": [receptors]})
    require_file(source, "gene_sets", _BUNDLED_GENE_SETS)
    return read_gmt(source)


def _build_gene_set_matrix(source: GeneSets, background: GeneNames) -> _GeneSetMatrix:
    """Match the sets' genes to `background`: by any name for the user's sets, and by human symbol for bundled ones."""
    gene_sets = _load_gene_sets(source)
    # One entry for each gene of each set.
    entries = np.array(list(chain.from_iterable(gene_sets["genes"])), dtype=object)
    entry_codes, unique_genes = pd.factorize(entries, use_na_sentinel=False)
    if get_source_name(source, _BUNDLED_GENE_SETS) == "custom":
        validate_gene_names(unique_genes, background, "gene sets")
        gene_indices = background.locate(unique_genes)[entry_codes]
    else:
        gene_indices = background.locate_human(unique_genes)[entry_codes]

    in_background = gene_indices >= 0
    if not in_background.any():
        raise ValueError(
            f"No gene of the sets (such as {format_names(unique_genes[:3])}) is among the analysed genes. "
            "Name them by symbol."
        )
    set_indices = np.repeat(np.arange(len(gene_sets)), [len(genes) for genes in gene_sets["genes"]])[in_background]
    membership = sparse.csr_array(
        (np.ones(len(set_indices)), (set_indices, gene_indices[in_background])),
        shape=(len(gene_sets), len(background.names)),
    )
    nonempty_indices = np.unique(set_indices)
    return _GeneSetMatrix(
        terms=gene_sets.loc[nonempty_indices, ["term", "name"]].reset_index(drop=True),
        membership=membership[nonempty_indices],
    )
