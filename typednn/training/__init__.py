"""The training step, and the loops that repeat it."""
