"""A simulated slide with spillover between neighboring cells."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdecneo._stats.geometry import build_contact_graph

# The grid spacing is 10, so this includes adjacent cells and excludes most diagonal ones.
CONTACT_RADIUS = 12.5


def build_slide_graph(points):
    return build_contact_graph(points, np.zeros(len(points), int), np.array([CONTACT_RADIUS]), 1)


def simulate_slide(seed=0, grid_size=55, fold_change=2, has_gradient=False, dimension_count=2):
    """Return about `grid_size` ** 2 cells of types A, B and C, which have 20 markers each, on a jittered grid.

    The abundance of B increases along x, and contact with B multiplies g0-g2 in A by `fold_change`. With
    `has_gradient`, g5-g14 increase along x in all cells.
    """
    rng = np.random.default_rng(seed)
    grid = np.argwhere(np.ones((round(grid_size ** (2 / dimension_count)),) * dimension_count))
    points = 10 * (grid + rng.normal(0, 0.1, grid.shape))
    cell_count = len(points)
    relative_x = points[:, 0] / points[:, 0].max()
    is_type_b = rng.random(cell_count) < 0.02 + 0.2 * relative_x
    is_type_c = rng.random(cell_count) < 0.3
    types = np.select([is_type_b, is_type_c], [1, 2], 0)

    is_marker = np.arange(100) // 20 == np.arange(3)[:, None]
    type_rates = rng.lognormal(0, 0.4, 100) * np.where(is_marker, 3, [0.03] * 60 + [1] * 40)
    rates = type_rates[types] * rng.lognormal(0, 0.3, (cell_count, 1))
    graph = build_slide_graph(points)
    rates[(types == 0) & (graph @ is_type_b > 0), :3] *= fold_change
    if has_gradient:
        rates[:, 5:15] *= 1 + 3 * relative_x[:, None]
    counts = rng.poisson(rates)
    spillover_rates = rng.uniform(0.02, 0.2, 100)
    counts += rng.poisson(graph @ counts * spillover_rates)

    obs = pd.DataFrame({"cell_type": np.array(list("ABC"))[types], "sample": "s"}).rename(str)
    var = pd.DataFrame(index=[f"g{index}" for index in range(100)])
    return AnnData(sparse.csr_array(counts, dtype=np.float32), obs, var, obsm={"spatial": points})
