"""Statistics and numerics on arrays that several features share."""
