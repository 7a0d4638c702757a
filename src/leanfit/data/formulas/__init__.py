"""Formulas: parsing them, and evaluating their terms without ever running code."""
