"""Ways to look at a model without training it."""
