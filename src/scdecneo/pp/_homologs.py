"""Map genes to human homologs, and combine species in one MuData."""

import warnings
from collections.abc import Mapping
from typing import Any

from anndata import AnnData
from mudata import MuData

from .._comberons.species.homolog_mapping import HomologTable, map_genes_to_human
from .._comberons.species.homologs import Homologs
from .._io import store
from .._io.features import load_frame
from .._io.modalities import select_adata, select_modality_arguments
from .._io.names import HOMOLOGS_KEY
from .._io.writer import ResultWriter, copy_data
from .._report.text import format_headline


def map_homologs(
    adata: AnnData,
    *,
    species: str | None = None,
    table: HomologTable | None = None,
    gene_symbols: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Give each gene its current human symbol.

    :func:`scdecneo.tl.comberons` does this by itself. Call it to see the mapping, or to use your own table, which
    later analyses of `adata` then follow.

    The mapping is one to one. A pair in the table counts when the two genes have the same name, or else when neither
    has a better supported pair; among equals, the alphabetically first is taken. A gene that is present twice is
    taken under its current name, or else where it first appears.

    Parameters
    ----------
    adata
        Genes named by symbol, old symbol or Ensembl id, in any letter case.
    species
        ``"human"``, ``"mouse"``, ``"rat"``, ``"macaque"``, ``"pig"`` or ``"zebrafish"``; detected by default.
        With `table`, any name.
    table
        Your own homologs, as a DataFrame or a file: columns ``symbol`` and ``human_symbol``, and optionally
        ``support`` (higher is better). BioMart's tables, and any two columns in either order, are read too.
    gene_symbols
        The column of `.var` with gene names. By default, `var_names` or a usual column such as ``feature_name``,
        whichever has more known genes.
    copy
        Return a modified copy, and do not modify `adata`.

    Returns
    -------
    None, or the copy. It sets ``.var["human_symbol"]`` (missing where there is none), ``.var["homolog_status"]``
    and ``.uns["homologs"]``, whose coverage summary :func:`scdecneo.get.homologs` returns.

    Examples
    --------
    >>> sd.pp.map_homologs(adata, species="mouse")
    >>> sd.get.homologs(adata)
    """
    writer = ResultWriter(adata, HOMOLOGS_KEY, Homologs, copy)
    output = map_genes_to_human(select_adata(adata), species=species, table=table, gene_symbols=gene_symbols)
    return writer.write_result(output, format_headline)


def pair_species(
    adatas: Mapping[str, AnnData],
    *,
    species: str | Mapping[str, str] | None = None,
    table: Mapping[str, HomologTable] | None = None,
    gene_symbols: str | Mapping[str, str] | None = None,
) -> MuData:
    """Put two or more species into one MuData, for :func:`scdecneo.tl.comberons` to compare.

    Parameters
    ----------
    adatas
        One AnnData per modality, such as ``{"mouse": a, "human": b}``. They are copied; a backed or lazy matrix
        stays on disk.
    species
        The species of each modality. By default it is detected from the gene names.
    table
        Your own homolog table for some modalities; see :func:`map_homologs`.
    gene_symbols
        The column of `.var` with gene names, for all modalities or for each.

    Returns
    -------
    One modality per species, with homologs mapped. Cells are renamed ``modality:barcode``, since MuData takes equal
    names for the same cell.

    Examples
    --------
    >>> mdata = sd.pp.pair_species({"mouse": mouse, "human": human})
    >>> sd.tl.comberons(mdata)
    >>> sd.get.conserved(mdata)
    """
    if not isinstance(adatas, Mapping) or len(adatas) < 2:
        raise ValueError("Pass two or more data sets by name, as in `pair_species({'mouse': a, 'human': b})`.")
    arguments: dict[str, Any] = {"species": species, "table": table, "gene_symbols": gene_symbols}
    modalities = {}
    for name, adata in adatas.items():
        modality_arguments = select_modality_arguments(arguments, name, list(adatas))
        modalities[name] = _prepare_modality(adata, name, modality_arguments)
    with warnings.catch_warnings():
        # Species may share gene names, and MuData's warning about pulling columns does not apply: none are pulled.
        warnings.filterwarnings("ignore", module="mudata")
        return MuData(modalities)


def _prepare_modality(adata: AnnData, name: str, mapping_arguments: Mapping[str, Any]) -> AnnData:
    """Return a copy of `adata` with its homologs mapped, and with `name` as the prefix of its cell names.

    An existing mapping is kept if all `mapping_arguments` are None.
    """
    modality = copy_data(select_adata(adata))
    modality.obs = load_frame(modality.obs)
    modality.var = load_frame(modality.var)
    has_arguments = any(value is not None for value in mapping_arguments.values())
    if has_arguments or not store.get_kind(modality, HOMOLOGS_KEY):
        map_homologs(modality, **mapping_arguments)
    modality.obs_names = [f"{name}:{cell}" for cell in modality.obs_names]
    return modality
