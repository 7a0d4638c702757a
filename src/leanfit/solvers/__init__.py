"""Algorithms: arrays in, arrays out, with no knowledge of names or frames."""
