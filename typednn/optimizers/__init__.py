"""Optimizers, a family a file."""
