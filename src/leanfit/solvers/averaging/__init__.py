"""Averages over subsets of terms, weighted by an information criterion."""
