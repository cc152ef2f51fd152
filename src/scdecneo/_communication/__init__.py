"""Ligand-receptor signals between cell types."""
