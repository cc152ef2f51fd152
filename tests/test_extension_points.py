"""A new kind of result, or a new measure, requires declarations only."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd
import pytest
from helpers import rename_to_mouse, run_comberons, write_and_read

import scdecneo as sd
from scdecneo._comberons.dendrogram.measures import MEASURES, Measure
from scdecneo._io.result import Result
from scdecneo._io.schema import Stored
from scdecneo._io.writer import Output, ResultWriter
from scdecneo._report.text import TEXT_BY_RESULT_TYPE, format_headline
from scdecneo._report.text.base import ResultText


@dataclass(frozen=True, kw_only=True)
class CustomResult(Result):
    kind = "custom"

    table: Annotated[pd.DataFrame, Stored("stored_table", reset_index=True)]

    def get_tables(self):
        return {"rows": self.table}


class CustomText(ResultText[CustomResult]):
    title = "Custom analysis"
    finding = "The custom finding."

    def select_figures(self, adata):
        return {}


@pytest.mark.usefixtures("stub_report_figures")
def test_a_declared_result_is_stored_loaded_and_reported(analyzed_adata, tmp_path, monkeypatch):
    monkeypatch.setitem(TEXT_BY_RESULT_TYPE, CustomResult, CustomText)
    table = pd.DataFrame({"genes": [["a", 'b"/c'], []], "value": [1.5, 2.0]})
    writer = ResultWriter(analyzed_adata, "custom", CustomResult, copy=True)
    adata = writer.write_result(Output(CustomResult(table=table)), format_headline)
    adata = write_and_read(adata, tmp_path, "h5ad")
    assert "stored_table" in adata.uns["custom"]
    pd.testing.assert_frame_equal(CustomResult.load(adata, "custom").get_table("rows"), table, check_column_type=False)
    assert CustomText.finding in sd.report(adata, tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_declared_measure_is_computed(adata, monkeypatch):
    def sum_detection_fractions(inputs):
        return inputs.sample_counts @ inputs.means[:, :, 0]

    measure = Measure("Gene rarity", sum_detection_fractions, is_extra=True, is_reversed=True)
    monkeypatch.setitem(MEASURES, "rarity", measure)
    genes = sd.get.comberons(run_comberons(rename_to_mouse(adata), extra_measures="rarity"))
    assert genes["rarity"].corr(genes["fraction"]) > 0.9
