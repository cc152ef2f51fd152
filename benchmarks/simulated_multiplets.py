"""Sums of real cells, with known cell types and effects."""

import anndata
import numpy as np
from scipy import sparse

T_CELL_TYPES = ["CD4 Naive T", "CD4 Memory T", "CD8 T", "T activated"]


def format_type_set(cell_types):
    """Return the distinct `cell_types` in alphabetical order, joined by "+"."""
    return "+".join(sorted(set(cell_types)))


def build_multiplet_dataset(adata, member_indices, singlet_mask):
    """Return the cells in `singlet_mask`, and one multiplet for each array of cell indices in `member_indices`.

    A multiplet has the `.obs` of its first member, the type "doublet", and its members' types in `.obs["truth"]`.
    """
    multiplet_count = len(member_indices)
    indptr = np.cumsum([0, *map(len, member_indices)])
    membership = sparse.csr_array(
        (np.ones(indptr[-1], np.float32), np.concatenate(member_indices), indptr), shape=(multiplet_count, adata.n_obs)
    )
    cell_types = adata.obs["cell_type"].astype(str).to_numpy()
    obs = adata.obs.iloc[[indices[0] for indices in member_indices]]
    obs = obs.set_axis([f"multiplet{index}" for index in range(multiplet_count)])
    obs = obs.assign(cell_type="doublet", truth=[format_type_set(cell_types[indices]) for indices in member_indices])
    multiplets = anndata.AnnData(membership @ adata.X, obs, adata.var)
    return anndata.concat([adata[singlet_mask], multiplets], join="outer")


def simulate_random_multiplets(adata, seed, n_multiplets=600, min_cells_per_type=30):
    """Sum 2 to 4 cells of one sample per multiplet, from a third of the cells that is held out of the singlets."""
    rng = np.random.default_rng(seed)
    type_sizes = adata.obs["cell_type"].value_counts().drop("unassigned", errors="ignore")
    adata = adata[adata.obs["cell_type"].isin(type_sizes.index[type_sizes >= min_cells_per_type])]
    held_out_mask = rng.random(adata.n_obs) < 1 / 3
    samples = adata.obs["sample"]
    candidates_by_sample = [np.flatnonzero(held_out_mask & (samples == sample)) for sample in samples.unique()]
    member_indices = []
    for multiplet_index in range(n_multiplets):
        candidate_indices = candidates_by_sample[multiplet_index % len(candidates_by_sample)]
        member_indices.append(rng.choice(candidate_indices, rng.integers(2, 5), replace=False))
    return build_multiplet_dataset(adata, member_indices, ~held_out_mask)


def simulate_blood_pairs(blood, seed, first_query, second_query, pairs_per_donor=40, random_pairs_per_donor=0):
    """Pair the cells that match two queries of `.obs`, within donors. The singlets are the other control cells.

    The subtypes of T and of B cells are merged in `cell_type`; the queries can select them by `label`.
    """
    rng = np.random.default_rng(seed)
    adata = blood.copy()
    labels = adata.obs["cell_type"].astype(str)
    adata.obs["label"] = labels
    adata.obs["cell_type"] = labels.where(~labels.isin(T_CELL_TYPES), "T").replace("B Activated", "B")
    adata.obs["sample"] = adata.obs["donor"]
    obs = adata.obs.reset_index(drop=True)
    pairs = []
    for _, donor_obs in obs.groupby("donor", observed=True):
        first_indices = rng.permutation(donor_obs.query(first_query).index)
        second_indices = rng.permutation(donor_obs.query(second_query).index)
        pair_count = min(pairs_per_donor, len(first_indices) // 2, len(second_indices) // 2)
        pairs.extend(np.column_stack([first_indices[:pair_count], second_indices[:pair_count]]))
        unpaired_indices = rng.permutation(donor_obs.query("condition == 'ctrl'").index.difference(np.ravel(pairs)))
        random_pair_count = min(random_pairs_per_donor, len(unpaired_indices) // 6)
        pairs.extend(unpaired_indices[: 2 * random_pair_count].reshape(-1, 2))
    singlet_mask = (obs["condition"] == "ctrl").to_numpy() & ~obs.index.isin(np.ravel(pairs))
    simulated = build_multiplet_dataset(adata, pairs, singlet_mask)
    simulated.obs = simulated.obs.drop(columns="condition")
    return simulated
