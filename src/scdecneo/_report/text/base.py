"""What the log and the report need to know about a kind of result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pandas as pd
from anndata import AnnData

from ..._io.result import Result
from ..._text import join_names


class Plot(NamedTuple):
    """A call of a function in `sd.pl`."""

    function: str
    options: Mapping[str, Any] = {}
    # Whether it reads the cells besides the stored result, and so fails once they are subset or normalized.
    reads_cells: bool = False


@dataclass(frozen=True)
class ResultText[ResultType: Result]:
    """The prose and the figures of one `result`. A subclass with a `title` gets a section in the report."""

    title: ClassVar[str] = ""
    # The paper to cite.
    paper: ClassVar[str] = "decneo"
    # For a result with one figure: its name, and the function in `sd.pl` that draws it.
    figure: ClassVar[tuple[str, str]]
    # Tables that the report leaves out.
    unreported: ClassVar[tuple[str, ...]] = ()

    result: ResultType

    def select_figures(self, adata: AnnData) -> dict[str, Plot | None]:
        """Return the report's figures by name. None is a figure that does not apply."""
        return {self.figure[0]: Plot(self.figure[1])}

    def summarize_cell_types(self) -> pd.DataFrame:
        """Return this result's columns of the report's summary, with one row per cell type."""
        return pd.DataFrame()

    @property
    def finding(self) -> str:
        """What was found, in plain sentences."""
        raise NotImplementedError

    @property
    def headline(self) -> str:
        """The finding, for one line of the log."""
        return self.finding.split(". ")[0].removesuffix(".")

    @property
    def design(self) -> str:
        """The study design, and all that was left out or not tested."""
        params = self.result.params
        sentences = []
        if "donor_key" in params:
            columns = f", by {join_names(params['donor_key'])}" if len(params["donor_key"]) else ""
            sentences.append(f"Donors: {params['n_donors']:,}{columns}.")
        if len(params.get("sample_key", ())):
            sentences.append(f"Samples: by {join_names(params['sample_key'])}.")
        sentences += [f"{topic.capitalize()}: {params[topic]}." for topic in ("sections", "model") if topic in params]
        if "left_out" in params:
            sentences.append(f"Left out: {'; '.join(params['left_out'])}.")
        return " ".join(sentences)

    @property
    def methods(self) -> str:
        """How it was found, for a methods section."""
        return ""
