"""Rank combinations of surface receptors as targets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from anndata import AnnData
from mudata import MuData

from .._comberons.result import Comberons
from .._comberons.target_cells import Group
from .._docs import document_shared_parameters
from .._io.cells import Label
from .._io.design import ColumnKey
from .._io.genes import Genes
from .._io.input import Rng, resolve_modalities, resolve_seed
from .._io.modalities import get_modalities, select_modality_arguments
from .._io.writer import ResultWriter
from .._parallel.runner import Runner
from .._report.text import format_headline
from .._targets.annotations import DrugSource
from .._targets.parameters import Gate
from .._targets.pipeline import TargetOptions, find_target_combinations
from .._targets.populations import TargetSelection
from .._targets.result import TargetCombinations


@document_shared_parameters
def target_combinations(
    data: AnnData | MuData,
    groupby: str | Mapping[str, str] | None = None,
    group: Group | Mapping[str, Group] = None,
    *,
    size: int = 2,
    gate: Gate = "and",
    by: str | Mapping[str, str] | None = None,
    condition: Label | Mapping[str, Label] | None = None,
    genes: Genes = "receptors",
    drugs: DrugSource = "gtopdb",
    sample_key: ColumnKey | Mapping[str, ColumnKey] = None,
    donor_key: ColumnKey | Mapping[str, ColumnKey] = None,
    section_key: ColumnKey | Mapping[str, ColumnKey] = None,
    layer: str | Mapping[str, str] | None = None,
    use_raw: bool | Mapping[str, bool] | None = None,
    gene_symbols: str | Mapping[str, str] | None = None,
    species: str | Mapping[str, str] | None = None,
    modality: str | Sequence[str] | None = None,
    rng: Rng = 0,
    n_jobs: int | None = None,
    key_added: str = "target_combinations",
    copy: bool = False,
) -> AnnData | MuData | None:
    """Rank pairs or triples of surface receptors that one cell type has and the others lack.

    Half of the donors rank every combination by its margin: the share of target cells that have it, minus that of the
    worst other population at equal depth. The other half gives the figures. With fewer than four donors the cells are
    halved instead, with a warning. This ranks expression; it predicts neither efficacy nor safety.

    Parameters
    ----------
    data
        Counts or (log-)normalised values of a whole tissue, in memory, backed or lazy. In a MuData each RNA modality is
        a species, and the arguments that name columns, labels or layers may be mappings by modality.
    groupby
        The column of `.obs` with cell types; a usual name such as ``cell_type`` by default.
    group
        The label or labels of the target cells. By default those that contain "endothel".
    size
        The number of genes in a combination, 2 or 3.
    gate
        ``"and"`` counts the cells with all of the genes, for specificity; ``"or"`` those with any, against escape.
    by, condition
        A column of conditions, and the one to aim at. The same cell type in each other condition is then off target.
    genes
        The candidates: the surface proteins among ``"receptors"``, or all of a list of names or a file of them.
    drugs
        ``"gtopdb"``, for the antibodies and approved drugs of :func:`scdecneo.resources.drugs`, or your own DataFrame
        or file with the columns ``gene`` and ``drug``.
    {sample_key}
    {donor_key}
    {section_key}
    {matrix}
    {gene_symbols}
    species
        ``"human"``, ``"mouse"``, ``"rat"``, ``"macaque"``, ``"pig"`` or ``"zebrafish"``; detected by default.
    modality
        The modalities of a MuData to read. The first is searched, and the others get its combinations' coverage. By
        default all that hold RNA, with a human one first.
    {rng}
    {n_jobs}
    {storing}

    Returns
    -------
    None, or the copy. It sets, in the modality that was searched:

    ``.uns[key_added]``
        The result, for :func:`scdecneo.get.target_combinations` and :func:`scdecneo.pl.target_combinations`.
    ``.uns["comberons"]``, ``.varm["comberons"]``
        The comberons of the cell type, unless they are stored already. If that key holds something else, they go under
        ``f"{key_added}_comberons"``.

    Examples
    --------
    >>> adata = sd.datasets.pancreas()
    >>> sd.tl.target_combinations(adata, "cell_type", "endothelial")
    >>> sd.get.target_combinations(adata)[["genes", "coverage", "off_target", "off_target_type", "drugs"]]
    """
    writer = ResultWriter(data, key_added, TargetCombinations, copy)
    options = TargetOptions(
        size=size, gate=gate, genes=genes, drugs=drugs, seed=resolve_seed(rng), runner=Runner(n_jobs)
    )
    names = list(get_modalities(data))
    selections = {
        name: TargetSelection(**select_modality_arguments({"group": group, "condition": condition}, name, names))
        for name in names
    }
    inputs_by_modality = resolve_modalities(
        data,
        modality,
        groupby=groupby,
        sample_key=sample_key,
        donor_key=donor_key,
        section_key=section_key,
        condition_column=by,
        layer=layer,
        use_raw=use_raw,
        gene_symbols=gene_symbols,
        species=species,
    )
    if modality is None:
        inputs_by_modality = dict(sorted(inputs_by_modality.items(), key=lambda item: item[1].genes.species != "human"))
    searched = next(iter(inputs_by_modality))

    outputs = find_target_combinations(inputs_by_modality, selections, options, key_added)
    writer = replace(writer, source=outputs.comberon_key)
    if outputs.comberons is None:
        return writer.write_results({searched: outputs.targets}, format_headline)
    comberon_writer = ResultWriter(data, str(outputs.comberon_key), Comberons, copy)
    data_copy = comberon_writer.write_results({searched: outputs.comberons}, format_headline)
    writer = replace(writer, data=data_copy if copy else data, copy=False)
    writer.write_results({searched: outputs.targets}, format_headline)
    return data_copy
