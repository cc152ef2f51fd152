"""Neighbor-dependent genes on slides."""
