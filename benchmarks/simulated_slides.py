"""Real slides with shuffled cells, and with known spillover and effects."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.spatial import KDTree

N_NEIGHBORS = 3
N_GRADIENT_GENES = 40
N_GRADIENT_NEIGHBORS = 400


def build_neighbor_graph(coordinates, samples, n_neighbors=N_NEIGHBORS):
    """Return the k-nearest-neighbor graph, without edges longer than 1.25 times the median k-th distance.

    This deliberately differs from the package's definition of a contact.
    """
    # An extra coordinate separates the samples.
    points = np.column_stack([coordinates, 1e6 * np.unique(samples, return_inverse=True)[1]])
    distances, neighbor_indices = KDTree(points).query(points, n_neighbors + 1)
    # Column 0 is the cell itself.
    distances = distances[:, 1:]
    neighbor_indices = neighbor_indices[:, 1:]
    cell_indices, neighbor_ranks = np.nonzero(distances < 1.25 * np.median(distances[:, -1]))
    edges = (cell_indices, neighbor_indices[cell_indices, neighbor_ranks])
    return sparse.csr_array((np.ones(len(cell_indices)), edges), shape=(len(points), len(points)))


def get_pair_masks(adata, pair):
    """Return the cell masks of the target type `pair[0]` and of the neighbor type `pair[1]`."""
    return tuple((adata.obs["cell_type"] == cell_type).to_numpy() for cell_type in pair)


def compute_smoothed_density(coordinates, samples, cell_mask):
    """Return the local fraction of the cells in `cell_mask`, averaged twice over `N_GRADIENT_NEIGHBORS` neighbors."""
    graph = build_neighbor_graph(coordinates, samples, N_GRADIENT_NEIGHBORS)
    degrees = np.maximum(graph.count_nonzero(axis=1), 1)
    local_fractions = graph @ cell_mask / degrees
    return graph @ local_fractions / degrees


def simulate_slide(slide, seed, pair, *, n_planted=0, gradient=False, spillover_range=(0.02, 0.2)):
    """Shuffle the cells within their type and sample, plant effects in the type `pair[0]`, and add spillover.

    Up to `n_planted` genes are doubled in the cells that have a neighbor of type `pair[1]`, and are marked in
    `.var["planted"]`. With `gradient=True`, up to `N_GRADIENT_GENES` other genes rise up to three-fold with the
    smoothed density of `pair[1]`. Each gene's spillover rate is uniform in `spillover_range`.
    """
    rng = np.random.default_rng(seed)
    obs = slide.obs[["cell_type", "sample"]].copy()
    coordinates = slide.obsm["spatial"]
    counts = slide.X.toarray()
    for cell_indices in obs.groupby(["cell_type", "sample"], observed=True).indices.values():
        counts[cell_indices] = counts[rng.permutation(cell_indices)]
    graph = build_neighbor_graph(coordinates, obs["sample"])
    target_mask, neighbor_mask = get_pair_masks(slide, pair)

    target_means = counts[target_mask].mean(axis=0)
    target_profile = target_means / target_means.sum()
    # The counts of a gene that is depleted in the target type, relative to the slide, are often spillover already.
    is_expressed = (target_means >= 0.2) & (target_profile >= 0.8 * counts.sum(axis=0) / counts.sum())
    expressed_indices = np.flatnonzero(is_expressed)
    max_gene_count = len(expressed_indices) // 3
    planted_indices = rng.choice(expressed_indices, min(n_planted, max_gene_count), replace=False)
    relative_increases = np.zeros(counts.shape, dtype=np.float32)
    relative_increases[np.ix_(target_mask & (graph @ neighbor_mask > 0), planted_indices)] = 1
    if gradient:
        density = compute_smoothed_density(coordinates, obs["sample"], neighbor_mask)
        candidate_indices = np.setdiff1d(expressed_indices, planted_indices)
        gradient_indices = rng.choice(candidate_indices, min(N_GRADIENT_GENES, max_gene_count), replace=False)
        relative_increases[np.ix_(target_mask, gradient_indices)] = 2 * (density / density.max())[target_mask, None]
    # The added counts follow the type's profile, so the detection rate rises too, as tests on ranks and logs require.
    counts += rng.poisson(relative_increases * np.outer(counts.sum(axis=1), target_profile))

    # A gene's spillover rate is the fraction of each neighbor's counts that is added to the cell.
    spillover_rates = rng.uniform(*spillover_range, counts.shape[1])
    counts += rng.poisson(graph @ counts * spillover_rates)
    simulated = AnnData(
        sparse.csr_array(counts, dtype=np.float32), obs, slide.var[[]].copy(), obsm={"spatial": coordinates}
    )
    simulated.var["planted"] = np.isin(np.arange(simulated.n_vars), planted_indices)
    return simulated


def sum_adjacent_cells(slide, pair, rng, max_doublets=1500):
    """Return doublets that are sums of adjacent cells of the types in `pair`, and the other cells as singlets."""
    target_mask, neighbor_mask = get_pair_masks(slide, pair)
    cell_indices, neighbor_indices = build_neighbor_graph(slide.obsm["spatial"], slide.obs["sample"]).nonzero()
    edges = pd.DataFrame({"target": cell_indices, "neighbor": neighbor_indices})
    edges = edges[target_mask[cell_indices] & neighbor_mask[neighbor_indices]].sample(frac=1, random_state=rng)
    edges = edges.drop_duplicates("target").drop_duplicates("neighbor").head(max_doublets)
    singlet_indices = np.setdiff1d(np.arange(slide.n_obs), edges)
    obs = slide.obs[["cell_type", "sample"]].iloc[np.r_[edges["target"], singlet_indices]]
    obs = obs.reset_index(drop=True).rename(str)
    obs["doublet"] = np.arange(len(obs)) < len(edges)
    obs["cell_type"] = obs["cell_type"].mask(obs["doublet"])
    counts = sparse.csr_array(slide.X, dtype=np.float32)
    doublet_counts = counts[edges["target"].to_numpy()] + counts[edges["neighbor"].to_numpy()]
    return AnnData(sparse.vstack([doublet_counts, counts[singlet_indices]], format="csr"), obs, slide.var[[]].copy())
