"""Limits on the size of a job, which are checked before it starts."""

# Genes of interest: the run time grows with the square of their number.
MAX_GENES = 10_000
MAX_SAMPLES = 10_000
MAX_RESAMPLES = 10_000
# Distinct values of a column that groups the cells.
MAX_GROUPS = 1_000
# Cell types that are each analyzed in one call.
MAX_CELL_TYPES = 200
