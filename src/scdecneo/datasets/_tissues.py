"""Two small public data sets that ship with the package."""

from pathlib import Path

from anndata import AnnData, read_h5ad


def pancreas() -> AnnData:
    """Load mouse pancreatic islets from Baron et al. 2016 (GSE84133): inDrop counts from two samples.

    All endothelial and stellate cells are kept, and up to 250 cells per sample of every other type.

    Returns
    -------
    Counts in `X`; the authors' ``cell_type`` and the ``sample`` in `.obs`.
    """
    return read_h5ad(Path(__file__).with_name("pancreas.h5ad"))


def lung() -> AnnData:
    """Load human lung from Travaglini et al. 2020: 10x and Smart-seq2 counts from three donors.

    It is a subset of the 1,000 cells that popV ships. All their endothelial and stromal cells are kept, and up to
    60 cells per sample of every other type.

    Returns
    -------
    Counts in `X`; ``cell_type``, ``donor``, ``assay`` and ``sample`` (donor and assay) in `.obs`.
    """
    return read_h5ad(Path(__file__).with_name("lung.h5ad"))
