"""Comparisons of tissues, studies and conditions."""
