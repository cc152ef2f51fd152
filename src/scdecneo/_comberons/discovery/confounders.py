"""What programs are compared with: the other cell types, the columns of `.obs`, and the contacts on a slide."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ... import _log
from ..._io.cells import read_labels, read_obs_column
from ..._io.exclusions import Exclusions
from ..._io.input import Input
from ..._io.slides import SlideLayout
from ..._stats.geometry import count_contacts_by_type
from ..task import Confounders
from .inputs import Annotation
from .signatures import Signatures, match_signatures

# A type's profile is the mean of at most this many cells, so that neither time nor memory grows with the atlas.
_MAX_PROFILE_CELLS = 1000
_MIN_PROFILE_CELLS = 5
_MAX_TYPES = 200
# Each level of an annotation is a column of the products, and each term of a covariate costs a degree of freedom.
_MAX_LEVELS = 50
_MAX_COVARIATE_TERMS = 200
_CELL_KIND_PATTERN = re.compile(
    r"(?i)type|clust|leiden|louvain|_res\b|annot|label|class|state|phase|cycle|subset|zon|lineage"
)
_BATCH_PATTERN = re.compile(r"(?i)batch|plate|lane|run|librar|pool|chip|flowcell|date|channel|sample|donor|patient")


class ConfounderBuilder:
    """Reads the confounders of one input, once for all of its plans."""

    def __init__(self, inputs: Input, covariates: Sequence[str], exclusions: Exclusions) -> None:
        self._inputs = inputs
        self._covariates = _build_covariate_matrix(inputs.cells, covariates)
        self._layout = self._resolve_layout(exclusions)
        self._name_hash = pd.util.hash_array(np.asarray(inputs.adata.obs_names, dtype=object))
        self.params = {} if self._layout is None else self._layout.params

    @cached_property
    def _types(self) -> pd.Categorical:
        inputs = self._inputs
        if not inputs.arguments.uses_labels:
            return pd.Categorical.from_codes(np.full(inputs.adata.n_obs, -1), [])
        sizes = inputs.get_labels().value_counts().sort_values(ascending=False, kind="stable")[:_MAX_TYPES]
        return inputs.get_labels().set_categories(sizes.index[sizes >= _MIN_PROFILE_CELLS].tolist())

    @cached_property
    def profile_type_codes(self) -> np.ndarray:
        """Each cell's type if it is among those that make up the type's profile, or -1."""
        rank = pd.Series(self._name_hash).groupby(self._types.codes).rank(method="first").to_numpy()
        is_included = (rank <= _MAX_PROFILE_CELLS) & (self._inputs.samples.codes >= 0)
        return np.where(is_included, self._types.codes, -1).astype(np.int32)

    @cached_property
    def _categorical_columns(self) -> dict[str, pd.Categorical]:
        """The columns of `.obs` that have a few levels."""
        cells = self._inputs.cells
        columns = {}
        for name in cells.obs.columns:
            if read_obs_column(cells, name).iloc[:: max(1, cells.n_obs // 2000)].astype(str).nunique() <= _MAX_LEVELS:
                columns[str(name)] = read_labels(cells, name)
        return {name: column for name, column in columns.items() if 1 < len(column.categories) <= 2 * _MAX_LEVELS}

    def build_confounders(self, target_mask: np.ndarray, group: Sequence[str], samples: pd.Categorical) -> Confounders:
        """Return the confounders of the cells in `target_mask`, whose labels are `group`."""
        other_types = np.flatnonzero(~self._types.categories.isin(group) & (list(group) != ["all"]))
        other_mask = np.isin(self._types.codes, other_types)
        # A column that is constant within samples explains nothing, as each sample is centered.
        columns = {
            name: column
            for name, column in self._categorical_columns.items()
            if _varies_within_samples(column.codes[target_mask], samples.codes[target_mask])
        }
        return Confounders(
            name_hash=self._name_hash,
            donor=self._inputs.donors.codes,
            covariates=self._covariates,
            annotations=[
                Annotation(name, list(column.categories), _is_batch(name, column, target_mask, other_mask))
                for name, column in columns.items()
            ],
            annotation_codes=[column.codes for column in columns.values()],
            other_types=list(self._types.categories[other_types]),
            other_type_indices=other_types,
            contacts=self._contacts,
            gene_labels=self._inputs.genes.labels,
            signatures=self._signatures,
            sample_names=list(samples.categories),
        )

    def _resolve_layout(self, exclusions: Exclusions) -> SlideLayout | None:
        """Return the cells' contacts, if the data has cell types and usable coordinates."""
        if "spatial" not in self._inputs.adata.obsm or not len(self._types.categories):
            return None
        try:
            return SlideLayout.from_input(self._inputs, "spatial", None, None, exclusions)
        except ValueError as error:
            _log.warning(f"leak between neighbours is not looked for. {error}")
            return None

    @cached_property
    def _contacts(self) -> sparse.csr_array | None:
        if self._layout is None:
            return None
        return count_contacts_by_type(self._layout.graph, self._types.codes, len(self._types.categories))

    @cached_property
    def _signatures(self) -> Signatures:
        return match_signatures(self._inputs.genes.keys)


def _varies_within_samples(codes: np.ndarray, sample: np.ndarray) -> bool:
    # Each sample gets the code of one of its cells. The last entry is for cells without a sample.
    representative = np.zeros(sample.max(initial=0) + 2, dtype=codes.dtype)
    representative[sample] = codes
    return bool((representative[sample] != codes).any())


def _is_batch(name: str, column: pd.Categorical, target_mask: np.ndarray, other_mask: np.ndarray) -> bool:
    """Distinguish a batch from a kind of cell: by its `name`, or else by its levels being common in other types."""
    if _CELL_KIND_PATTERN.search(name) or _BATCH_PATTERN.search(name):
        return not _CELL_KIND_PATTERN.search(name)
    target_counts, other_counts = (
        np.bincount(column.codes[mask] + 1, minlength=len(column.categories) + 1) for mask in (target_mask, other_mask)
    )
    if not other_counts.any():
        return False
    is_common = target_counts >= 0.1 * target_counts.sum()
    target_shares = target_counts[is_common] / target_counts.sum()
    return bool((other_counts[is_common] / other_counts.sum() >= target_shares / 4).all())


def _build_covariate_matrix(adata: AnnData, names: Sequence[str]) -> np.ndarray:
    """Return cells x terms: standardized numbers, with their mean where missing, and an indicator for each label."""
    terms: list[np.ndarray] = []
    for name in names:
        values = read_obs_column(adata, name)
        # A few whole numbers are as likely to be plates or clusters as amounts, and indicators serve both.
        if pd.api.types.is_numeric_dtype(values) and values.nunique() > _MAX_LEVELS // 2:
            numbers = values.astype(float).replace([np.inf, -np.inf], np.nan)
            terms.append(((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy())
        elif len((labels := read_labels(adata, name)).categories) + len(terms) <= _MAX_COVARIATE_TERMS:
            terms += [labels.codes == code for code in range(len(labels.categories))]
        else:
            raise ValueError(
                f"The covariate {name!r} has {len(labels.categories):,} labels, and the limit is "
                f"{_MAX_COVARIATE_TERMS} in all. Pass a column with so many labels as `sample_key=`."
            )
    return np.array(terms, dtype=np.float32).reshape(-1, adata.n_obs).T
