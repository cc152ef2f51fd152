"""Neighbor-dependent genes from doublets."""
