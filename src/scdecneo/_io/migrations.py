"""Migrate results of earlier formats in memory, as they are read. The stored object is not modified.

The migration of comberons needs their numerics, and is in `_comberons/migrations.py`.
"""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._stats.multiple_testing import is_significant

FORMAT_VERSION = 4


def compute_format_1_id(stored: Mapping[str, Any]) -> str:
    """Return the checksum by which results of format 1 refer to each other."""
    tables = [stored[name] for name in sorted(stored) if isinstance(stored[name], pd.DataFrame)]
    numbers = [table.select_dtypes("number").to_numpy(dtype=np.float64).ravel() for table in tables]
    return str(zlib.crc32(np.nan_to_num(np.concatenate([[], *numbers])).tobytes()))


def migrate_result(stored: dict[str, Any]) -> dict[str, Any]:
    """Update `stored` to `FORMAT_VERSION` and return it. Format 1 stored no decisions, so its rules make them here."""
    for migrations in (_FROM_FORMAT_1, _FROM_FORMAT_2)[stored["format_version"] - 1 :]:
        if migrate := migrations.get(stored["kind"]):
            migrate(stored)
    return stored


def _add_group_decisions(stored: dict[str, Any]) -> None:
    is_frequent = stored["frequencies"] >= stored["params"]["method"]["min_frequency"]
    stored["members"] = is_frequent & stored["groups"]["supported"].to_numpy(bool)
    if tests := stored.get("tests"):
        _add_test_decisions(tests, "qvalue")
        stored.update(tests=tests["table"], samples=tests["samples"], values=tests["values"])


def _add_test_decisions(stored: dict[str, Any], column: str | None = None, table_key: str = "table") -> None:
    """Add the ``significant`` column, from the p-values or q-values in `column`, and the ``genes`` column."""
    table = stored[table_key]
    column = column or ("qvalue" if "qvalue" in table else "pvalue")
    table["significant"] = is_significant(table[column], table["supported"])
    if "genes" in stored:
        gene_lists = np.split(stored["genes"]["names"], np.cumsum(stored["genes"]["sizes"])[:-1])
        if "frequencies" in stored:
            gene_lists = [stored["frequencies"]["label"][indices] for indices in gene_lists]
        table["genes"] = pd.Series([genes.tolist() for genes in gene_lists], table.index, object)


_FROM_FORMAT_1: dict[str, Callable[[dict[str, Any]], None]] = {
    "compare_groups": _add_group_decisions,
    "communication": partial(_add_test_decisions, table_key="tests"),
    "permutation_test": partial(_add_test_decisions, column="pvalue_corrected"),
    **dict.fromkeys(("enrichment", "proximity_test", "split_validation", "compare_results"), _add_test_decisions),
}


def _reshape_groups_to_long(stored: dict[str, Any]) -> None:
    """Format 2 held one cell type as genes x groups, and tested the peaks' co-expression only."""
    cell_type = " + ".join(stored["params"]["group"])
    groups = stored["groups"]
    stored["params"]["cell_types"] = [cell_type]
    groups["n_comberons"] = groups["supported"].astype(int)
    for table in (groups, stored["skipped"]):
        table.insert(0, "cell_type", cell_type)
    rows = []
    for row, (frequency, is_member) in enumerate(zip(stored["frequencies"].T, stored["members"].T, strict=True)):
        rows.append(stored["genes"].assign(row=row, frequency=frequency, member=is_member, closer=False))
    stored["members"] = pd.concat(rows).rename_axis("gene").reset_index()
    stored["genes"] = pd.DataFrame(columns=["group", "first", "second", "gene", "log2fc", "qvalue", "significant"])
    if stored.get("tests") is None:
        stored["tests"] = pd.DataFrame(columns=["group"])
        stored["samples"] = pd.DataFrame(columns=["group"])
        return
    samples = []
    for peak, coexpression in enumerate(stored["values"].T):
        samples.append(stored["samples"].assign(peak=peak, coexpression=coexpression))
    unmeasured = dict.fromkeys(["level_log2fc", "level_pvalue", "level_qvalue"], np.nan) | {"level_significant": False}
    stored["tests"] = stored["tests"].assign(group=cell_type, comberon=stored["tests"]["peak"], **unmeasured)
    stored["samples"] = pd.concat(samples).assign(group=cell_type, comberon=lambda table: table["peak"], level=np.nan)
    stored["untested"] = None


def _add_pair_ranks(stored: dict[str, Any]) -> None:
    """Format 2 had the map's score alone, and was sorted by it."""
    pairs = stored["pairs"]
    pairs["rank"] = pairs.groupby(["sender", "receiver"], observed=True).cumcount() + 1
    pairs[["expression", "fraction", "specificity", "pvalue", "qvalue"]] = np.nan
    pairs["significant"] = False
    stored["regions"] = stored["regions"].rename(columns={"n_cells": "area"})


def _add_effect_columns(stored: dict[str, Any]) -> None:
    """Format 2 tested one set of partners, and did not distinguish the kinds of effect."""
    table = stored["table"]
    partners = list(stored["params"]["partners"])
    neighbors = {partner: "+".join(other for other in partners if other != partner) for partner in partners}
    table.insert(2, "neighbor", [neighbors.get(partner, "either") for partner in table["partner"]])
    table.insert(3, "effect", "")
    table["pair"] = "+".join(partners)


_FROM_FORMAT_2: dict[str, Callable[[dict[str, Any]], None]] = {
    "compare_groups": _reshape_groups_to_long,
    "communication": _add_pair_ranks,
    "neighbor_genes": _add_effect_columns,
}
