"""Which columns of a matrix are genes."""

import re
from typing import Any

import numpy as np
import pandas as pd

_TYPE_COLUMNS = ("feature_types", "feature_type", "feature_biotype", "modality")
# Listed by what they are not, since CELLxGENE's `feature_type` holds biotypes such as "lncRNA".
OTHER_ASSAY = re.compile(
    r"(?i)antibod|antigen|crispr|guide|peak|atac|chromatin|multiplex|hashtag|codeword|control|blank|protein expression"
    r"|spike|^(adt|hto|cmo|cite|prot|proteins?|gdo|sgrna|grna|airr|tcr|bcr|vdj|custom)$"
)
_NON_GENE_NAME = "(?i)" + "|".join(
    (
        # Peaks.
        r"(?:chr)?\w{1,2}[:_-]\d{3,}[_-]\d{3,}",
        # Spike-ins. The repair genes ERCC1 to ERCC8 have one digit.
        r"g?(?:spikein[_.-]?)?ERCC[_.-]?\d{5}(?: \(spike-in control\))?",
        # The control probes of CosMx, MERSCOPE and Xenium.
        r"(?:NegPrb|Negative|SystemControl|FalseCode|Blank|NegControl(?:Probe|Codeword))[_.-]?\d+",
        r"(?:Unassigned|Deprecated)Codeword[_.-]?\d+",
    )
)


def get_gene_mask(var: pd.DataFrame) -> np.ndarray:
    """Mark the features that are not antibodies, guides, peaks, spike-ins or control probes."""
    is_other = np.array(var.index.astype(str).str.fullmatch(_NON_GENE_NAME), dtype=bool)
    for column in var.columns:
        if str(column).lower() in _TYPE_COLUMNS:
            feature_types = var[column].astype(object)
            other_types = [name for name in feature_types.dropna().unique() if OTHER_ASSAY.search(str(name))]
            is_other |= feature_types.isin(other_types).to_numpy()
    return ~is_other


def load_frame(frame: Any) -> pd.DataFrame:
    """Return `.obs` or `.var` as a DataFrame, also when it was read lazily."""
    return frame if isinstance(frame, pd.DataFrame) else frame.to_memory()
