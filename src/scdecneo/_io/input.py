"""The input of every analysis, resolved once into immutable values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._checks import ensure_list
from .._text import format_argument
from .cells import UNKNOWN_LABELS, drop_labels, read_labels, resolve_groupby
from .design import ColumnKey, StudyDesign, resolve_design
from .duplicates import find_merge_targets
from .features import load_frame
from .matrix import Matrix, resolve_matrix
from .modalities import (
    get_modalities,
    prefix_errors_with_modality,
    select_modality,
    select_modality_arguments,
    select_rna_modalities,
)
from .names import GeneNames, count_statuses, resolve_gene_names
from .partitions import describe_partition

type Rng = int | np.random.Generator | None


def resolve_seed(rng: Rng) -> int:
    """Return a seed that can be stored, and that gives the same result when passed as `rng`."""
    if isinstance(rng, Integral) and 0 <= int(rng) < 2**63:
        return int(rng)
    return int(np.random.default_rng(rng).integers(2**63))


@dataclass(frozen=True, kw_only=True)
class InputArguments:
    """The user's arguments that say how to read an object, and which of its parts the analysis uses."""

    groupby: str | None = None
    sample_key: ColumnKey = None
    donor_key: ColumnKey = None
    section_key: ColumnKey = None
    # The column whose conditions are compared.
    condition_column: str | None = None
    layer: str | None = None
    use_raw: bool | None = None
    gene_symbols: str | None = None
    species: str | None = None
    requires_counts: bool = False
    uses_labels: bool = True
    uses_samples: bool = True


@dataclass(frozen=True, kw_only=True)
class Input:
    """An AnnData, or one modality of a MuData, with everything that `resolve_input` determined about it."""

    arguments: InputArguments
    # The name of the modality, or "" for an AnnData.
    modality: str
    adata: AnnData
    # An object whose `.obs` has the cells' columns. For an assay of a MuData, those include the shared columns.
    cells: AnnData
    matrix: Matrix
    genes: GeneNames
    # The number of the matrix's stored genes with each of `HOMOLOG_STATUSES`.
    gene_status_counts: Mapping[str, int]
    # The columns that were separate loci when the reads were counted, and are now part of another gene.
    duplicates: np.ndarray
    # The column of `.obs` with cell types, and its values. Without `uses_labels` they are "" and all missing.
    label_column: str
    all_labels: pd.Categorical
    design: StudyDesign

    @property
    def samples(self) -> pd.Categorical:
        """Each cell's sample, or a missing value for a cell that is left out."""
        return self.design.samples

    @property
    def donors(self) -> pd.Categorical:
        """Each cell's donor, or a missing value for a cell that is left out."""
        return self.design.donors

    @property
    def sample_columns(self) -> tuple[str, ...]:
        """The columns of `.obs` that define the samples."""
        return self.design.sample_columns

    def get_labels(self, requested_labels: Any = ()) -> pd.Categorical:
        """Return each cell's type, or missing. "unknown" and "NA" are missing unless among `requested_labels`."""
        return drop_labels(self.all_labels, UNKNOWN_LABELS, unless=ensure_list(requested_labels))

    def replace_design(self, sample_key: ColumnKey, donor_key: ColumnKey) -> Self:
        """Return a copy whose design is resolved from other keys."""
        arguments = replace(self.arguments, sample_key=sample_key, donor_key=donor_key)
        return replace(self, arguments=arguments, design=_resolve_design(self.cells, arguments, self.all_labels))

    @property
    def params(self) -> dict[str, Any]:
        """What a result stores about its input, as a new dictionary."""
        params: dict[str, Any] = {
            "layer": self.matrix.layer,
            "use_raw": self.matrix.use_raw,
            "matrix_was_named": self.arguments.layer is not None or self.arguments.use_raw is not None,
            "matrix": f"{self.matrix.source.replace('`', '')} ({self.matrix.scale.kind})",
            "gene_symbols": self.arguments.gene_symbols,
            "species": self.genes.species,
            "gene_names": dict(self.gene_status_counts),
        }
        if self.arguments.uses_labels:
            params["groupby"] = self.label_column
        if self.arguments.uses_samples:
            params["sample_key"] = list(self.sample_columns)
            params["donor_key"] = list(self.design.donor_columns)
            params["n_donors"] = len(self.donors.categories)
        return params

    @property
    def exclusion_counts(self) -> dict[str, int]:
        """The numbers of features and cells that every analysis of this input leaves out, by description."""
        counts = {"features that are not genes": self.matrix.stored.shape[1] - sum(self.gene_status_counts.values())}
        if self.arguments.uses_samples:
            counts["cells with no donor or sample"] = int(self.samples.isna().sum())
        if self.design.conditions is not None:
            counts["cells with no condition"] = int((self.design.conditions.isna() & ~self.samples.isna()).sum())
        return {description: count for description, count in counts.items() if count}

    @property
    def choices(self) -> dict[str, str]:
        """What was resolved, by topic, for the summary line."""
        choices = {}
        if self.modality:
            choices["modality"] = repr(self.modality)
        if self.arguments.uses_labels:
            choices["labels"] = repr(self.label_column)
        if self.arguments.uses_samples:
            choices["samples"] = describe_partition(self.samples, self.sample_columns)
            choices["donors"] = describe_partition(self.donors, self.design.donor_columns)
        choices["matrix"] = self.params["matrix"]
        choices["species"] = self.genes.species if self.genes.symbols.any() else "unknown"
        return choices


