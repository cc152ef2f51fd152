"""Users' data as checked, immutable inputs, and results as stored entries."""
