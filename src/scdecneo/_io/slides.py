"""Coordinates, sections and contacts of cells on slides."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._checks import suggest_names
from .._stats.geometry import build_contact_graph, build_graph_from_edges, embed_graph, estimate_contact_radii
from .._text import format_argument
from .exclusions import Exclusions
from .features import load_frame
from .input import Input
from .partitions import describe_partition
from .sections import resolve_sections

# What squidpy adds to the name of the coordinates for its graph.
_GRAPH_SUFFIX = "_connectivities"
# Space Ranger gives each spot or bin its position on the array.
_SPOT_COLUMNS = ("array_row", "array_col")
# Segmented cells share a position only through rounding. With two cells to a spot, most do.
_MAX_SHARED_POSITION_FRACTION = 0.25
# The default radius gives about 4 contacts per cell, and one that is given in micrometers on pixels under 0.1.
_MIN_CONTACTS_PER_CELL = 0.2
# A radius of so many times the default spans over a thousand cells, as one in micrometers does on millimeters.
_MAX_RADIUS_FACTOR = 20


@dataclass(frozen=True)
class SlideLayout:
    """Each cell's position, its section or a missing value, and the cells that it touches."""

    points: np.ndarray
    slides: pd.Categorical
    graph: sparse.csr_array
    # What a result stores about the sections and the contacts.
    params: Mapping[str, Any]

    @classmethod
    def from_input(
        cls,
        inputs: Input,
        spatial_key: str,
        radius: float | None,
        n_jobs: int | None,
        exclusions: Exclusions,
    ) -> Self:
        """Read the coordinates ``.obsm[spatial_key]``, or the graph ``.obsp[spatial_key]`` if `radius` is None."""
        if radius is not None and not (isinstance(radius, Real) and 0 < radius < np.inf):
            raise ValueError(f"`radius` is {radius!r}; pass a positive distance in the units of the coordinates.")
        adata = inputs.adata
        _refuse_spots(adata)
        uses_graph = spatial_key in adata.obsp and spatial_key not in adata.obsm and radius is None
        name = spatial_key if spatial_key in adata.obsm else spatial_key.removesuffix(_GRAPH_SUFFIX)
        if name not in adata.obsm and not uses_graph:
            raise KeyError(
                f"There are no coordinates in `.obsm[{name!r}]`. Put x and y there, as in `adata.obsm[{name!r}] = "
                f"adata.obs[['x', 'y']].to_numpy()`. {suggest_names(spatial_key, [*adata.obsm, *adata.obsp])}"
            )
        points = _read_coordinates(adata.obsm[name], name) if name in adata.obsm else None
        sections = resolve_sections(inputs, points)
        exclusions.record(
            (sections.partition.isna() & ~inputs.samples.isna()).sum(), "cells with no coordinates or section"
        )
        codes = sections.partition.codes.astype(np.int64)
        if points is not None:
            points = _drop_constant_axis(np.nan_to_num(points), codes)
            _refuse_shared_positions(points, sections.partition, name)

        if uses_graph or points is None:
            stored = adata.obsp[spatial_key]
            edges = sparse.csr_array(stored.compute() if hasattr(stored, "compute") else stored).nonzero()
            graph = build_graph_from_edges(edges, codes)
            source = f".obsp[{spatial_key!r}]"
        else:
            radii = _resolve_radii(points, codes, radius)
            graph = build_contact_graph(points, codes, radii, n_jobs)
            source = f"within {np.median(radii[radii > 0]):.3g}"
        contacts_per_cell = graph.nnz / (codes >= 0).sum()
        if contacts_per_cell < _MIN_CONTACTS_PER_CELL:
            raise ValueError(
                f"Hardly any cells touch ({source} of `{spatial_key}`, {contacts_per_cell:.2g} contacts per cell). "
                f"Pass a larger {format_argument('radius')}, in the units of the coordinates, or leave it out."
            )
        params = {
            "spatial_key": spatial_key,
            "radius": radius,
            "section_key": inputs.arguments.section_key,
            "sections": describe_partition(sections.partition, sections.columns),
            "contacts": f"{source}, {contacts_per_cell:.1f} per cell",
        }
        return cls(embed_graph(graph) if points is None else points, sections.partition, graph, params)


def _refuse_spots(adata: AnnData) -> None:
    if set(_SPOT_COLUMNS) <= set(adata.obs.columns):
        raise ValueError(
            f"`.obs` has the columns {_SPOT_COLUMNS[0]!r} and {_SPOT_COLUMNS[1]!r} of Visium spots or bins, and this "
            "needs segmented cells: a spot holds the neighbor's molecules too. If the rows are single cells, drop "
            "those columns."
        )


def _read_coordinates(stored: Any, name: str) -> np.ndarray:
    """Return the axes along which the cells differ, with NaN where a position is missing."""
    try:
        points = np.array(load_frame(stored) if hasattr(stored, "columns") else stored, dtype=np.float64)
    except TypeError, ValueError:
        points = np.zeros(0)
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise ValueError(f"`.obsm[{name!r}]` must hold two or three columns of numbers: x, y and perhaps z.")
    is_known = np.isfinite(points).all(axis=1)
    points[~is_known] = np.nan
    if is_known.mean() < 0.5:
        raise ValueError(
            f"{(~is_known).sum():,} of {len(is_known):,} cells have no coordinates in `.obsm[{name!r}]`. "
            "Keep those that do."
        )
    is_varying = np.ptp(points[is_known], axis=0) > 0
    if is_varying.sum() < 2:
        raise ValueError(
            f"The coordinates in `.obsm[{name!r}]` are constant along an axis. Put each cell's x and y there."
        )
    return points[:, is_varying]


def _drop_constant_axis(points: np.ndarray, section_codes: np.ndarray) -> np.ndarray:
    """Drop a z that is constant within each section, so that the default radius is that of a plane."""
    if points.shape[1] < 3:
        return points
    z_counts = pd.Series(points[:, 2]).groupby(section_codes).nunique().drop(-1, errors="ignore")
    return points[:, :2] if (z_counts == 1).all() else points


def _refuse_shared_positions(points: np.ndarray, sections: pd.Categorical, name: str) -> None:
    is_shared = pd.DataFrame(points).assign(section=sections.codes).duplicated(keep=False)
    fractions = is_shared.groupby(sections, observed=True).mean()
    if fractions.max() > _MAX_SHARED_POSITION_FRACTION:
        location = f" of {fractions.idxmax()!r}" if len(fractions) > 1 else ""
        raise ValueError(
            f"{fractions.max():.0%} of the cells{location} share their coordinates in `.obsm[{name!r}]` with another, "
            "as cells at their spot's center do. Put each cell's own x and y there."
        )


def _resolve_radii(points: np.ndarray, section_codes: np.ndarray, radius: float | None) -> np.ndarray:
    """Return each section's radius."""
    default_radii = estimate_contact_radii(points, section_codes)
    if not default_radii.any():
        raise ValueError(f"No section has more than a few cells. Pass a coarser {format_argument('section_key')}.")
    if radius is None:
        return default_radii
    default_radius = np.median(default_radii[default_radii > 0])
    if radius > _MAX_RADIUS_FACTOR * default_radius:
        raise ValueError(
            f"{format_argument('radius', radius)} is {radius / default_radius:,.0f} times the distance between "
            f"neighbors, which is {default_radius:.3g}. Pass it in the units of the coordinates, or leave it out."
        )
    return np.full(len(default_radii), float(radius))
