"""Pairs and triples of surface receptors that mark one cell type and spare the others."""
