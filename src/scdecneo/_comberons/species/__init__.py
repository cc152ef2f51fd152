"""Conservation of comberons between species."""
