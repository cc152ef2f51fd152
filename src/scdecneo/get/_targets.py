"""Tables of target combinations."""

from typing import Literal

import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._docs import document_shared_parameters
from .._targets.result import TargetCombinations


@document_shared_parameters
def target_combinations(
    data: AnnData | MuData,
    *,
    table: Literal["combinations", "genes", "cell_types", "donors", "excluded"] = "combinations",
    key: str = "target_combinations",
) -> pd.DataFrame:
    """Return a table of :func:`scdecneo.tl.target_combinations`.

    Parameters
    ----------
    data
        Data that holds the result.
    table
        ``"combinations"``
            Best first, by ``rank`` in the selection half. From the held-out half: ``coverage`` of the ``genes``, within
            ``coverage_low`` and ``coverage_high``; ``off_target`` in the worst ``off_target_type``; their difference,
            ``margin``; and with `by`, ``in_other_conditions`` and ``in_other_types``. ``worst_donor`` and
            ``worst_coverage`` are of all donors. ``stability``, ``rank_low`` and ``rank_high`` describe the rank in
            resamples. ``gain`` is the margin over that of the ``best_single`` receptor, which has ``single_coverage``
            and ``single_off_target``. ``comberon`` is the trusted one with all the genes, or -1; ``subunits``,
            ``ligands``, ``senders`` and ``drugs`` follow. On a MuData each modality has a ``coverage_<modality>``.
        ``"genes"``
            The best single receptor, and then every gene of the combinations, each alone.
        ``"cell_types"``, ``"donors"``
            For each ``rank``: ``off_target`` in every other population, or ``coverage`` in every donor.
        ``"excluded"``
            The genes that come from doublets or ambient RNA, with their ``foreign_fraction`` and its ``source``.
    {key}
    """
    return TargetCombinations.load(data, key).get_table(table)
