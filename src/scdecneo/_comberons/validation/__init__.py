"""Tests and scores that are derived from finished comberons."""