def resolve_input(data: AnnData | MuData, arguments: InputArguments, modality: str | None = None) -> Input:
    """Check and resolve the labels, samples, matrix and gene names of `data`, or of one `modality` of it."""
    modality = select_modality(data) if modality is None else modality
    adata = get_modalities(data)[modality]
    cells = _add_shared_columns(adata, data)

    label_column = ""
    labels = pd.Categorical.from_codes(np.full(adata.n_obs, -1), [])
    if arguments.uses_labels:
        label_column = resolve_groupby(cells, arguments.groupby)
        labels = read_labels(cells, label_column)

    design = _resolve_design(cells, arguments, labels)
    if arguments.uses_samples and arguments.sample_key is None and not design.sample_columns:
        _log.warning(
            f"no sample column was found, so all cells are one sample; pass {format_argument('sample_key')} if they "
            "are not"
        )

    # The scale of the values is checked per sample even where the analysis pools the samples.
    checked_samples = resolve_design(cells).samples if arguments.sample_key is False else design.samples
    matrix = resolve_matrix(
        adata, checked_samples, layer=arguments.layer, use_raw=arguments.use_raw, counts=arguments.requires_counts
    )
    if matrix.use_raw and arguments.gene_symbols is not None and arguments.gene_symbols not in matrix.var.columns:
        raise KeyError(
            f"The matrix is `.raw`, whose `.var` lacks {arguments.gene_symbols!r}. Add it there, or pass `layer=`."
        )
    genes, status = resolve_gene_names(
        adata, matrix.var, species=arguments.species, gene_symbols=arguments.gene_symbols
    )
    target_columns = find_merge_targets(genes, status, matrix, checked_samples)
    kept_columns = np.unique(target_columns)
    return Input(
        arguments=arguments,
        modality=modality,
        adata=adata,
        cells=cells,
        matrix=matrix.merge_columns(target_columns),
        genes=genes.take(kept_columns),
        gene_status_counts=count_statuses(status),
        duplicates=np.flatnonzero(status[kept_columns] == "duplicate"),
        label_column=label_column,
        all_labels=labels,
        design=design,
    )


def _resolve_design(cells: AnnData, arguments: InputArguments, labels: pd.Categorical) -> StudyDesign:
    return resolve_design(
        cells,
        sample_key=arguments.sample_key,
        donor_key=arguments.donor_key,
        condition_column=arguments.condition_column,
        labels=labels,
    )


def resolve_stored_input(
    data: AnnData | MuData, key: str, params: Mapping[str, Any], arguments: InputArguments
) -> Input:
    """Read `data` as the analysis under `key` did, unless `arguments` say otherwise or its matrix is gone."""
    modality = select_modality(data, key)
    adata = get_modalities(data)[modality]
    stored: dict[str, Any] = {
        name: params.get(name) for name in ("groupby", "gene_symbols") if getattr(arguments, name) is None
    }
    if arguments.layer is None and arguments.use_raw is None:
        if params.get("layer", "") in list(adata.layers):
            stored["layer"] = params["layer"]
        elif params["use_raw"]:
            stored["use_raw"] = True if adata.raw is not None else None
        elif params.get("matrix_was_named") and not arguments.requires_counts:
            stored["use_raw"] = False
    return resolve_input(data, replace(arguments, **stored), modality)


def get_stored_design_keys(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of `InputArguments` that give the study design of a stored result again."""
    keys = {name: params.get(name) for name in ("sample_key", "donor_key", "section_key")}
    return {name: list(key) if isinstance(key, np.ndarray) else key for name, key in keys.items()}


def resolve_modalities(data: AnnData | MuData, modality: Any, **arguments: Any) -> dict[str, Input]:
    """Return the input of each modality to analyze.

    `arguments` are the fields of `InputArguments`. Each is one value for all modalities, or a mapping by modality.
    """
    inputs = {}
    for name in select_rna_modalities(data, modality):
        modality_arguments = InputArguments(**select_modality_arguments(arguments, name, list(get_modalities(data))))
        with prefix_errors_with_modality(name):
            inputs[name] = resolve_input(data, modality_arguments, name)
    return inputs


def _add_shared_columns(adata: AnnData, data: AnnData | MuData) -> AnnData:
    """Return an object whose `.obs` has the columns of `adata`, and those that only the MuData `data` has."""
    if adata is data or not data.obs.index.is_unique:
        return adata
    obs = load_frame(adata.obs)
    shared = data.obs.drop(columns=obs.columns, errors="ignore").reindex(obs.index).dropna(axis=1, how="all")
    return AnnData(obs=pd.concat([obs, shared], axis=1)) if shared.shape[1] else adata
