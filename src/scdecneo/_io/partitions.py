"""How two partitions of the cells relate. A partition is a categorical; cells with a missing value take no part."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse import csgraph

# A column that leaves the typical cell in a smaller group describes cells, like a run that is one well.
MIN_GROUP_SIZE = 10


def make_constant_partition(cell_count: int) -> pd.Categorical:
    """Return the partition with the one group "all"."""
    return pd.Categorical.from_codes(np.zeros(cell_count, dtype=int), ["all"])


def combine_partitions(outer: pd.Categorical, inner: pd.Categorical) -> pd.Categorical:
    """Return the combinations of two partitions that occur, named "outer | inner"; missing where either is."""
    is_known = (outer.codes >= 0) & (inner.codes >= 0)
    inner_count = len(inner.categories)
    codes = np.full(len(outer), -1)
    pairs, codes[is_known] = np.unique(
        outer.codes[is_known].astype(np.int64) * inner_count + inner.codes[is_known], return_inverse=True
    )
    names = [f"{outer.categories[pair // inner_count]} | {inner.categories[pair % inner_count]}" for pair in pairs]
    return pd.Categorical.from_codes(codes, names)


def fill_missing(partition: pd.Categorical) -> pd.Categorical:
    """Put the cells with a missing value into the group "?"."""
    if "?" not in partition.categories:
        partition = partition.add_categories("?")
    return partition.fillna("?").remove_unused_categories()


def mask_partition(partition: pd.Categorical, cell_mask: np.ndarray) -> pd.Categorical:
    """Make the cells outside `cell_mask` missing, and drop the groups that become empty."""
    if cell_mask.all():
        return partition
    masked = pd.Categorical.from_codes(np.where(cell_mask, partition.codes, -1), partition.categories)
    return masked.remove_unused_categories()


def has_large_groups(partition: pd.Categorical) -> bool:
    """Tell whether the median cell is in a group of at least `MIN_GROUP_SIZE`."""
    sizes = np.bincount(partition.codes[partition.codes >= 0])
    return bool(sizes.any() and np.median(np.repeat(sizes, sizes)) >= MIN_GROUP_SIZE)


def count_cooccurrences(first: pd.Categorical, second: pd.Categorical) -> sparse.csr_array:
    """Return the contingency table: groups of `first` x groups of `second`."""
    is_known = (first.codes >= 0) & (second.codes >= 0)
    indices = first.codes[is_known].astype(np.int64), second.codes[is_known].astype(np.int64)
    return sparse.csr_array((np.ones(is_known.sum()), indices), shape=(len(first.categories), len(second.categories)))


def is_nested(inner: pd.Categorical, outer: pd.Categorical) -> bool:
    """Tell whether each group of `inner` lies within one group of `outer`."""
    return bool((count_cooccurrences(inner, outer).count_nonzero(axis=1) <= 1).all())


def is_equivalent(first: pd.Categorical, second: pd.Categorical) -> bool:
    """Tell whether two partitions differ only in the names of their groups."""
    return is_nested(first, second) and is_nested(second, first)


def has_complete_blocks(first: pd.Categorical, second: pd.Categorical) -> bool:
    """Tell whether the groups fall into blocks, within which each group of `first` meets each group of `second`.

    That holds if one is nested in the other, and if pools of donors were each spread over their own lanes.
    """
    table = count_cooccurrences(first, second)
    block_count, blocks = csgraph.connected_components(sparse.block_array([[None, table], [table.T, None]]))
    first_sizes = np.bincount(blocks[: table.shape[0]], minlength=block_count)
    second_sizes = np.bincount(blocks[table.shape[0] :], minlength=block_count)
    return bool(first_sizes @ second_sizes == table.nnz)


def compute_dependence(first: pd.Categorical, second: pd.Categorical) -> float:
    """Return the mutual information over the smaller entropy: 0 if independent, and 1 if one is nested in the other."""
    table = count_cooccurrences(first, second)
    if not table.nnz:
        return 0.0
    entropies = [stats.entropy(table.sum(axis=axis)) for axis in (0, 1)]
    if min(entropies) == 0:
        return 0.0
    return float((sum(entropies) - stats.entropy(table.data)) / min(entropies))


def describe_partition(partition: pd.Categorical, columns: Sequence[str]) -> str:
    """Return the number of groups and the `columns` that define them, as in "16 by 'donor' x 'day'"."""
    group_count = f"{len(partition.categories):,}"
    return f"{group_count} by {' x '.join(map(repr, columns))}" if columns else group_count
