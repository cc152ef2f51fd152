"""Read the multiplets and reference singlets of an input, and call the multiplets' cell types."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..._io.exclusions import Exclusions
from ..._io.input import Input
from ..._stats.counts import compute_depths, select_evenly_spaced
from ..._text import join_names
from ..inputs import MAX_TYPES, read_row_groups, require_type_count
from ..parameters import SelectionParameters
from .contacts import detect_homotypic_multiplets
from .deconvolution import Composition, MultipletDeconvolver
from .parameters import CompositionParameters


class ReferenceSinglets(NamedTuple):
    """The row indices, type indices and depths of the singlets that were read."""

    rows: np.ndarray
    types: np.ndarray
    depths: np.ndarray
    # The inverse sampling probability: how many singlets of its type and sample each one represents.
    weights: np.ndarray


@dataclass(frozen=True)
class Multiplets:
    """The multiplets at `rows`, their `composition`, and the reference that it was called with."""

    rows: np.ndarray
    depths: np.ndarray
    composition: Composition
    # The number of singlets by type name, in the order of the type indices. Unexplained types are last, with 0.
    singlet_counts: pd.Series
    novel_profiles: pd.DataFrame
    deconvolver: MultipletDeconvolver
    singlets: ReferenceSinglets
    parameters: CompositionParameters

    @classmethod
    def from_input(
        cls,
        inputs: Input,
        labels: pd.Categorical,
        rows: np.ndarray,
        rng: np.random.Generator,
        n_jobs: int | None,
        exclusions: Exclusions,
        parameters: CompositionParameters,
    ) -> Self:
        """Call the types of the multiplets at `rows`. `labels` has the type of each singlet, and is else missing."""
        singlet_counts = _count_reference_types(labels, inputs, exclusions, parameters.selection)
        # The appended entry maps the code of a missing label, -1, to itself.
        cell_types = np.append(singlet_counts.index.get_indexer(labels.categories), -1)[labels.codes]
        singlet_rows, singlet_weights = _subsample_singlets(cell_types, inputs.samples.codes, parameters)
        singlet_types = cell_types[singlet_rows]
        multiplet_matrix, singlet_matrix = read_row_groups(inputs.matrix, [rows, singlet_rows])

        deconvolver = MultipletDeconvolver(
            singlet_matrix, singlet_types, multiplet_matrix, rng, n_jobs, parameters.deconvolution
        )
        novel_profile_table = build_novel_profile_table(deconvolver, list(singlet_counts.index), inputs)
        type_names = [*singlet_counts.index, *novel_profile_table.query("not response")["type"]]
        return cls(
            rows,
            compute_depths(multiplet_matrix),
            deconvolver.classify_multiplets(multiplet_matrix),
            singlet_counts.reindex(type_names, fill_value=0),
            novel_profile_table,
            deconvolver,
            ReferenceSinglets(singlet_rows, singlet_types, compute_depths(singlet_matrix), singlet_weights),
            parameters,
        )

    @property
    def type_names(self) -> pd.Index:
        """The name of each type index."""
        return self.singlet_counts.index

    @property
    def tested_type_mask(self) -> np.ndarray:
        """The mask of the types with at least `min_singlets`."""
        return (self.singlet_counts >= self.parameters.selection.min_singlets).to_numpy()

    def get_usable_mask(self, composition: Composition) -> np.ndarray:
        """Return the mask of the rows of `composition` that have at least one type, and only tested types."""
        has_untested_type = composition.type_mask[:, ~self.tested_type_mask].any(axis=1)
        return np.asarray(composition.type_mask.any(axis=1) & ~has_untested_type)

    def get_homotypic_mask(self, composition: Composition, row_depths: np.ndarray) -> np.ndarray:
        """Return the mask of the rows of `composition` that have one type, and the depth of two of its cells."""
        # The total of amplified reads reflects the sequencing depth of a well, and hardly its number of cells.
        if self.deconvolver.amplification > 1:
            return np.zeros(len(row_depths), dtype=bool)
        median_depths = pd.Series(self.singlets.depths).groupby(self.singlets.types).median()
        median_depths = median_depths.reindex(range(len(self.type_names)))
        median_depths = median_depths.fillna(median_depths.median())
        return detect_homotypic_multiplets(
            composition.type_mask, row_depths, median_depths.to_numpy(), self.parameters.contacts
        )

    def build_type_table(self, obs_names: pd.Index) -> pd.DataFrame:
        """Return each multiplet's list of ``types``, and whether it is ``usable`` in tests."""
        types = [self.type_names[type_mask].tolist() for type_mask in self.composition.type_mask]
        return pd.DataFrame({"types": types, "usable": self.get_usable_mask(self.composition)}, obs_names[self.rows])


def build_novel_profile_table(deconvolver: MultipletDeconvolver, type_names: list[str], inputs: Input) -> pd.DataFrame:
    """Return each novel profile's ``type``, whether it is a ``response`` of a known type, and its ``markers``."""
    records = []
    unexplained_count = 0
    for novel in deconvolver.reference.novel_profiles:
        if novel.is_response:
            name = type_names[novel.cell_type]
        else:
            unexplained_count += 1
            name = "unexplained" if unexplained_count == 1 else f"unexplained {unexplained_count}"
        markers = inputs.genes.unique_labels[novel.markers].tolist()
        records.append({"type": name, "response": novel.is_response, "markers": markers})
    return pd.DataFrame(records, columns=["type", "response", "markers"]).astype({"response": bool})


def _count_reference_types(
    labels: pd.Categorical, inputs: Input, exclusions: Exclusions, parameters: SelectionParameters
) -> pd.Series:
    """Return the number of singlets of the `MAX_TYPES` largest types that have `min_singlets_to_identify`."""
    min_singlets = parameters.min_singlets
    counts = pd.Series(labels.value_counts().to_numpy(), pd.Index(labels.categories, dtype=object))
    require_type_count(inputs, (counts >= min_singlets).sum(), f" with at least {min_singlets} singlets")
    rare_types = counts.index[(counts > 0) & (counts < min_singlets)]
    exclusions.record(len(rare_types), f"type(s) with under {min_singlets} singlets ({join_names(rare_types, 5)})")
    size_ranks = counts.rank(ascending=False, method="first")
    return counts[(counts >= parameters.min_singlets_to_identify) & (size_ranks <= MAX_TYPES)]


def _subsample_singlets(
    cell_types: np.ndarray, cell_samples: np.ndarray, parameters: CompositionParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return row indices, stratified by type and sample, and the inverse of each row's sampling probability."""
    rows = np.flatnonzero(cell_types >= 0)
    groups = pd.Series(rows).groupby([cell_types[rows], cell_samples[rows]]).indices.values()
    group_limit = max(parameters.max_reference_singlets // len(groups), parameters.min_singlets_per_group)
    sampled_rows = []
    weights = []
    for group in groups:
        sampled_indices = group[select_evenly_spaced(len(group), group_limit)]
        sampled_rows.append(rows[sampled_indices])
        weights.append(np.full(len(sampled_indices), len(group) / len(sampled_indices)))
    return np.concatenate(sampled_rows), np.concatenate(weights)
