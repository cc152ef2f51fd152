"""DeepDoublet: attached cells, their types, and the genes that depend on the neighbor."""
