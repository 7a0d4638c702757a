"""Refitting a model on other rows: cross-validation, comparison, tuning and the bootstrap."""
