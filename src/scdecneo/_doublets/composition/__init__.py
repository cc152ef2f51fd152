"""The cell types in multiplets, and the enrichment of their pairs."""
