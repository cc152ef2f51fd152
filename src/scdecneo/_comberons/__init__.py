"""DECNEO: the combinations of receptors that a cell type co-expresses."""
