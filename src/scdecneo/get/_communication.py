"""Tables of ligand-receptor maps."""

from typing import Literal, get_args

import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._checks import require_choice
from .._communication.result import Communication
from .._docs import document_shared_parameters
from .._io.cells import Label

_Table = Literal["pairs", "combinations", "regions", "tests", "contacts", "skipped", "map", "ligands", "receptors"]


@document_shared_parameters
def communication(
    data: AnnData | MuData,
    *,
    table: _Table = "pairs",
    sender: Label | None = None,
    receiver: Label | None = None,
    key: str = "communication",
) -> pd.DataFrame:
    """Return a table of :func:`scdecneo.tl.communication`.

    Parameters
    ----------
    data
        Data with a ligand-receptor map. A MuData gives the first four tables for all modalities together.
    table
        ``"pairs"``
            The known pairs that both cell types express, with subunits joined by ``_`` as in LIANA. ``expression``
            (molecules per 10,000) and ``specificity`` (the type's fraction of all types' means) are geometric means of
            the two sides, and ``fraction`` is the lower fraction of expressing cells. ``pvalue`` and ``qvalue`` test
            that both sides are higher than in other cells. ``rank`` orders each sender and receiver's pairs: the
            ``significant`` ones first, by specificity. ``score`` is the pair's score in the map, and ``region`` is the
            index of its region or -1.
        ``"combinations"``
            Each trusted ligand comberon against each trusted receptor comberon: their ``ligands`` and ``receptors``,
            the known ``pairs`` between them, the number ``expected`` by chance, and the test. It takes two pairs to be
            ``significant``.
        ``"regions"``
            The dense regions, highest first: their ``ligands`` and ``receptors``, ``area`` and ``height`` on the map,
            ``strength`` (the largest known pairs x mean score), its ``pvalue``, and whether both sides' co-expression
            is ``supported``.
        ``"tests"``
            Per map, the ``pearson`` and ``spearman`` correlation of score and known pairs, and the ``top_region``'s
            strength, with a permutation ``pvalue`` and a ``qvalue`` over the maps.
        ``"contacts"``
            After ``spatial_key=``: each two types' contacts, those ``expected`` if cells were mixed, and whether they
            ``meet``. Types that do not have no pairs or links, and their map is never significant.
        ``"skipped"``
            The senders and receivers that were too small, with the reason.
        ``"map"``
            One map, as ligands x receptors.
        ``"ligands"``, ``"receptors"``
            One sender's or receiver's table as in :func:`comberons`.
    sender
        Only this sender. One is needed for a map or ligands when there are several.
    receiver
        The same for receivers.
    {key}
    """
    require_choice("table", table, get_args(_Table))
    if isinstance(data, MuData) and table in ("pairs", "combinations", "regions", "tests"):
        results = Communication.load_each(data, key)
        tables = {modality: result.build_public_table(table, sender, receiver) for modality, result in results.items()}
        return pd.concat(tables, names=["modality"]).reset_index("modality").reset_index(drop=True)

    result = Communication.load(data, key)
    match table:
        case "skipped":
            return result.get_table(table)
        case "ligands":
            return result.get_margin("sender", sender).table.copy()
        case "receptors":
            return result.get_margin("receiver", receiver).table.copy()
        case "map":
            ligands = result.get_margin("sender", sender).genes.names
            receptors = result.get_margin("receiver", receiver).genes.names
            return pd.DataFrame(result.compute_map(sender, receiver), index=ligands, columns=receptors)
        case _:
            return result.build_public_table(table, sender, receiver)
