"""Discovery of comberons that replicate across donors. `model.py` describes the model."""
