"""Convert stored comberons of earlier format versions to the current one."""

from typing import Any

import numpy as np
import pandas as pd

from .._io.migrations import FORMAT_VERSION
from .._io.schema import load_record
from .coexpression import Coexpression
from .discovery.combinations import PROGRAM_COLUMNS, SAMPLE_COLUMNS, SCORE_BIN_COUNT


def migrate_comberons(stored: dict[str, Any]) -> None:
    """Update the entries of one analysis in place.

    An analysis inside another result has no "format_version". Those exist since format 3, which is
    recognized by its missing entries.
    """
    format_version = stored.get("format_version", FORMAT_VERSION)
    if format_version < 2:
        _migrate_to_format_2(stored)
    if format_version < 3:
        _migrate_to_format_3(stored)
    if "gene_coexpression" not in stored["combinations"]:
        _migrate_to_format_4(stored)


def _migrate_to_format_2(stored: dict[str, Any]) -> None:
    """Derive the candidates, the members and the table of comberons from the frequencies and the main peak."""
    coexpression = load_record(Coexpression, stored["coexpression"])
    is_frequent = stored["peak_frequencies"] >= stored["params"]["method"]["min_frequency"]
    stored["peak_candidates"] = np.array([coexpression.select_candidates(gene_mask) for gene_mask in is_frequent])
    stored["peak_members"] = stored["peak_candidates"] & stored["peaks"][["supported"]].to_numpy()
    stored["peaks"]["artifact"] = ""
    stored["resamples"]["muted"] = []
    stored["genes"]["specificity"] = np.nan
    stored["combinations"] = _list_main_peak(
        stored["peaks"].iloc[0], stored["peak_members"][0], stored["genes"]["coexpression"].to_numpy()
    )


def _list_main_peak(peak: pd.Series, member_mask: np.ndarray, correlation: np.ndarray) -> dict[str, Any]:
    """Return the comberons of format 2: the main `peak` if it has members, without the evidence from the cells."""
    columns = {
        "comberon": [0],
        "coexpression": [float(peak["coexpression"])],
        "qvalue": [float(peak["pvalue"])],
        "samples_agreeing": [0],
        "n_samples": [0],
        "program": [[]],
        "cells_with_all": [np.nan],
        "artifact": [""],
        "subtype": [""],
        "trusted": [True],
    }
    rows = slice(int(member_mask.any()))
    return {
        "table": pd.DataFrame(columns)[rows].copy(),
        "inside": member_mask[None][rows],
        "correlation": correlation[None][rows],
        "comberon": np.where(member_mask, 0, -1),
        "qvalue": np.full(len(member_mask), np.nan),
        "member": member_mask,
        "samples": pd.DataFrame(columns=SAMPLE_COLUMNS),
        "programs": pd.DataFrame(columns=PROGRAM_COLUMNS),
        "along_score": np.zeros((0, SCORE_BIN_COUNT)),
    }


def _migrate_to_format_3(stored: dict[str, Any]) -> None:
    """Add each comberon's peak index, and replace the reference's "member" column by lists of comberon numbers."""
    comberon_table = stored["combinations"]["table"]
    comberon_table["peak"] = np.where(comberon_table["comberon"] == 0, 0, -1)
    reference = stored.get("reference")
    if reference is not None:
        reference["comberons"] = [[0] if is_member else [] for is_member in reference.pop("member")]


def _migrate_to_format_4(stored: dict[str, Any]) -> None:
    """Add the columns of replication as unmeasured. The stored decisions, `member` and `trusted`, stay as they are."""
    combinations = stored["combinations"]
    table = combinations["table"]
    table.insert(1, "name", "")
    table.insert(2, "replication", np.nan)
    table.insert(3, "replication_unit", "")
    table.insert(4, "parent", -1)
    combinations["gene_coexpression"] = stored["genes"]["coexpression"].to_numpy()
    combinations["background"] = pd.DataFrame(columns=["label", "symbol"])
