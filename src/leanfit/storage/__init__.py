"""Saved models: the JSON format, its validation and its migrations."""
